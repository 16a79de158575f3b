"""Which hexagon of which face of H3's icosahedron a point is in.

H3 projects a point from the Earth's centre onto the nearest face, and rounds it to a lattice of
hexagons there. The rest, from that hexagon to a cell's id, does not depend on the point.
"""

import itertools
import math

import numpy as np

from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.kernel import kernel
from trajfeed.shards.model.sphere import sin_cos, unit_vectors

UNSURE, NO_POINT = -3, -2
_OTHER_FACE = -4
_MARGIN = 1e-10  # radians. Within this of an edge, H3's rounding and ours might disagree.
_TURN = math.asin(math.sqrt(3 / 28))  # of the lattice, at odd resolutions
_HALF = 2.0**23  # no hexagon is this many from a face's centre


def faces_of(corners: Array, resolution: int) -> Array:
    """For each face, five vectors: its centre, and two pairs that give a point's coordinates.

    Those are in units of the face's own triangle, and of the lattice, on axes 120° apart.

    Args:
        corners: The longitudes and latitudes of the twelve pentagons, shaped [2, 12].
        resolution: H3's.
    """
    points, faces = unit_vectors(*corners), []
    for three in itertools.combinations(points, 3):
        if all(a @ b > 0.4 for a, b in itertools.combinations(three, 2)):
            centre = sum(three) / np.linalg.norm(sum(three))
            ahead = three[0] / (three[0] @ centre) - centre
            ahead = ahead / (ahead @ ahead)  # so that the corner is at 1
            left = np.cross(centre, ahead)
            turn, scale = _TURN * (resolution % 2), 2 * math.sqrt(7) ** resolution
            axes = [centre]
            for angle, size in ((0.0, 1.0), (turn, scale)):
                x = size * (ahead * math.cos(angle) + left * math.sin(angle))
                y = size * (left * math.cos(angle) - ahead * math.sin(angle)) / math.sqrt(3)
                axes += [x + y, 2 * y]
            faces.append(axes)
    return np.array(faces)


@kernel
def hexagons(lons: Array, lats: Array, faces: Array) -> Ints:
    """A number from 0 up for each point's face and hexagon; or `UNSURE`, or `NO_POINT`."""
    keys = np.empty(len(lons), np.int64)
    start, size = 0, 256
    while start < len(lons):  # neighbours mostly share a face, so try the first one's for a run
        x, y, z = _in_space(lons[start], lats[start])
        face, best = 0, -1.0
        for n in range(len(faces)):
            height = x * faces[n, 0, 0] + y * faces[n, 0, 1] + z * faces[n, 0, 2]
            if height > best:
                face, best = n, height
        stop = min(start + size, len(lons))
        strays = _on_face(lons, lats, start, stop, faces, face, keys)
        if strays and keys[start] == _OTHER_FACE:  # it is on the edge between two
            keys[start] = UNSURE
        first, start = start, start if strays else stop
        while start < stop and keys[start] != _OTHER_FACE:
            start += 1
        size = min(2 * size, 1024) if start == stop else max(2 * (start - first) & ~7, 8)
    return keys


@kernel
def _in_space(lon: float, lat: float) -> tuple[float, float, float]:
    (sin_lon, cos_lon), (sin_lat, cos_lat) = sin_cos(lon), sin_cos(lat)
    return cos_lat * cos_lon, cos_lat * sin_lon, sin_lat


@kernel
def _on_face(
    lons: Array, lats: Array, start: int, stop: int, faces: Array, face: int, keys: Ints
) -> int:
    """Fill in `keys[start:stop]`, and count the points that are not well inside `face`."""
    f = faces[face]
    c, p, q = (f[0, 0], f[0, 1], f[0, 2]), (f[1, 0], f[1, 1], f[1, 2]), (f[2, 0], f[2, 1], f[2, 2])
    u, v = (f[3, 0], f[3, 1], f[3, 2]), (f[4, 0], f[4, 1], f[4, 2])
    limit = 1 - 4 * _MARGIN * math.sqrt(u[0] ** 2 + u[1] ** 2 + u[2] ** 2)
    strays = 0
    for i in range(np.uint64(start), np.uint64(stop)):  # no branch: several points at once
        x, y, z = _in_space(lons[i], lats[i])
        height = x * c[0] + y * c[1] + z * c[2]
        s, t = x * p[0] + y * p[1] + z * p[2], x * q[0] + y * q[1] + z * q[2]
        # The corners are at (1, 0), (0, 1) and (−1, −1).
        inside = max(s + t, max(t - 2 * s, s - 2 * t)) < height - 8 * _MARGIN
        a, b = (
            (x * u[0] + y * u[1] + z * u[2]) * (1 / height),
            (x * v[0] + y * v[1] + z * v[2]) * (1 / height),
        )
        # Each of these is the way, in half steps, toward one pair of a hexagon's neighbours.
        one, two, three = np.floor(2 * a - b), np.floor(2 * b - a), np.floor(a + b)
        column, row = (
            np.floor((one + three + 2.5) * (1 / 3)),
            np.floor((two + three + 2.5) * (1 / 3)),
        )
        a, b = a - column, b - row
        sure = max(abs(2 * a - b), max(abs(2 * b - a), abs(a + b))) < limit
        # H3 takes an arc cosine, which loses digits at the very centre of a face.
        sure &= (height < 1 - 1e-9) & (abs(lons[i]) <= 360)
        key = (2 * _HALF * face + column + _HALF) * (2 * _HALF) + row + _HALF if sure else UNSURE
        known = (abs(lons[i]) < math.inf) & (abs(lats[i]) <= 90)
        keys[i] = np.int64((key if inside else _OTHER_FACE) if known else NO_POINT)
        strays += known & (not inside)
    return strays
