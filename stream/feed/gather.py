"""Copying a batch's rows out of a window's blocks, which stay where they were decoded or mapped."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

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
from trajfeed.shards.model.keys import draw_each
from trajfeed.shards.model.ragged import offsets_of

_ROWS_AHEAD = 6
_CACHE_LINE = 64
_MOST_BYTES_AHEAD = 1024


class Gatherer:
    """The `rows` of `blocks` (counted end to end) in the order given, ready to be sliced."""

    def __init__(self, blocks: Sequence[TrajectoryBatch], rows: Ints, key: np.uint64) -> None:
        first = blocks[0]
        self._homes = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])[rows]
        self._starts = np.concatenate([block.offsets[:-1] for block in blocks])[rows]
        self._offsets = offsets_of(np.concatenate([block.lengths for block in blocks])[rows])
        self._index = np.concatenate([block.index for block in blocks])[rows]
        self._keys = draw_each(key, self._index)
        self._notes = first.notes
        self._points = {
            name: _Scattered([block.column(name) for block in blocks])
            for name in first.point_columns
        }
        self._rows = {
            name: concatenate([block.column(name) for block in blocks])[rows]
            for name in first.trajectory_columns
        }

    def batch(self, start: int, end: int, valid: bool) -> TrajectoryBatch:
        """A batch that owns its arrays, so that keeping it does not keep the window."""
        offsets = self._offsets[start : end + 1] - self._offsets[start]
        homes, starts, rows = self._homes[start:end], self._starts[start:end], np.arange(start, end)
        return TrajectoryBatch.from_parts(
            offsets,
            {name: column.gather(homes, starts, offsets) for name, column in self._points.items()},
            {name: column[rows] for name, column in self._rows.items()},
            self._index[rows],
            np.full(end - start, valid),
            self._keys[rows],
            self._notes,
        )


class _Scattered:
    """One point column of all the blocks. Going by address saves joining them in each worker."""

    def __init__(self, parts: Sequence[Column]) -> None:
        self._dictionary = None
        if isinstance(parts[0], Strings):
            self._dictionary, self._bases = join_dictionaries(cast(Sequence[Strings], parts))
        arrays = [part.codes if isinstance(part, Strings) else part for part in parts]
        self._dtype = np.result_type(*{array.dtype for array in arrays})
        self._arrays = [np.ascontiguousarray(array, self._dtype) for array in arrays]
        self._addresses = np.array([array.ctypes.data for array in self._arrays], np.uintp)

    def gather(self, homes: Ints, starts: Ints, offsets: Ints) -> Column:
        values = np.empty(offsets[-1], self._dtype)
        _copy_rows(self._addresses, homes, starts, offsets, values.view(np.uint8), values.itemsize)
        if self._dictionary is None:
            return values
        values += self._bases[homes].repeat(offsets[1:] - offsets[:-1])
        return Strings(values, self._dictionary)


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
