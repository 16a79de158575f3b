"""Copying rows of different lengths out of flat columns, into one."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.kernel import kernel
from trajfeed.shards.model.ragged import points_of_rows

_ROWS_AHEAD = 6
_CACHE_LINE = 64
_MOST_BYTES_AHEAD = 1024


def take_rows(values: Array, starts: Ints, offsets: Ints) -> Array:
    """`values[points_of_rows(starts, offsets)]`, a row at a time."""
    if values.dtype.hasobject or not values.flags.c_contiguous:
        return values[points_of_rows(starts, offsets)]
    taken = np.empty((offsets[-1], *values.shape[1:]), values.dtype)
    address = np.array([values.ctypes.data], np.uintp)
    copy_rows(address, np.zeros(len(starts), np.int64), starts, offsets, taken)
    return taken


def copy_rows(addresses: Array, homes: Ints, starts: Ints, offsets: Ints, target: Array) -> None:
    """Fill row i of `target` from point `starts[i]` of the column at `addresses[homes[i]]`.

    The columns must be contiguous, and of the type of `target`. No bound is checked.
    """
    width = target.itemsize * math.prod(target.shape[1:])
    _copy_rows(addresses, homes, starts, offsets, target.reshape(-1).view(np.uint8), width)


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
