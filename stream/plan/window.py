"""One window: its rows chosen from its blocks, shuffled, sorted by length and cut into batches."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trajfeed.shards.catalog.histogram import bins_of
from trajfeed.shards.model.columns import Ints
from trajfeed.shards.model.keys import draw_each
from trajfeed.shards.model.ragged import offsets_of
from trajfeed.stream.plan.order import ROW_ORDER, WINDOW_ORDER, EpochOrder, Piece
from trajfeed.stream.plan.planner import Planner


@dataclass(frozen=True)
class Arrangement:
    """`rows` count through the window's blocks, end to end. Batch b is `rows[cuts[b]:cuts[b+1]]`.

    A batch past the last cut is a filler. So is every batch of a window that has no row of its
    own; `rows` then holds one that it borrows.
    """

    rows: Ints
    cuts: list[int]

    def span(self, batch: int, pieces: Sequence[tuple[int, int]]) -> tuple[int, int, bool]:
        """The range of `rows` in a batch, after taking (piece, of how many), and if it is valid."""
        if batch >= len(self.cuts) - 1:
            return len(self.rows) - 1, len(self.rows), False
        start, end = self.cuts[batch : batch + 2]
        for piece, count in pieces:
            size = end - start
            start, end = start - (-piece * size // count), start - (-(piece + 1) * size // count)
        return (start, end, True) if start < end else (start - 1, start, False)


def arrange(
    planner: Planner,
    run: EpochOrder,
    pieces: Sequence[Piece],
    lengths: Sequence[Ints],
    batches: int,
) -> Arrangement:
    """Make `batches` batches of `pieces`, given the `lengths` of all rows of their blocks."""
    firsts = offsets_of(planner.table.rows[[piece.block for piece in pieces]])
    chosen = [_choose(planner, run, *pair) for pair in zip(pieces, lengths, strict=True)]
    rows = np.concatenate([own + first for own, first in zip(chosen, firsts, strict=False)])
    if not len(rows):
        return Arrangement(np.array([np.argmin(lengths[0])]), [0])
    if (key := run.key(WINDOW_ORDER)) is not None:
        bases = planner.table.first[[piece.block for piece in pieces]]
        index = np.concatenate([own + base for own, base in zip(chosen, bases, strict=True)])
        rows = rows[np.argsort(draw_each(key, index))]
    length = np.concatenate(lengths)[rows]
    if planner.batching.bucket:
        order = _longest_first(length)
        rows, length = rows[order], length[order]
    cuts = [0]
    while cuts[-1] < len(rows):
        cuts.append(min(len(rows), cuts[-1] + int(planner.caps[bins_of(length[cuts[-1]])])))
    return Arrangement(rows, _halve_until(cuts, batches))


def _choose(planner: Planner, run: EpochOrder, piece: Piece, lengths: Ints) -> Ints:
    if piece.whole:  # the window is shuffled anyway, so only a cut needs the block's own order
        return np.arange(len(lengths))
    order = run.order(len(lengths), ROW_ORDER, piece.block)
    starts = offsets_of(planner.weights[bins_of(lengths[order])])[:-1]
    return order[np.searchsorted(starts, piece.low) : np.searchsorted(starts, piece.high)]


def _longest_first(lengths: Ints) -> Ints:
    shortness = lengths.max() - lengths
    narrow = shortness.max() < 2**16  # NumPy then sorts by radix, several times as fast
    return np.argsort(shortness.astype(np.uint16) if narrow else shortness, kind="stable")


def _halve_until(cuts: list[int], batches: int) -> list[int]:
    """Halve the batch with most rows, the later of equals, while there are too few."""
    if len(cuts) - 1 > batches:
        raise AssertionError(f"a window needs {len(cuts) - 1} batches, but {batches} are planned")
    heap = [(start - end, -start) for start, end in pairwise(cuts)]
    heapq.heapify(heap)
    while len(heap) < batches and heap[0][0] <= -2:
        size, start = (-number for number in heapq.heappop(heap))
        half = (size + 1) // 2
        heapq.heappush(heap, (-half, -start))
        heapq.heappush(heap, (half - size, -start - half))
    return [*sorted(-start for _, start in heap), cuts[-1]]
