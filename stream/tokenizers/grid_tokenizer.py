"""Grid cells as tokens."""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from trajfeed.shards.errors import DataError, UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.convert import as_batch
from trajfeed.shards.model.positions import POSITIONS, positions
from trajfeed.shards.model.trajectory import Item, Trajectory
from trajfeed.shards.progress import Progress, silent
from trajfeed.shards.units import whole_number
from trajfeed.stream.passes import datasets_in, one_pass
from trajfeed.stream.tokenizers.base import (
    SPECIALS,
    Tokenizer,
    checked_counts,
    checked_limits,
    commonest,
)
from trajfeed.stream.tokenizers.cell_table import CellTable
from trajfeed.stream.tokenizers.grid import Grid, checked_cell_size
from trajfeed.stream.tokenizers.runs import run_starts

_MOST_TOKENS = 100_000_000


class GridTokenizer(Tokenizer):
    """Tokens for the cells of a `grid`. Make one with `build` or `load`.

    `cells[token]` is a token's cell id, and the five special ids follow those of the cells. A point
    outside the box gives `unk`. So does one in a cell outside the vocabulary, unless `cold` is
    "nearest": then it gives the token whose centre is closest to its cell's.
    """

    _kind, default_collapse = "GridTokenizer", "cell"

    def __init__(self, grid: Grid, cells: Any, *, counts: Any = None, cold: str = "unk") -> None:
        if not isinstance(grid, Grid):
            raise UsageError("Make a GridTokenizer with GridTokenizer.build(data) or .load(url).")
        self.grid, self.cold = grid, _checked_cold(cold)
        self.cells: Ints = np.array(cells, np.int64)
        ordered = np.sort(self.cells, axis=None)
        if self.cells.ndim != 1 or not len(ordered) or (ordered[1:] == ordered[:-1]).any():
            raise UsageError("cells must be a list of cell ids, with none repeated.")
        if ordered[0] < 0 or ordered[-1] >= len(grid):
            raise UsageError(f"cells must lie on the grid, from 0 to {len(grid) - 1}.")
        self.counts = checked_counts(counts, len(self.cells))
        self.reads = frozenset(("x", "y") if grid.planar else ("lon", "lat"))
        self._specials = {name: len(self.cells) + i for i, name in enumerate(SPECIALS)}
        self._size = len(self.cells) + len(SPECIALS)

    @classmethod
    def build(
        cls,
        data: Any,
        *,
        bbox: Any = None,
        cell_size: Any = 100,
        min_count: int = 1,
        max_size: int | None = None,
        cold: str = "unk",
        progress: Progress = silent,
    ) -> Self:
        """Count the points in each cell of `data`: one dataset, several, or any trajectories.

        `bbox` is (min_lon, min_lat, max_lon, max_lat), half open; by default it covers the data.
        `cell_size` is a number or an (x, y) pair in Web Mercator units. On planar data both are in
        its own unit. Ids go by falling count, then by cell id. `min_count=0` keeps every cell of
        the grid, and `max_size` does not count the special tokens.
        """
        min_count, max_size = checked_limits(min_count, max_size)
        cell_size, cold = checked_cell_size(cell_size), _checked_cold(cold)
        batches = one_pass(data, POSITIONS, progress)
        first = next(batches, None)
        if first is None:
            raise DataError("There are no trajectories to build a vocabulary from.")
        planar = positions(first, "GridTokenizer")[0] == ("x", "y")
        points: Iterable[tuple[Array, Array]] = (
            positions(batch, "GridTokenizer", planar)[1:]
            for batch in itertools.chain([first], batches)
        )
        if bbox is None:
            corners = _stored_corners(data, planar)
            if not corners:  # the extent is not stored, so the points are held for a second pass
                corners = points = list(points)
            bbox = _box_around(corners)
        grid = Grid(bbox, cell_size, planar=planar)
        cells, counts = _count(grid._locate(x, y) for x, y in points)
        if min_count == 0:
            cells, counts = _with_empty_cells(grid, cells, counts, max_size)
        if not len(cells):
            raise UsageError(
                f"No point lies in bbox {grid.bbox}. Give it as (min_lon, min_lat, max_lon, "
                "max_lat), or leave it out to cover all the data."
            )
        chosen = commonest(counts, min_count, max_size, "cell")
        return cls(grid, cells[chosen], counts=counts[chosen], cold=cold)

    def tokenize_traj(
        self,
        trajectory: Any,
        *,
        add_bos: bool = False,
        add_eos: bool = False,
        max_length: int | None = None,
        return_as: str = "py",
    ) -> Any:
        """The tokens of a `Trajectory` or an (n, 2) array; a run of points in one cell gives one.

        `max_length` cuts the tail, and counts `bos` and `eos`, which stay. The result is a list
        ("py"), an int64 array ("np") or a tensor ("pt").
        """
        if isinstance(trajectory, TrajectoryBatch):
            raise UsageError("Expected one trajectory. For a batch, use Tokenize(tokenizer).")
        if not isinstance(trajectory, Item):
            trajectory = Trajectory(trajectory, planar=self.grid.planar)
        batch = as_batch([trajectory])
        tokens, cells = self.encode(batch, cells=True)
        tokens = tokens[run_starts(batch.offsets, cells)[1]]
        return self._sequence(tokens, add_bos, add_eos, max_length, return_as)

    def loc2idx(self, loc: int | str) -> int:
        """The token of a cell id, given as a number or as its digits."""
        cell = int(loc) if isinstance(loc, str) and loc.isdecimal() else loc
        cell = whole_number("A cell id", cell, None)
        return int(self._table.tokens(np.array([cell if 0 <= cell < len(self.grid) else -1]))[0])

    def decode(self, tokens: Any) -> Array:
        """The tokens' cell centres as (…, 2) longitude and latitude; NaN for special tokens."""
        ids = self._checked_tokens(tokens)
        centres = self.grid.centres(self.cells.take(ids, mode="clip"))
        return np.where((ids < len(self.cells))[..., None], centres, np.nan)

    def neighbours(self, k: int) -> tuple[Ints, Array]:
        """Each cell token's `k` nearest tokens, itself first, and their distances.

        Both have a row for each of `cells`. Distances are centre to centre, in the unit of
        `cell_size`, and ties go to the lower token.
        """
        if whole_number("k", k) > len(self.cells):
            raise UsageError(f"k is {k}, but the vocabulary has only {len(self.cells)} cells.")
        return self._table.closest(self.cells, int(k))

    def __repr__(self) -> str:
        return f"GridTokenizer({len(self)} tokens, {self.grid}, cold={self.cold!r})"

    @cached_property
    def _table(self) -> CellTable:
        return CellTable(self.grid, self.cells, self.unk, self.cold == "nearest")

    def encode(self, batch: TrajectoryBatch, cells: bool = False) -> tuple[Ints, Ints]:
        return self.encode_points(*positions(batch, "GridTokenizer", self.grid.planar)[1:], cells)

    def encode_points(self, x: Array, y: Array, cells: bool) -> tuple[Ints, Ints]:
        located = self.grid._locate(x, y)
        tokens = self._table.tokens(located)
        return tokens, located if cells else tokens

    def _content(self) -> dict[str, Any]:
        grid = self.grid
        return {
            "bbox": list(grid.bbox),
            "cell_size": list(grid.cell_size),
            "planar": grid.planar,
            "cold": self.cold,
            "cells": self.cells.tolist(),
            "counts": self.counts.tolist(),
        }

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> Self:
        grid = Grid(content["bbox"], content["cell_size"], planar=content["planar"])
        return cls(grid, content["cells"], counts=content["counts"], cold=content["cold"])


def _checked_cold(cold: str) -> str:
    if cold not in ("unk", "nearest"):
        raise UsageError(f"cold must be 'unk' or 'nearest', not {cold!r}.")
    return cold


def _stored_corners(data: Any, planar: bool) -> list[tuple[Array, Array]]:
    """The extremes of x and y in each dataset of `data`; nothing unless all of them know theirs."""
    x, y = ("x", "y") if planar else ("lon", "lat")
    bounds = [dataset.bounds for dataset in datasets_in(data)]
    if not all(x in known and y in known for known in bounds):
        return []
    return [(np.array(known[x], float), np.array(known[y], float)) for known in bounds]


def _box_around(points: Iterable[tuple[Array, Array]]) -> tuple[float, ...]:
    """The smallest half-open box that holds `points`, give or take a hair."""
    low, high = np.full(2, math.inf), np.full(2, -math.inf)
    for pair in points:
        known = [values[np.isfinite(values)] for values in pair]
        low = np.minimum(low, [values.min(initial=math.inf) for values in known])
        high = np.maximum(high, [values.max(initial=-math.inf) for values in known])
    if (low > high).any():
        raise DataError("There are no points to build a vocabulary from.")
    return *low.tolist(), *(high + 1e-12 * np.maximum(abs(high), 1)).tolist()


def _count(located: Iterator[Ints]) -> tuple[Ints, Ints]:
    """The occupied cells in rising order, and their counts, in memory that follows their number."""
    parts = [(np.empty(0, np.int64), np.empty(0, np.int64))]
    for cells in located:
        parts.append(np.unique(cells[cells >= 0], return_counts=True))
        if sum(len(part[0]) for part in parts) > 2 * len(parts[0][0]):
            parts = [_merged(parts)]
    return _merged(parts)


def _merged(parts: list[tuple[Ints, Ints]]) -> tuple[Ints, Ints]:
    cells, places = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
    counts = np.zeros(len(cells), np.int64)
    np.add.at(counts, places, np.concatenate([part[1] for part in parts]))
    return cells, counts


def _with_empty_cells(
    grid: Grid, cells: Ints, counts: Ints, max_size: int | None
) -> tuple[Ints, Ints]:
    size = min(len(grid), max_size or len(grid))
    if size > _MOST_TOKENS:
        raise UsageError(
            f"min_count=0 would keep all {len(grid):,} cells of the grid. Use a smaller bbox, "
            "larger cells, or a minimum count of 1."
        )
    return _merged([(cells, counts), (np.arange(size), np.zeros(size, np.int64))])
