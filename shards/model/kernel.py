"""How per-point loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` at its first call, to run without the GIL, and keep the result on disk.

    Kernels are never `parallel`, which can kill forked workers. The disk cache misses an edit to
    a callee in another file: delete the `__pycache__` folders after one.
    """
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder is writable, so compile in each process
        return cast(Function, numba.njit(**options)(function))
