"""What the built-in collates return."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, Self

import numpy as np
import torch

from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.kernel import kernel

_SMALL = 1024  # fewer integers than this are not worth narrowing


class TensorBatch(MutableMapping[str, Any]):
    """Named fields, as `batch["src"]` or `batch.src`. `len()` counts fields, `batch_size` rows."""

    __slots__ = ("_fields",)
    _fields: dict[str, Any]

    def __init__(self, fields: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        object.__setattr__(self, "_fields", {**(fields or {}), **named})

    @property
    def batch_size(self) -> int:
        """The number of rows, fillers included."""
        for value in (self._fields.get("index", 0), self._fields.get("lengths", 0), *self.values()):
            if isinstance(value, list) or getattr(value, "ndim", 0) > 0:
                return len(value)
        return 0

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """A batch with each tensor moved as by `Tensor.to`; a dtype applies to floats only.

        `lengths` stays on the CPU, where `pack_padded_sequence` wants it.
        """
        target = torch.empty(0, device="cpu").to(*args, **kwargs)
        given = (*args, *kwargs.values())
        moves = any(
            isinstance(a, str | torch.device | torch.Tensor) or type(a) is int for a in given
        )
        casts = any(isinstance(a, torch.dtype | torch.Tensor) for a in given)
        non_blocking = kwargs.get("non_blocking", any(a is True for a in args))

        def move(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to(
                target.device if moves else tensor.device,
                target.dtype if casts and tensor.is_floating_point() else tensor.dtype,
                non_blocking=non_blocking,
                copy=kwargs.get("copy", False),
            )

        return self._map(move, skip="lengths")

    def pin_memory(self) -> Self:
        """A batch in page-locked memory, so that `to(device, non_blocking=True)` does not wait."""
        return self._map(lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)

    def select(self, *names: str) -> dict[str, Any]:
        """The named fields as a plain dict, for `model(**batch.select(...))`."""
        return {name: self[name] for name in names}

    def __getitem__(self, name: str) -> Any:
        try:
            return self._fields[name]
        except KeyError:
            raise KeyError(self._lacks(name)) from None

    def __setitem__(self, name: str, value: Any) -> None:
        self._fields[name] = value

    def __delitem__(self, name: str) -> None:
        del self._fields[name]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __getattr__(self, name: str) -> Any:
        if name == "_fields":
            raise AttributeError(name)
        if name not in self._fields:
            raise AttributeError(self._lacks(name))
        return self._fields[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            raise AttributeError(f"{name!r} belongs to TensorBatch. Write batch[{name!r}] = ….")
        self._fields[name] = value

    def __delattr__(self, name: str) -> None:
        getattr(self, name)
        del self._fields[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *map(str, self._fields)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and _equal(self, other)

    def __copy__(self) -> Self:
        return type(self)(self._fields)

    def __reduce__(self) -> tuple[Any, ...]:
        # Between processes, each tensor would cost a shared-memory segment and a file descriptor.
        # Bytes through the pipe cost neither, and at these sizes they are faster.
        return _unpack, (type(self), {name: _pack(value) for name, value in self._fields.items()})

    def __repr__(self) -> str:
        return f"TensorBatch({', '.join(f'{k}={_brief(v)}' for k, v in self._fields.items())})"

    def _lacks(self, name: object) -> str:
        return (
            f"The batch has no field {name!r}; its fields are: {', '.join(map(str, self))}. "
            "A collate passes more columns through with columns=."
        )

    def _map(self, change: Callable[[torch.Tensor], torch.Tensor], skip: str = "") -> Self:
        def visit(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return change(value)
            if isinstance(value, TensorBatch):
                return value._map(change, skip)
            if type(value) is dict:
                return {key: visit(item) for key, item in value.items()}
            if type(value) in (list, tuple) and value and not isinstance(value[0], str):
                return type(value)(map(visit, value))
            return value

        return type(self)({k: v if k == skip else visit(v) for k, v in self._fields.items()})


def _pack(value: Any) -> tuple[Any, ...]:
    """(value,), or for a plain CPU tensor its shape, type and bytes; integers travel narrowed."""
    if type(value) is not torch.Tensor:
        return (value,)
    brain = value.dtype is torch.bfloat16  # which NumPy lacks
    try:
        array = (value.view(torch.int16) if brain and not value.requires_grad else value).numpy()
    except (TypeError, RuntimeError):  # on a GPU, sparse, or part of a graph
        return (value,)
    sent = array
    if array.dtype == np.int64 and array.size >= _SMALL:
        flat = array.ravel()
        sent, reach = _narrowed(flat)
        if reach >= 2**15:
            sent = flat.astype(np.int32) if reach < 2**31 else flat
    return sent.tobytes(), sent.dtype.str, array.dtype.str, array.shape, brain


@kernel
def _narrowed(values: Ints) -> tuple[Array, int]:
    """`values` as int16, and a number with as many bits as the widest of them needs."""
    narrow, reach = np.empty(len(values), np.int16), 0
    for i in range(len(values)):
        narrow[i] = values[i]
        reach |= values[i] ^ (values[i] >> 63)
    return narrow, reach


def _unpack(kind: type[TensorBatch], packed: dict[str, tuple[Any, ...]]) -> TensorBatch:
    fields = {}
    for name, parts in packed.items():
        if len(parts) == 1:
            fields[name] = parts[0]
            continue
        data, sent, dtype, shape, brain = parts
        tensor = torch.from_numpy(np.ndarray(shape, sent, data).astype(dtype))
        fields[name] = tensor.view(torch.bfloat16) if brain else tensor
    return kind(fields)


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return set(a) == set(b) and all(_equal(a[name], b[name]) for name in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_equal, a, b))
    return bool(np.array_equal(a, b))


def _brief(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, list) and not (value and isinstance(value[0], TensorBatch)):
        return f"list[{len(value)}]"
    return repr(value)
