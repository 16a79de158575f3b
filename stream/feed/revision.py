"""Noticing that a user has changed a transform or a collate, as a curriculum does."""

import functools
import inspect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
import xxhash

from trajfeed.stream.steps import BEHAVIOUR

_MOST_VALUES = 20_000
_MOST_ITEMS = 200
_MOST_BYTES = 2**24
_PLAIN = (type(None), int, float, complex, str, bytes, np.generic)


def revision_of(steps: object, *, with_contents: bool) -> str:
    """A digest of the settings of `steps`: attributes, closures, and the globals that they name.

    Without `with_contents`, a list or a dict counts only by the steps in it, since a user's may be
    a log. Very large objects count only in part.
    """
    digest, seen = xxhash.xxh3_128(), {}
    waiting = [steps]
    for _ in range(_MOST_VALUES):
        if not waiting:
            break
        value = waiting.pop()
        if isinstance(value, torch.Tensor) and value.is_cpu and not value.is_sparse:
            value = value.detach().double().numpy() if value.nbytes <= _MOST_BYTES else None
        if isinstance(value, _PLAIN):
            digest.update(repr(value).encode(errors="replace"))
        elif isinstance(value, np.ndarray) and value.dtype != object:
            digest.update(value.tobytes() if value.nbytes <= _MOST_BYTES else b"")
        elif id(value) not in seen:
            seen[id(value)] = value
            digest.update(
                getattr(value, "__qualname__", "").encode()
                if inspect.isroutine(value)
                else type(value).__name__.encode()
            )
            waiting += _members(value, with_contents)
    return digest.hexdigest()


def _members(value: Any, with_contents: bool) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        items = value.values() if isinstance(value, Mapping) else value
        items = sorted(map(repr, items)) if isinstance(value, set | frozenset) else items
        whole = with_contents or isinstance(value, tuple | frozenset)
        yield from (i for i in itertools.islice(items, _MOST_ITEMS) if whole or callable(i))
        yield len(value) if whole else None
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, tuple(value.keywords.items()))
    elif inspect.ismethod(value):
        yield from (value.__self__, value.__func__)
    elif inspect.isfunction(value):
        if not value.__module__ or not value.__module__.startswith(("numpy", "torch", "trajfeed")):
            yield from _referred_to(value)
    elif inspect.isclass(value):
        yield from (m for m in vars(value).values() if isinstance(m, _PLAIN))
    elif not inspect.ismodule(value):
        kind = type(value)
        for name, member in list(getattr(value, "__dict__", {}).items()):
            if not isinstance(getattr(kind, name, None), functools.cached_property):
                yield member
        if callable(value):
            yield from (getattr(kind, name, None) for name in sorted(BEHAVIOUR))
            yield from (m for m in vars(kind).values() if isinstance(m, _PLAIN))


def _referred_to(function: Any) -> Iterator[Any]:
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
        yield from (code.co_code, *(c for c in code.co_consts if isinstance(c, _PLAIN)))
        yield from (function.__globals__.get(name) for name in code.co_names)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    yield from (function.__defaults__, function.__kwdefaults__, tuple(vars(function).items()))
