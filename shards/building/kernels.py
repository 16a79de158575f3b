"""The builder's loops over points. Each takes flat columns and the trajectories' offsets."""

import math

import numpy as np

from trajfeed.shards.model.columns import NO_TIME, Array, Ints
from trajfeed.shards.model.kernel import kernel
from trajfeed.shards.model.sphere import EARTH_RADIUS

_WITNESSES = 4


@kernel
def time_order(offsets: Ints, times: Ints) -> Ints:
    """The places that put each trajectory in order of time. Ties keep their order."""
    order = np.arange(len(times))
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        for i in range(start + 1, end):
            if times[i] < times[i - 1]:
                ranks = np.argsort(times[start:end], kind="mergesort")
                for j in range(end - start):
                    order[start + j] = start + ranks[j]
                break
    return order


@kernel
def _reachable(x: Array, y: Array, times: Ints, a: int, b: int, speed: float, planar: bool) -> bool:
    if planar:
        distance = math.hypot(x[b] - x[a], y[b] - y[a])
    else:
        across = math.cos(math.radians(y[a])) * math.cos(math.radians(y[b]))
        haversine = math.sin(math.radians(y[b] - y[a]) / 2) ** 2
        haversine += across * math.sin(math.radians(x[b] - x[a]) / 2) ** 2
        distance = 2 * EARTH_RADIUS * math.asin(math.sqrt(min(haversine, 1.0)))
    return bool(distance <= speed * abs(times[b] - times[a]) / 1e6)


@kernel
def within_speed(
    offsets: Ints, x: Array, y: Array, times: Ints, speed: float, planar: bool
) -> Array:
    """Which points can be reached from the last point kept. Those without a time are kept.

    A first point that reaches none of the next few, while the second reaches the third, is itself
    the stray one. Keeping it would drop everything after it.
    """
    kept = np.ones(len(times), np.bool_)
    for row in range(len(offsets) - 1):
        timed = offsets[row] + np.flatnonzero(times[offsets[row] : offsets[row + 1]] != NO_TIME)
        first = 0
        if len(timed) > 2 and _reachable(x, y, times, timed[1], timed[2], speed, planar):
            first = 1
            for witness in timed[1 : 1 + _WITNESSES]:
                if _reachable(x, y, times, timed[0], witness, speed, planar):
                    first = 0
            kept[timed[0]] = first == 0
        last = first
        for i in range(first + 1, len(timed)):
            if _reachable(x, y, times, timed[last], timed[i], speed, planar):
                last = i
            else:
                kept[timed[i]] = False
    return kept


@kernel
def duration_starts(offsets: Ints, times: Ints, duration: int) -> Array:
    """Which points come `duration` or more after the start of their piece, and so begin one."""
    starts = np.zeros(len(times), np.bool_)
    for row in range(len(offsets) - 1):
        since = NO_TIME
        for i in range(offsets[row], offsets[row + 1]):
            if times[i] != NO_TIME and (since == NO_TIME or times[i] - since >= duration):
                starts[i] = since != NO_TIME
                since = times[i]
    return starts
