"""Columns as tensors, padded or packed."""

from typing import Any

import numpy as np
import torch

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.columns import Strings
from trajfeed.shards.units import whole_number
from trajfeed.stream.collates.base import Collate, Names, tensor_batch
from trajfeed.stream.collates.padding import Padding, tokenizer_of, unpadded
from trajfeed.stream.collates.tensor_batch import TensorBatch
from trajfeed.stream.transforms.base import column_names
from trajfeed.stream.transforms.chain import Steps

_ALWAYS_PER_POINT = frozenset(("lon", "lat", "x", "y", "time", "loc", "token"))


class _ColumnsCollate(Collate):
    """The choice of columns and of a float type, which padding and packing share."""

    def __init__(self, columns: Names, transform: Steps, dtype: Any) -> None:
        columns = column_names("columns", columns)
        chooses = not _ALWAYS_PER_POINT.isdisjoint(columns)
        super().__init__(columns, transform, () if chooses else None)
        self.dtype = None if dtype is None else _float_type(dtype)

    def _names(self, batch: TrajectoryBatch) -> tuple[str, ...]:
        points = batch.point_data
        if self.reads is not None or any(name in points for name in self.columns):
            return self.columns
        stored = {**points, **batch.trajectory_data}
        numeric = (name for name, column in stored.items() if not isinstance(column, Strings))
        return tuple(dict.fromkeys((*numeric, *self.columns)))

    def _cast(self, tensors: TensorBatch) -> TensorBatch:
        return tensors if self.dtype is None else tensors.to(self.dtype)


class PadCollate(_ColumnsCollate):
    """Point columns as [B, T], trajectory columns as [B], and a boolean `attention_mask`.

    Every numeric column comes, unless `columns` names a point column: then only the named ones do.
    String columns come when named, as lists. T is the longest row's length, rounded up to a
    `multiple`, or else `length`, where a longer row raises. Tokens pad with their tokenizer's
    `pad` and the rest with 0. `add_bos` and `add_eos` give each row a place more, which holds 0 in
    the other columns. `time` is int64 microseconds. Floats keep their type unless `dtype` is given.
    """

    def __init__(
        self,
        columns: Names = None,
        *,
        transform: Steps = None,
        length: int | None = None,
        multiple: int | None = None,
        add_bos: bool = False,
        add_eos: bool = False,
        dtype: Any = None,
    ) -> None:
        super().__init__(columns, transform, dtype)
        if length is not None and multiple is not None:
            raise UsageError("Give PadCollate either length or multiple, not both.")
        self.length = None if length is None else whole_number("length", length)
        self.multiple = None if multiple is None else whole_number("multiple", multiple)
        self.add_bos, self.add_eos = bool(add_bos), bool(add_eos)

    def _collate(self, batch: TrajectoryBatch) -> TensorBatch:
        names = self._names(batch)
        if (self.add_bos or self.add_eos) and not any(tokenizer_of(batch, n) for n in names):
            raise UsageError(
                f"add_bos and add_eos need a token column, but the columns are: {', '.join(names)}."
                " Add the transform Tokenize(tokenizer)."
            )
        padding = Padding(batch, self.add_bos, self.add_eos, self.length, self.multiple or 1)
        fields = {"attention_mask": padding.mask}
        return self._cast(tensor_batch(batch, padding.lengths, fields, padding.columns(names)))


class PackCollate(_ColumnsCollate):
    """Columns without padding, for variable-length attention. They are chosen as by `PadCollate`.

    Row i is `cu_seqlens[i]:cu_seqlens[i + 1]` of each point column. `cu_seqlens` is int32.
    """

    def __init__(
        self, columns: Names = None, *, transform: Steps = None, dtype: Any = None
    ) -> None:
        super().__init__(columns, transform, dtype)

    def _collate(self, batch: TrajectoryBatch) -> TensorBatch:
        fields = {"cu_seqlens": batch.offsets.astype(np.int32)}
        columns = {name: unpadded(batch, name) for name in self._names(batch)}
        return self._cast(tensor_batch(batch, batch.lengths, fields, columns))


def _float_type(dtype: Any) -> torch.dtype:
    found = dtype
    if not isinstance(dtype, torch.dtype):
        name = getattr(dtype, "__name__", str(dtype))
        found = torch.float64 if dtype is float else getattr(torch, name, None)
    if not isinstance(found, torch.dtype) or not found.is_floating_point:
        raise UsageError(f"dtype must be a float type such as torch.float32, not {dtype!r}.")
    return found
