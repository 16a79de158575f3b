"""The loops that fill batches and lines. Rows come longest first."""

import numpy as np

from trajfeed.shards.model.columns import Ints
from trajfeed.shards.model.kernel import kernel

_BATCHES_SEARCHED = 12


@kernel
def fill_batches(lengths: Ints, size: int, budget: int) -> tuple[Ints, Ints]:
    """The rows in batch order, and where each batch starts.

    The longest row left opens a batch. It takes the next rows that are no longer in any field,
    looking only a few batches ahead. If there is still room, it takes rows that widen it.
    """
    count, fields = lengths.shape
    rows, cuts = np.empty(count, np.int64), np.zeros(count + 1, np.int64)
    after = np.arange(1, count + 2)  # the rows left, as a linked list that starts at `count`
    after[count], placed, batches = 0, 0, 0
    while placed < count:
        widths = lengths[after[count]].copy()
        room, taken = min(size, max(1, budget // max(widths.sum(), 1))), 0
        for may_widen in (False, True):
            before = count
            for _ in range(min(room, count) * _BATCHES_SEARCHED):
                row = after[before]
                if row == count or taken == room:
                    break
                total, widens = 0, False
                for field in range(fields):
                    total += max(widths[field], lengths[row, field])
                    widens |= lengths[row, field] > widths[field]
                if (widens and not may_widen) or (taken and total > budget // (taken + 1)):
                    before = row
                    continue
                for field in range(fields):
                    widths[field] = max(widths[field], lengths[row, field])
                rows[placed], after[before] = row, after[row]
                placed, taken = placed + 1, taken + 1
        batches += 1
        cuts[batches] = placed
    return rows, cuts[: batches + 1]


@kernel
def fill_lines(lengths: Ints, width: int) -> tuple[Ints, Ints]:
    """The rows in line order, and where each line starts. None is longer than `width`."""
    count, longest = len(lengths), lengths[0]
    rows, starts = np.empty(count, np.int64), np.zeros(count + 1, np.int64)
    following, left = np.zeros(longest + 1, np.int64), np.zeros(longest + 1, np.int64)
    for row in range(count - 1, -1, -1):
        following[lengths[row]] = row
        left[lengths[row]] += 1
    shorter = np.arange(-1, longest)  # where to look next if a length has run out
    placed = lines = 0
    while placed < count:
        room = width
        while True:
            first = length = min(room, longest)
            while length >= 0 and not left[length]:
                length = shorter[length]
            if length < first:
                shorter[first] = length
            if length < 0:
                break
            rows[placed] = following[length]
            following[length] += 1
            left[length] -= 1
            placed, room = placed + 1, room - length
        lines += 1
        starts[lines] = placed
    return rows, starts[: lines + 1]
