"""Laying flat columns out as lines of one width: a row a line, or packed."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.columns import Array, Ints, Strings
from trajfeed.shards.model.kernel import kernel
from trajfeed.stream.tokenizers.base import Tokenizer

_ABSENT = -(2**62)
_WORDS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.int64}


class Shape(NamedTuple):
    """The shape that a stream wants of a batch.

    Args:
        widths: The width of each padded field. With none, each is as wide as its longest row.
        lines: If not 0, rows are packed, several to a line, into this many lines.

    Example:
        >>> from trajfeed.stream import Shape
        >>> Shape((64, 80)).of_fields(1, 2)
        Shape(widths=(80,), lines=0)
    """

    widths: tuple[int, ...] = ()
    lines: int = 0

    def of_fields(self, start: int, end: int) -> "Shape":
        """The shape of some fields alone, for a collate that pads several.

        Args:
            start: The first field, counting from 0.
            end: The field after the last.
        """
        return Shape(self.widths[start:end], self.lines) if self.widths else self


ANY_SHAPE = Shape()


class Padding:
    """The place of each of a batch's points in a [lines, width] array.

    `lengths` has the places that each row fills, `bos` and `eos` included, and `size` is
    (lines, width). Results are new NumPy arrays.

    Args:
        batch: The rows to lay out.
        shape: As given to `Collate.lay_out`. Its first width counts.
        bos: Leave a place before each row's points.
        eos: Leave a place after them.

    Example:
        >>> from trajfeed.shards import TrajectoryBatch
        >>> from trajfeed.stream import Padding, Shape
        >>> batch = TrajectoryBatch([0, 2, 3, 6], {"n": [1, 2, 3, 4, 5, 6]})
        >>> Padding(batch, Shape((4,), lines=2)).pad(batch["n"]).tolist()
        [[1, 2, 3, 0], [4, 5, 6, 0]]
    """

    __slots__ = ("_batch", "_bos", "_eos", "_starts", "is_packed", "lengths", "size")

    def __init__(
        self,
        batch: TrajectoryBatch,
        shape: Shape = ANY_SHAPE,
        *,
        bos: bool = False,
        eos: bool = False,
    ) -> None:
        self._batch, self._bos, self._eos, self.is_packed = batch, bos, eos, shape.lines > 0
        self.lengths, self._starts = np.empty(len(batch), np.int64), np.empty(len(batch), np.int64)
        wanted = shape.widths[0] if shape.widths else -1
        lines, width, longest = _place(
            batch.offsets, bos + eos, wanted, self.is_packed, self.lengths, self._starts
        )
        if longest > width:
            raise UsageError(
                f"Trajectory {batch.index[self.lengths.argmax()]} has length {longest}, more than "
                f"length={width}. Raise that, or add the transform "
                f"Crop(max_length={width - bos - eos})."
            )
        self.size = max(lines, shape.lines), width

    @property
    def mask(self) -> Array:
        """True at the places that rows fill."""
        mask = np.zeros(self.size, np.bool_)
        _mark(self._starts, self.lengths, mask)
        return mask

    def packing(self) -> dict[str, Array]:
        """`position_ids`, `segment_ids` and `cu_seqlens`; nothing if the rows are not packed."""
        if not self.is_packed:
            return {}
        fields = _segments(self._starts, self.lengths, *self.size)
        return dict(zip(("position_ids", "segment_ids", "cu_seqlens"), fields, strict=True))

    def pad(self, values: Array, fill: float = 0) -> Array:
        """A flat column as [lines, width], or for vectors [lines, width, D].

        Args:
            values: One for each point.
            fill: What the other places hold.
        """
        return self._spread(values, self._batch.offsets, self._bos, fill)

    def pad_places(self, values: Array, fill: float = 0) -> Array:
        """As `pad`, for values that cover `bos` and `eos` too.

        Args:
            values: One for each place that a row fills.
            fill: What the other places hold.
        """
        offsets = self._batch.offsets + np.arange(len(self.lengths) + 1) * (self._bos + self._eos)
        return self._spread(values, offsets, False, fill)

    def pad_tokens(self, tokens: Array, tokenizer: Tokenizer) -> Array:
        """Tokens as int64 [lines, width], with `bos`, `eos` and `pad` in their places.

        Args:
            tokens: One for each point.
            tokenizer: Gives the three special ids.
        """
        bos = tokenizer.bos if self._bos else _ABSENT
        eos = tokenizer.eos if self._eos else _ABSENT
        if tokens.dtype != np.int32:
            tokens = tokens.astype(np.int64, copy=False)
        padded = np.empty(self.size, np.int64)
        _pad_tokens(tokens, self._batch.offsets, self._starts, bos, eos, tokenizer.pad, padded)
        return padded

    def columns(self, names: Iterable[str]) -> dict[str, Any]:
        """Point columns padded, trajectory columns as they are, and strings as a list a row.

        Args:
            names: The columns of the batch to lay out.
        """
        return {name: self._column(name) for name in names}

    def _spread(self, values: Array, offsets: Ints, shift: int, fill: float) -> Array:
        if len(values) != offsets[-1]:
            raise UsageError(f"Padding needs {offsets[-1]} values, but was given {len(values)}.")
        size = (*self.size, *values.shape[1:])
        padded = np.full(size, fill, values.dtype) if fill else np.zeros(size, values.dtype)
        word = _WORDS.get(values.itemsize, np.uint8)
        source = np.ascontiguousarray(values).reshape(-1).view(word)
        step = len(source) // max(len(values), 1)
        _copy(source, offsets, self._starts, int(shift), step, padded.reshape(-1).view(word))
        return padded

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


@kernel
def _place(
    offsets: Ints, extra: int, width: int, packed: bool, lengths: Ints, starts: Ints
) -> tuple[int, int, int]:
    """Fills in each row's length and flat start. A packed row opens a line if it does not fit."""
    longest = 0
    for row in range(len(lengths)):
        lengths[row] = offsets[row + 1] - offsets[row] + extra
        longest = max(longest, lengths[row])
    width = longest if width < 0 else width
    lines = used = 0
    for row in range(len(lengths)):
        if not packed or not lines or used + lengths[row] > width:
            lines, used = lines + 1, 0
        starts[row] = (lines - 1) * width + used
        used += lengths[row]
    return lines, width, longest


@kernel
def _mark(starts: Ints, lengths: Ints, mask: Array) -> None:
    flat = mask.reshape(-1)
    for row in range(len(starts)):
        flat[starts[row] : starts[row] + lengths[row]] = True


@kernel
def _copy(source: Array, offsets: Ints, starts: Ints, shift: int, step: int, target: Array) -> None:
    for row in range(len(starts)):
        own = source[offsets[row] * step : offsets[row + 1] * step]
        place = target[(starts[row] + shift) * step :]
        for i in range(len(own)):
            place[i] = own[i]


@kernel
def _pad_tokens(
    tokens: Array, offsets: Ints, starts: Ints, bos: int, eos: int, pad: int, padded: Array
) -> None:
    flat, shift = padded.reshape(-1), int(bos != _ABSENT)
    flat[:] = pad
    for row in range(len(starts)):
        own, place = tokens[offsets[row] : offsets[row + 1]], flat[starts[row] + shift :]
        for i in range(len(own)):
            place[i] = own[i]
        if shift:
            flat[starts[row]] = bos
        if eos != _ABSENT:
            place[len(own)] = eos


@kernel
def _segments(starts: Ints, lengths: Ints, lines: int, width: int) -> tuple[Array, Array, Array]:
    positions, segments = np.empty((lines, width), np.int64), np.empty((lines, width), np.int64)
    edges = np.zeros(len(starts) + lines + 1, np.int32)
    row = count = 0
    for line in range(lines):
        at = number = 0
        while at < width:
            size, number = width - at, number + 1
            if row < len(starts) and starts[row] == line * width + at:
                size, row = lengths[row], row + 1
            else:
                number = 0
            for i in range(size):
                positions[line, at + i], segments[line, at + i] = i, number
            at, count = at + size, count + 1
            edges[count] = line * width + at
    return positions, segments, edges[: count + 1].copy()
