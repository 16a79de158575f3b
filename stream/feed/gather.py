"""Copying a batch's rows out of a window's blocks, which stay where they were decoded or mapped."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.columns import (
    Array,
    Column,
    Ints,
    Strings,
    concatenate,
    join_dictionaries,
)
from trajfeed.shards.model.kernel import kernel
from trajfeed.shards.model.keys import Keys
from trajfeed.shards.model.kinds import joined_notes
from trajfeed.shards.reading.samples import Samples

_ROWS_AHEAD = 6
_CACHE_LINE = 64
_MOST_BYTES_AHEAD = 1024


class Gatherer:
    """The `chosen` samples of each of `blocks`, counted end to end, with their random `keys`."""

    def __init__(
        self, blocks: Sequence[Samples], chosen: Sequence[Ints], keys: Keys | None
    ) -> None:
        homes = np.repeat(np.arange(len(blocks)), list(map(len, chosen)))
        picked = [(b.data, b.rows[own], b, own) for b, own in zip(blocks, chosen, strict=True)]
        starts = [data.offsets[rows] + block.starts[own] for data, rows, block, own in picked]
        lengths = [block.lengths[own] for _, _, block, own in picked]
        index = [data.index[rows] for data, rows, _, _ in picked]
        # What is known of a sample lies together, so a batch costs one cache miss for each.
        self._samples = np.column_stack([homes, *map(np.concatenate, (starts, lengths, index))])
        self._keys = keys
        first = blocks[0]
        self._points = {
            name: _Scattered([block.data.column(name) for block in blocks])
            for name in first.data.point_columns
        }
        # Among a mixture's sources, one may store a column that another has joined.
        self._rows = {
            name: concatenate(
                [
                    block.columns[name][own] if name in block.columns else data.column(name)[rows]
                    for data, rows, block, own in picked
                ]
            )
            for name in (*first.data.trajectory_columns, *first.columns)
        }
        self._notes = joined_notes(
            self._rows | {name: column.empty for name, column in self._points.items()},
            [
                ({**b.data.point_data, **b.data.trajectory_data, **b.columns}, b.data.notes)
                for b in blocks
            ],
        )

    def batch(self, rows: Ints, valid: Array) -> TrajectoryBatch:
        """These samples, as a batch that owns its arrays: keeping it does not keep the window."""
        homes, starts, offsets, index = _look_up(self._samples, rows)
        return TrajectoryBatch.from_parts(
            offsets,
            {name: column.gather(homes, starts, offsets) for name, column in self._points.items()},
            {name: column[rows] for name, column in self._rows.items()},
            index,
            valid,
            None if self._keys is None else self._keys[rows],
            self._notes,
        )


class _Scattered:
    """One point column of all the blocks. Going by address saves joining them in each worker."""

    def __init__(self, parts: Sequence[Column]) -> None:
        self._dictionary = None
        if isinstance(parts[0], Strings):
            self._dictionary, self._bases = join_dictionaries(cast(Sequence[Strings], parts))
        arrays = [part.codes if isinstance(part, Strings) else part for part in parts]
        self._dtype, self._shape = np.result_type(*{a.dtype for a in arrays}), arrays[0].shape[1:]
        if len(shapes := {array.shape[1:] for array in arrays}) > 1:
            raise UsageError(f"A column's vectors must have one size, but it has {sorted(shapes)}.")
        self._width = self._dtype.itemsize * math.prod(self._shape)
        self._arrays = [np.ascontiguousarray(array, self._dtype) for array in arrays]
        self._addresses = np.array([array.ctypes.data for array in self._arrays], np.uintp)

    @property
    def empty(self) -> Column:
        return self._arrays[0][:0].astype(self._dtype)

    def gather(self, homes: Ints, starts: Ints, offsets: Ints) -> Column:
        values = np.empty((offsets[-1], *self._shape), self._dtype)
        target = values.reshape(-1).view(np.uint8)
        _copy_rows(self._addresses, homes, starts, offsets, target, self._width)
        if self._dictionary is None:
            return values
        values += self._bases[homes].repeat(offsets[1:] - offsets[:-1])
        return Strings(values, self._dictionary)


@kernel
def _look_up(samples: Ints, rows: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    homes, starts = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    offsets, index = np.zeros(len(rows) + 1, np.int64), np.empty(len(rows), np.int64)
    for i, row in enumerate(rows):
        homes[i], starts[i], index[i] = samples[row, 0], samples[row, 1], samples[row, 3]
        offsets[i + 1] = offsets[i] + samples[row, 2]
    return homes, starts, offsets, index


@intrinsic  # type: ignore[untyped-decorator]
def _copy(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2]]
        cgutils.raw_memcpy(builder, *pointers, arguments[2], 1)

    return types.void(types.intp, types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0i8")
        read, keep, data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        builder.call(
            function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), read, keep, data]
        )

    return types.void(types.intp), generate


@kernel
def _copy_rows(
    addresses: Array, homes: Ints, starts: Ints, offsets: Ints, target: Array, width: int
) -> None:
    # Each row is a jump into memory far larger than the CPU's cache, so ask for later ones early.
    for row in range(-_ROWS_AHEAD, len(homes)):
        later = row + _ROWS_AHEAD
        if later < len(homes):
            source = np.intp(addresses[homes[later]]) + starts[later] * width
            size = min((offsets[later + 1] - offsets[later]) * width, _MOST_BYTES_AHEAD)
            for ahead in range(0, size + _CACHE_LINE, _CACHE_LINE):
                _prefetch(source + ahead)
        if row >= 0:
            source = np.intp(addresses[homes[row]]) + starts[row] * width
            size = (offsets[row + 1] - offsets[row]) * width
            _copy(np.intp(target.ctypes.data) + offsets[row] * width, source, size)
