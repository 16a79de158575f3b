"""Index arithmetic on rows of different lengths."""

import numpy as np

from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.kernel import kernel


def offsets_of(lengths: Array) -> Ints:
    """Where each row starts, and after them where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


@kernel
def points_of_rows(starts: Ints, offsets: Ints) -> Ints:
    """The flat positions of rows that begin at `starts` and have the lengths of `offsets`."""
    points = np.empty(offsets[-1], np.int64)
    for row in range(len(starts)):
        shift = starts[row] - offsets[row]
        for i in range(offsets[row], offsets[row + 1]):
            points[i] = i + shift
    return points


@kernel
def kept_points(offsets: Ints, mask: Array) -> tuple[Ints, Ints]:
    """The offsets and the flat positions of the points where `mask` is true."""
    kept = np.zeros(len(offsets), np.int64)
    points = np.empty(len(mask) + 1, np.int64)
    count = 0
    for row in range(len(offsets) - 1):
        for i in range(offsets[row], offsets[row + 1]):
            points[count] = i  # written always and counted sometimes: a random branch costs more
            count += mask[i]
        kept[row + 1] = count
    return kept, points[:count]
