"""How per-point loops are compiled."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """numba's own cache raises from a kernel's first call if the disk is full or over quota."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(OSError):
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:
            # The index is written first, and may point to code that an older source left there.
            with contextlib.suppress(OSError):
                self.flush()


def kernel(function: Function) -> Function:
    """Compile `function` at its first call, to run without the GIL, and keep the result on disk.

    Kernels are never `parallel`, which can kill forked workers. The disk cache misses an edit to
    a callee in another file: delete the `__pycache__` folders after one.
    """
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable, so compile in each process
        compiled._cache = _OptionalCache(function)
    return cast(Function, compiled)
