"""Whole numbers from shares, such that no fraction is lost over time."""

import heapq
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from trajfeed.shards.model.columns import Ints

_HALF = Fraction(1, 2)


def apportion(total: int, shares: Sequence[Fraction]) -> list[int]:
    """`total` divided by `shares`, which add up to 1. No count ever falls as `total` grows.

    This is Webster's method: share s gets its n-th unit at the time (n − ½) / s.
    """
    early = max(0, total - len(shares))
    counts = [math.floor(early * share + _HALF) for share in shares]
    due = [((counts[i] + _HALF) / share, i) for i, share in enumerate(shares) if share]
    heapq.heapify(due)
    for _ in range(total - sum(counts)):
        time, i = due[0]
        counts[i] += 1
        heapq.heapreplace(due, (time + 1 / shares[i], i))
    return counts


def spread(quotas: Sequence[int], sizes: Sequence[int]) -> Ints:
    """How much of each quota the windows before each one hold, as [len(sizes) + 1, len(quotas)].

    Each window is filled exactly, and has its share of each quota to within 1. After the shares
    are rounded down, what is left goes to the quotas that still lack most (Ryser's construction).
    """
    total = max(sum(quotas), 1)
    floors = {size: [size * quota // total for quota in quotas] for size in set(sizes)}
    counts = np.array([[0] * len(quotas), *(floors[size] for size in sizes)], np.int64)
    lacking = np.array(quotas) - counts.sum(axis=0)
    for window, room in zip(counts[1:], np.array(sizes) - counts[1:].sum(axis=1), strict=True):
        chosen = np.argsort(-lacking, kind="stable")[:room]
        window[chosen] += 1
        lacking[chosen] -= 1
    return np.cumsum(counts, axis=0, out=counts)
