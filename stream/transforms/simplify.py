"""Douglas and Peucker's line simplification."""

import math

import numpy as np

from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.kernel import kernel
from trajfeed.shards.model.positions import (
    POSITIONS,
    UNITS_PER_DEGREE,
    mercator_y,
    positions,
)
from trajfeed.shards.model.sphere import EARTH_RADIUS, UNITS, unit_vectors, unwrapped
from trajfeed.stream.transforms.base import Transform, choice, finite


class Simplify(Transform, trusted=True):
    """Douglas-Peucker: keeps the ends, and splits at the farthest point while it is too far.

    That is farther than `tolerance` from the segment between the kept points on either side: a
    great-circle arc in ground metres, or a straight line in Mercator units or on planar data.
    A point with no position is kept, and so are its neighbours.
    """

    reads = POSITIONS
    independent = True

    def __init__(self, tolerance: float, *, unit: str = "metres") -> None:
        self.tolerance = finite("tolerance", tolerance, 0)
        self.unit = choice("unit", unit, *UNITS)

    def longest(self, length: int | None) -> int | None:
        return length

    def apply(self, batch: TrajectoryBatch) -> TrajectoryBatch:
        names, x, y = positions(batch, "Simplify")
        on_sphere = names[0] == "lon" and self.unit != "mercator"
        limit = self.tolerance
        if on_sphere:
            points = unit_vectors(x, y)
            limit = 2 * math.sin(min(limit / EARTH_RADIUS, math.pi) / 2)  # as a chord
        else:
            if names[0] == "lon":
                x, y = unwrapped(batch.offsets, x) * UNITS_PER_DEGREE, mercator_y(y)
            points = np.column_stack([x, y])
        return batch.keep_points(_corners(batch.offsets, points, limit**2, on_sphere))


@kernel
def _corners(offsets: Ints, points: Array, limit: float, on_sphere: bool) -> Array:
    keep = np.zeros(len(points), np.bool_)
    ends = np.empty(len(points), np.int64)  # a stack of the kept points that lie ahead
    for row in range(len(offsets) - 1):
        start, depth = offsets[row], 0
        for i in range(offsets[row + 1] - 1, start - 1, -1):
            if not math.isfinite(points[i, 0] + points[i, 1]):
                keep[max(i - 1, start) : min(i + 2, offsets[row + 1])] = True
        for i in range(offsets[row + 1] - 1, start - 1, -1):
            if keep[i] or i == start or i == offsets[row + 1] - 1:
                keep[i], ends[depth] = True, i
                depth += 1
        while depth > 1:
            a, b = ends[depth - 1], ends[depth - 2]
            far, square = _from_arc(points, a, b) if on_sphere else _from_segment(points, a, b)
            if square > limit:
                keep[far], ends[depth - 1], ends[depth] = True, far, a
                depth += 1
            else:
                depth -= 1
    return keep


@kernel
def _from_segment(points: Array, a: int, b: int) -> tuple[int, float]:
    """The first of the points between a and b that is farthest, and its squared distance."""
    bx, by = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
    length = bx * bx + by * by
    far, most = a, -1.0
    for i in range(a + 1, b):
        x, y = points[i, 0] - points[a, 0], points[i, 1] - points[a, 1]
        along = x * bx + y * by
        if along <= 0:
            square = x * x + y * y
        elif along >= length:
            square = (x - bx) ** 2 + (y - by) ** 2
        else:
            square = (x * by - y * bx) ** 2 / length
        if square > most:
            far, most = i, square
    return far, most


@kernel
def _from_arc(points: Array, a: int, b: int) -> tuple[int, float]:
    """As `_from_segment`, for unit vectors. The distance is the squared chord."""
    start, end = _vector(points, a), _vector(points, b)
    normal = _cross(start, _minus(end, start))
    size = _dot(normal, normal)
    onward, backward = _cross(normal, start), _cross(end, normal)
    far, most = a, -1.0
    for i in range(a + 1, b):
        from_start, from_end = _minus(_vector(points, i), start), _minus(_vector(points, i), end)
        if _dot(from_start, onward) > 0 and _dot(from_end, backward) > 0:
            sine = min(_dot(from_start, normal) ** 2 / size, 1.0)
            square = 2 * sine / (1 + math.sqrt(1 - sine))
        else:
            square = min(_dot(from_start, from_start), _dot(from_end, from_end))
        if square > most:
            far, most = i, square
    return far, most


_Vector = tuple[float, float, float]


@kernel
def _vector(points: Array, i: int) -> _Vector:
    return points[i, 0], points[i, 1], points[i, 2]


@kernel
def _minus(u: _Vector, v: _Vector) -> _Vector:
    return u[0] - v[0], u[1] - v[1], u[2] - v[2]


@kernel
def _dot(u: _Vector, v: _Vector) -> float:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@kernel
def _cross(u: _Vector, v: _Vector) -> _Vector:
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]
