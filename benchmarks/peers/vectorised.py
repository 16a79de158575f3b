"""The t2vec work for a whole batch in NumPy, for the peers that have no trajectory code."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.peers.contract import Ints

Floats = NDArray[np.float64]

EARTH_RADIUS, CELL_SIZE, NOISE = 6_378_137.0, 100.0, 50.0
DROP_RATES = np.array([0, 0.2, 0.4, 0.5, 0.6], np.float32)
MOVE_RATES = np.array([0, 0.2, 0.4, 0.6], np.float32)


class Pair(NamedTuple):
    src: Any
    lengths: Any
    target: Any


class View(NamedTuple):
    token: Any
    lengths: Any
    attention_mask: Any


class Views(NamedTuple):
    views: list[View]
    lengths: Any


Batch = Pair | Views


class Grid:
    """Web Mercator cells over a box, counted from its south-west corner."""

    def __init__(self, box: Sequence[float]) -> None:
        self.origin = (0.0, 0.0)
        x, y = self.project(np.array(box, np.float64).reshape(2, 2))
        self.origin = (x[0], y[0])
        self.width, self.height = x[1] - x[0], y[1] - y[0]
        self.columns = int(np.ceil(self.width))
        self.size = self.columns * int(np.ceil(self.height))

    def project(self, points: Floats) -> tuple[Floats, Floats]:
        """(n, 2) degrees to x and y, in cells."""
        scale = EARTH_RADIUS / CELL_SIZE
        y = np.log(np.tan(points[:, 1] * (np.pi / 360) + np.pi / 4))
        return points[:, 0] * (scale * np.pi / 180) - self.origin[0], y * scale - self.origin[1]

    def cells(self, x: Floats, y: Floats) -> Ints:
        """Each point's cell, or `size` outside the box."""
        cells = y.astype(np.int64) * self.columns + x.astype(np.int64)
        cells[(x < 0) | (x >= self.width) | (y < 0) | (y >= self.height)] = self.size
        return cells


class T2Vec:
    """Downsamples, distorts, tokenizes and pads. `cells` is the vocabulary, in token order.

    It does the composed job in the same single function, which no peer's own steps would match.
    Batches stay NumPy until `tensors`, since that is the quicker way out of a DataLoader's worker.
    """

    def __init__(self, box: Any, cells: Ints, composed: bool = False) -> None:
        self.grid, self.composed = Grid(box), composed
        self.bos, self.eos, unk, _, self.pad = range(len(cells), len(cells) + 5)
        self.tokens = np.full(self.grid.size + 1, unk, np.int32)
        self.tokens[cells] = np.arange(len(cells))
        self.rng: np.random.Generator | None = None

    def __call__(self, points: Floats, lengths: Ints) -> Batch:
        rng = self.rng = self.rng or np.random.default_rng()  # made late, so that workers differ
        ends = np.cumsum(lengths)
        starts = ends - lengths
        x, y = self.grid.project(points)
        cells = self.grid.cells(x, y)
        clean = self._padded(cells, starts, with_ends=not self.composed)

        keep = self._draws(rng, DROP_RATES, lengths) >= 0
        keep[starts] = keep[ends - 1] = True
        kept = np.flatnonzero(keep)
        starts = np.searchsorted(kept, starts)
        moved = np.flatnonzero(self._draws(rng, MOVE_RATES, np.diff(starts, append=len(kept))) < 0)
        angle = rng.random(len(moved), np.float32) * np.float32(2 * np.pi)
        noise, origin, cells = np.float32(NOISE / CELL_SIZE), kept[moved], cells[kept]
        cells[moved] = self.grid.cells(
            x[origin] + noise * np.cos(angle), y[origin] + noise * np.sin(angle)
        )
        noisy = self._padded(cells, starts, with_ends=False)
        if self.composed:
            return Views([_view(*noisy), _view(*clean)], lengths)
        return Pair(*noisy, clean[0])

    def from_lists(self, lists: Any) -> Batch:
        """For an Arrow array of trips, each a flat list of its coordinates."""
        points = lists.flatten().to_numpy().reshape(-1, 2)
        return self(points, np.diff(lists.offsets.to_numpy()) // 2)

    def from_bytes(self, trips: Sequence[bytes]) -> Batch:
        """For trips stored as the raw bytes of their (n, 2) float64 points."""
        points = np.frombuffer(b"".join(trips), np.float64).reshape(-1, 2)
        return self(points, np.fromiter(map(len, trips), np.int64, len(trips)) // 16)

    @staticmethod
    def _draws(rng: np.random.Generator, rates: NDArray[np.float32], lengths: Ints) -> Any:
        """A number a point, below zero as often as a rate drawn for its trip."""
        chosen = np.repeat(rates[rng.integers(len(rates), size=len(lengths))], lengths)
        return rng.random(len(chosen), np.float32) - chosen

    def _padded(self, cells: Ints, starts: Ints, with_ends: bool) -> tuple[Ints, Ints]:
        """The tokens with runs of one cell collapsed, as [rows, longest], and their lengths."""
        is_new = np.empty(len(cells), bool)
        np.not_equal(cells[1:], cells[:-1], out=is_new[1:])
        is_new[starts] = True
        new = np.flatnonzero(is_new)
        starts = np.searchsorted(new, starts)
        lengths = np.diff(starts, append=len(new))
        padded = np.full((len(starts), lengths.max() + 2 * with_ends), self.pad, np.int64)
        firsts = np.arange(with_ends, padded.size, padded.shape[1])
        flat = padded.ravel()
        flat[np.repeat(firsts - starts, lengths) + np.arange(len(new))] = self.tokens[cells[new]]
        if with_ends:
            flat[firsts - 1], flat[firsts + lengths] = self.bos, self.eos
        return padded, lengths


def _view(tokens: Ints, lengths: Ints) -> View:
    return View(tokens, lengths, np.arange(tokens.shape[1]) < lengths[:, None])


def tensors(batches: Iterable[Batch]) -> Iterator[Batch]:
    for batch in batches:
        if isinstance(batch, Pair):
            yield Pair(*map(torch.from_numpy, batch))
        else:
            views = [View(*map(torch.from_numpy, view)) for view in batch.views]
            yield Views(views, torch.from_numpy(batch.lengths))
