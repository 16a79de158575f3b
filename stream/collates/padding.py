"""Laying flat columns out as rows of one width."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.columns import Array, Strings
from trajfeed.stream.tokenizers.base import Tokenizer


class Padding:
    """The [rows, width] layout of a batch's points, with places for `bos` and `eos` if asked.

    `lengths` and `mask` count those places. The width is the longest row's, rounded up to a
    `multiple`, unless it is given as `length`.
    """

    def __init__(
        self,
        batch: TrajectoryBatch,
        bos: bool = False,
        eos: bool = False,
        length: int | None = None,
        multiple: int = 1,
    ) -> None:
        self._batch, self._bos, self._eos = batch, bos, eos
        self.lengths = batch.lengths + (bos + eos)
        longest = int(self.lengths.max(initial=0))
        if length is not None and longest > length:
            room = length - bos - eos
            raise UsageError(
                f"Trajectory {batch.index[self.lengths.argmax()]} has length {longest}, more than "
                f"length={length}. Raise that, or add the transform Crop(max_length={room})."
            )
        places = np.arange(length or -(-longest // multiple) * multiple, dtype=np.int32)
        self.mask = self._points = places < self.lengths.astype(np.int32)[:, None]
        if bos or eos:
            self._points = (places >= bos) & (places < (self.lengths - eos)[:, None])

    def pad(self, values: Array, fill: int = 0) -> Array:
        padded = np.full(self.mask.shape, fill, values.dtype)
        padded[self._points] = values
        return padded

    def pad_tokens(self, tokens: Array, tokenizer: Tokenizer) -> Array:
        padded = self.pad(tokens.astype(np.int64, copy=False), tokenizer.pad)
        if self._bos:
            padded[:, :1] = tokenizer.bos
        if self._eos:
            padded[np.arange(len(padded)), self.lengths - 1] = tokenizer.eos
        return padded

    def columns(self, names: Iterable[str]) -> dict[str, Any]:
        """Point columns padded, trajectory columns as they are, and strings as lists."""
        return {name: self._column(name) for name in names}

    def _column(self, name: str) -> Any:
        batch = self._batch
        column = batch.column(name)
        if name not in batch.point_data:
            return unpadded(batch, name)
        if isinstance(column, Strings):
            strings = column.tolist()
            return [strings[a:b] for a, b in itertools.pairwise(batch.offsets.tolist())]
        tokenizer = tokenizer_of(batch, name)
        return self.pad(column) if tokenizer is None else self.pad_tokens(column, tokenizer)


def unpadded(batch: TrajectoryBatch, name: str) -> Any:
    """A copy of a column: an array of numbers, or a list of strings."""
    column = batch.column(name)
    return column.tolist() if isinstance(column, Strings) else column.copy()


def tokenizer_of(batch: TrajectoryBatch, name: str) -> Tokenizer | None:
    """The tokenizer that made the column `name`, if it has special tokens to pad with."""
    note = batch.notes.get(name)
    return note if isinstance(note, Tokenizer) and note.specials else None
