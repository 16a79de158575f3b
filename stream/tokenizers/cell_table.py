"""From cell ids to tokens, and to the nearest tokens."""

import math
from functools import cached_property

import numpy as np

from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.kernel import kernel
from trajfeed.stream.tokenizers.grid import Grid

_MOST_DENSE_CELLS = 2**21
_SPREAD = 0x9E3779B97F4A7C15


class CellTable:
    """The token of each cell: an array over a small grid, else a hash table of the vocabulary.

    Cells outside the vocabulary get `unk`, or with `nearest` the closest token.
    """

    def __init__(self, grid: Grid, cells: Ints, unk: int, nearest: bool) -> None:
        self._grid, self._cells, self._unk, self._nearest = grid, cells, unk, nearest
        self._dense = len(grid) <= max(_MOST_DENSE_CELLS, 8 * len(cells))
        if self._dense:
            self._table = np.full(len(grid) + 1, unk, np.int32)  # the last is for cell −1
            self._table[cells] = np.arange(len(cells))
        else:
            self._table = _hashed(cells, 1 << (3 * len(cells)).bit_length(), unk)

    def tokens(self, cells: Ints) -> Ints:
        if self._dense:
            tokens = _gather(self._table, cells)
        else:
            tokens = _probe(self._table, self._cells, cells, self._unk)
        if self._nearest and len(cold := np.flatnonzero((tokens == self._unk) & (cells >= 0))):
            tokens[cold] = self.closest(cells[cold], 1)[0][:, 0]
            if self._dense:
                self._table[cells[cold]] = tokens[cold]  # each cell is searched for once
        return tokens

    def closest(self, cells: Ints, k: int) -> tuple[Ints, Array]:
        """The k tokens nearest to each cell, and their distances. Ties go to the lower token."""
        grid = self._grid
        west, _, east, _ = grid.bbox
        # On a box that goes nearly round the world, the way over the 180th meridian is shorter.
        round_world = not grid.planar and east - west > 180
        girth = 360 * grid._box[4] / grid.cell_size[0] if round_world else math.inf
        return _closest(cells, k, *self._by_row, grid.columns, girth, *grid.cell_size)

    @cached_property
    def _by_row(self) -> tuple[Ints, Ints, Ints, Ints]:
        """The occupied rows and where each starts, then the columns and tokens in cell order."""
        tokens = np.argsort(self._cells)
        rows, columns = np.divmod(self._cells[tokens], self._grid.columns)
        rows, starts = np.unique(rows, return_index=True)
        return rows, np.append(starts, len(tokens)), columns, tokens


@kernel
def _gather(table: Array, cells: Ints) -> Ints:
    tokens = np.empty(len(cells), np.int64)
    for i in range(len(cells)):
        tokens[i] = table[cells[i]]
    return tokens


@kernel
def _slot(table: Array, known: Ints, cell: int, empty: int) -> int:
    """Where `cell` is, or would go, by linear probing."""
    last = len(table) - 1
    slot = int(np.int64(np.uint64(cell) * np.uint64(_SPREAD) >> np.uint64(32))) & last
    while table[slot] != empty and known[table[slot]] != cell:
        slot = (slot + 1) & last
    return slot


@kernel
def _hashed(known: Ints, size: int, empty: int) -> Array:
    table = np.full(size, empty, np.int32)
    for token in range(len(known)):
        table[_slot(table, known, known[token], empty)] = token
    return table


@kernel
def _probe(table: Array, known: Ints, cells: Ints, empty: int) -> Ints:
    tokens = np.empty(len(cells), np.int64)
    for i in range(len(cells)):
        tokens[i] = table[_slot(table, known, cells[i], empty)]
    return tokens


@kernel
def _closest(
    cells: Ints,
    k: int,
    rows: Ints,
    starts: Ints,
    columns: Ints,
    tokens: Ints,
    per_row: int,
    girth: float,
    width: float,
    height: float,
) -> tuple[Ints, Array]:
    """Walks the occupied rows outward from each cell, and each row outward from its column."""
    found = np.empty((len(cells), k), np.int64)
    squares = np.full((len(cells), k), math.inf)
    for i in range(len(cells)):
        row, column = cells[i] // per_row, cells[i] % per_row
        above = _first_at_least(rows, 0, len(rows), row)
        below = above - 1
        while above < len(rows) or below >= 0:
            if below < 0 or (above < len(rows) and rows[above] - row <= row - rows[below]):
                at, above = above, above + 1
            else:
                at, below = below, below - 1
            rise = ((rows[at] - row) * height) ** 2
            if rise > squares[i, k - 1]:
                break
            first, size = starts[at], starts[at + 1] - starts[at]
            right = _first_at_least(columns, first, first + size, column) - first
            left = right - 1
            for _ in range(size):  # the row is a ring, whose two ends are `girth` columns apart
                east = columns[first + right % size] - column + (girth if right >= size else 0.0)
                west = column - columns[first + left % size] + (girth if left < 0 else 0.0)
                square = rise + (min(east, west) * width) ** 2
                if square > squares[i, k - 1]:
                    break
                token = tokens[first + (right if east <= west else left) % size]
                right, left = right + (east <= west), left - (east > west)
                place = k
                while place and (squares[i, place - 1], found[i, place - 1]) > (square, token):
                    place -= 1
                for j in range(k - 1, place, -1):
                    squares[i, j], found[i, j] = squares[i, j - 1], found[i, j - 1]
                if place < k:
                    squares[i, place], found[i, place] = square, token
    return found, np.sqrt(squares)


@kernel
def _first_at_least(values: Ints, low: int, high: int, wanted: int) -> int:
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < wanted else (low, middle)
    return low
