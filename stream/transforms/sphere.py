"""Angles on the globe, for kernels: right to about 1e-16, and faster than the C library."""

import math

import numpy as np

from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.kernel import kernel

UNITS = ("metres", "meters", "mercator")
EARTH_RADIUS = 6_371_008.8
"""The mean radius in metres, for all distances on the ground."""

_STEPS = 256
_QUARTER = np.array([math.sin(math.tau * i / _STEPS) for i in range(_STEPS // 4 + 1)])
_HALF = np.concatenate([_QUARTER, _QUARTER[-2:0:-1]])  # mirrored, so that cos 90° is exactly 0
_SINES = np.concatenate([_HALF, -_HALF])


@kernel
def sin_cos(degrees: float) -> tuple[float, float]:
    """The sine and cosine: a table's nearest entry, turned by a short series."""
    if not abs(degrees) < 1e9:
        return math.nan, math.nan
    step = np.rint(degrees * (_STEPS / 360))
    rest = (degrees - step * (360 / _STEPS)) * (math.pi / 180)
    square = rest * rest
    sin_rest = rest + rest * square * (square * (1 / 120) - 1 / 6)
    cos_rest = 1 + square * (square * (1 / 24 - square * (1 / 720)) - 1 / 2)
    sin, cos = _SINES[int(step) & (_STEPS - 1)], _SINES[(int(step) + _STEPS // 4) & (_STEPS - 1)]
    return sin * cos_rest + cos * sin_rest, cos * cos_rest - sin * sin_rest


@kernel
def angle(y: float, x: float) -> float:
    """`atan2(y, x)`, in radians. The small angles between neighbouring points take a series."""
    if abs(y) < 0.002 * x:
        ratio = y / x
        square = ratio * ratio
        return ratio + ratio * square * (square * (1 / 5) - 1 / 3)
    return math.atan2(y, x)


@kernel
def short_turn(degrees: float) -> float:
    """The same angle within ±180."""
    return degrees if abs(degrees) <= 180 else (degrees + 180) % 360 - 180


@kernel
def unwrapped(offsets: Ints, lon: Array) -> Array:
    """Longitudes that run on past ±180 within a row, instead of jumping by a full turn."""
    result = np.empty(len(lon))
    for row in range(len(offsets) - 1):
        previous = math.nan
        for i in range(offsets[row], offsets[row + 1]):
            turns = np.rint((previous - lon[i]) / 360) if abs(previous - lon[i]) > 180 else 0.0
            result[i] = lon[i] + 360 * turns
            previous = result[i] if math.isfinite(result[i]) else previous
    return result
