"""Moving points at random."""

import math

import numpy as np

from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.kernel import kernel
from trajfeed.shards.model.keys import Keys, draw, uniform
from trajfeed.shards.model.positions import MERCATOR_RADIUS, POSITIONS, positions
from trajfeed.shards.model.sphere import EARTH_RADIUS, UNITS, angle, short_turn, sin_cos
from trajfeed.stream.defaults import by_default
from trajfeed.stream.transforms.base import DISTORT, Transform, choice, finite, spend_keys
from trajfeed.stream.transforms.rates import Rate, RateLike, sample_run


class Distort(Transform, trusted=True):
    """Moves each point with probability `rate`.

    By the `law` "ring" it goes exactly `radius` away, in a uniform direction. By "gaussian" it
    goes east and north by normal draws of sd `radius`, each drawn again until it is within 2 sd.
    `radius` is in ground metres or, by `unit`, Web Mercator units; on planar data, in its own unit.
    Columns that were derived from the position earlier are not updated.
    """

    reads = POSITIONS
    planar: bool | None = None

    def __init__(
        self,
        rate: RateLike,
        radius: float = 50,
        law: str = "ring",
        *,
        unit: str = "metres",
        planar: bool | None = None,
    ) -> None:
        self.rate = Rate("rate", rate)
        self.radius = finite("radius", radius, 0)
        self.law = choice("law", law, "ring", "gaussian")
        self.unit = choice("unit", unit, *UNITS)
        self.planar = choice("planar", planar, None, True, False)

    @by_default
    def independent(self) -> bool:
        return self.rate.independent

    def longest(self, length: int | None) -> int | None:
        return length

    def apply(self, batch: TrajectoryBatch, planar: bool | None = None) -> TrajectoryBatch:
        names, x, y = positions(batch, "Distort", self.planar if planar is None else planar)
        keys, batch = spend_keys(batch, DISTORT)
        moved, bits = movers(batch.offsets, keys, self.rate.of_rows(batch.offsets, keys))
        east, north = (ring if self.law == "ring" else _gaussian)(bits, self.radius)
        x, y = x.copy(), y.copy()
        if names[0] == "x":
            x[moved], y[moved] = x[moved] + east, y[moved] + north
        elif self.unit == "mercator":
            x[moved], y[moved] = on_map(x[moved], y[moved], east, north, 2 * self.radius)
        elif self.radius:
            x[moved], y[moved] = _on_ground(x[moved], y[moved], east, north)
        return batch.replace(points={**batch.point_data, names[0]: x, names[1]: y})


@kernel
def movers(offsets: Ints, keys: Keys, rates: Array) -> tuple[Ints, Keys]:
    """The flat positions of the points that move, and random bits for each."""
    moved = np.empty(offsets[-1] + 1, np.int64)
    bits = np.empty(offsets[-1] + 1, np.uint64)
    count = 0
    for row in range(len(keys)):
        if rates[row] > 0:
            first, start, key = count, offsets[row], keys[row]
            count = sample_run(moved, count, start, offsets[row + 1] - start, key, rates[row])
            where_to = draw(key, 1)
            for i in range(count - first):
                bits[np.uint64(first + i)] = draw(where_to, i)
    return moved[:count], bits[:count]


@kernel
def ring(bits: Keys, radius: float) -> tuple[Array, Array]:
    """How far east and north each point goes."""
    east, north = np.empty(len(bits)), np.empty(len(bits))
    for i in range(len(bits)):
        sin, cos = sin_cos(float(np.int32(bits[i])) * (360 / 2**32))
        east[i], north[i] = radius * sin, radius * cos
    return east, north


@kernel
def _gaussian(bits: Keys, sd: float) -> tuple[Array, Array]:
    east, north = np.empty(len(bits)), np.empty(len(bits))
    for i in range(len(bits)):
        x, y, counter = math.inf, math.inf, 0
        while max(abs(x), abs(y)) > 2:  # Box and Muller's pair
            length = math.sqrt(-2 * math.log(1 - uniform(bits[i], counter)))
            sin, cos = sin_cos(360 * uniform(bits[i], counter + 1))
            x, y, counter = length * sin, length * cos, counter + 2
        east[i], north[i] = sd * x, sd * y
    return east, north


@kernel
def on_map(lon: Array, lat: Array, east: Array, north: Array, reach: float) -> tuple[Array, Array]:
    """Points shifted by at most `reach` Mercator units, without projecting there and back."""
    new_lon, new_lat = np.empty(len(lon)), np.empty(len(lon))
    for i in range(len(lon)):
        new_lon[i] = _turned(lon[i], east[i] * (1 / MERCATOR_RADIUS))
    if reach > 2e-4 * MERCATOR_RADIUS:
        for i in range(len(lon)):
            (sin, cos), tanh = sin_cos(lat[i]), math.tanh(north[i] * (0.5 / MERCATOR_RADIUS))
            new_lat[i] = lat[i] + angle(tanh * cos, 1 + tanh * sin) * (360 / math.pi)
    else:  # the same by series, several points at once
        for i in range(len(lon)):
            (sin, cos), half = sin_cos(lat[i]), north[i] * (0.5 / MERCATOR_RADIUS)
            tanh = half - half * half * half * (1 / 3)
            tan = tanh * cos / (1 + tanh * sin)
            new_lat[i] = lat[i] + (tan - tan * tan * tan * (1 / 3)) * (360 / math.pi)
    return new_lon, new_lat


@kernel
def _on_ground(lon: Array, lat: Array, east: Array, north: Array) -> tuple[Array, Array]:
    """Points moved by metres along great circles, which may pass over a pole."""
    new_lon, new_lat = np.empty(len(lon)), np.empty(len(lon))
    for i in range(len(lon)):
        metres = math.sqrt(east[i] * east[i] + north[i] * north[i])
        along, up = sin_cos(metres * (180 / math.pi / EARTH_RADIUS))
        along /= max(metres, 1e-300)
        sin, cos = sin_cos(lat[i])
        # The new point as a unit vector, with the old one's meridian in the x-z plane.
        x, y = cos * up - sin * north[i] * along, east[i] * along
        z, across = sin * up + cos * north[i] * along, math.sqrt(x * x + y * y)
        rise = angle(z * cos - across * sin, across * cos + z * sin)
        new_lat[i] = lat[i] + rise * (180 / math.pi)
        new_lon[i] = _turned(lon[i], angle(y, x))
    return new_lon, new_lat


@kernel
def _turned(lon: float, radians: float) -> float:
    turned = lon + radians * (180 / math.pi)
    return short_turn(turned) if lon <= 180 else turned  # data that counts to 360 stays so
