"""Rectangular cells over a box."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.kernel import kernel
from trajfeed.stream.tokenizers.positions import (
    MERCATOR_RADIUS,
    UNITS_PER_DEGREE,
    latitude,
    mercator_y,
)

_DEGREES_PER_PIECE, _MOST_PIECES = 0.003, 16_384


class Grid:
    """Cells of `cell_size` over the half-open `bbox`, numbered in rows from its south-west corner.

    The box is (min_lon, min_lat, max_lon, max_lat) and the size is in Web Mercator units; on a
    `planar` grid both are in the data's own unit. A box may cross the 180th meridian, written
    either as 170 to −170 or as 170 to 190.
    """

    def __init__(self, bbox: Any, cell_size: Any = 100, *, planar: bool = False) -> None:
        self.planar = bool(planar)
        self.cell_size = checked_cell_size(cell_size)
        west, south, east, north = self.bbox = _checked_box(bbox, self.planar)
        east += 360 * (east < west)
        scale = 1.0 if planar else UNITS_PER_DEGREE
        bottom, top = (south, north) if planar else map(float, mercator_y([south, north]))
        self._corner = west * scale, bottom
        width = (east * scale - west * scale) / self.cell_size[0]
        height = (top - bottom) / self.cell_size[1]
        if not (width + 1) * (height + 1) < 2**62:
            raise UsageError(
                f"cell_size {cell_size!r} cuts the box into {width * height:.3g} cells, which is "
                "too many to number. Use larger cells."
            )
        self.columns, self.rows = max(1, math.ceil(width)), max(1, math.ceil(height))
        self._box = np.array([west, south, east, north, scale, *self._corner, *self.cell_size])

    def __len__(self) -> int:
        return self.columns * self.rows

    def __repr__(self) -> str:
        return f"Grid({self.columns} columns, {self.rows} rows, bbox={self.bbox})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pieces"}

    @property
    def ground_size(self) -> tuple[float, float]:
        """A cell's width and height in metres, in the middle of the box."""
        middle = math.radians((self.bbox[1] + self.bbox[3]) / 2)
        shrink = 1.0 if self.planar else math.cos(middle)
        return self.cell_size[0] * shrink, self.cell_size[1] * shrink

    def locate(self, lon: Any, lat: Any) -> Ints:
        """The cell id of each point, or −1 outside the box."""
        x, y = np.broadcast_arrays(np.asarray(lon, np.float64), np.asarray(lat, np.float64))
        return self._locate(x.flatten(), y.flatten()).reshape(x.shape)

    def centres(self, cells: Any) -> Array:
        """The centre of each cell, shaped (…, 2): degrees, or the unit of a planar grid."""
        rows, columns = np.divmod(cells, self.columns)
        x = self._corner[0] + (columns + 0.5) * self.cell_size[0]
        y = self._corner[1] + (rows + 0.5) * self.cell_size[1]
        if not self.planar:
            x, y = x / UNITS_PER_DEGREE, latitude(y)
            x = np.where(x > 180, x - 360, x)
        return np.stack([x, y], axis=-1)

    def _locate(self, x: Array, y: Array) -> Ints:
        return _cells(x, y, self._box, self._pieces, self.columns, self.rows)

    @cached_property
    def _pieces(self) -> Array:
        """The map from latitude to row as straight pieces: each one's start, rise and error bound.

        Projecting a point costs more than all else in tokenizing it. The pieces settle the row of
        nearly every point; only one that lies within the bound of an edge is projected.
        """
        if self.planar:
            return np.empty((0, 3))
        _, south, _, north = self.bbox
        count = min(math.ceil((north - south) / _DEGREES_PER_PIECE), _MOST_PIECES)
        knots = south + (north - south) / count * np.arange(count + 2)
        rows = (mercator_y(knots) - self._corner[1]) / self.cell_size[1]
        steepest = np.radians(np.minimum(np.maximum(abs(knots[:-1]), abs(knots[1:])), 90))
        bend = np.tan(steepest) / np.cos(steepest) * math.radians((north - south) / count) ** 2 / 8
        error = (bend + 1e-13 / np.cos(steepest)) * MERCATOR_RADIUS / self.cell_size[1]
        return np.column_stack([rows[:-1], np.diff(rows), error])


def checked_cell_size(cell_size: Any) -> tuple[float, float]:
    size = _numbers(cell_size)
    if size.shape not in ((), (2,)) or not (size > 0).all():
        raise UsageError(f"cell_size must be a positive number or a pair, not {cell_size!r}.")
    width, height = np.broadcast_to(size, 2).tolist()
    return width, height


def _checked_box(bbox: Any, planar: bool) -> tuple[float, float, float, float]:
    order = "(min_x, min_y, max_x, max_y)" if planar else "(min_lon, min_lat, max_lon, max_lat)"
    box = _numbers(bbox)
    if box.shape != (4,):
        raise UsageError(f"bbox must be four finite numbers, {order}, not {bbox!r}.")
    west, south, east, north = box.tolist()
    # A reversed box is far more often a slip than one that goes most of the way round the world.
    crosses = not planar and 0 < east + 360 - west < 180
    if not (south < north and (west < east or crosses)):
        raise UsageError(f"bbox {bbox!r} is empty. Give it as {order}.")
    if not planar and (max(-south, north) > 90 + 1e-6 or west < -180 or east > 540):
        raise UsageError(f"bbox {bbox!r} is not on the globe. Give it in degrees, as {order}.")
    return west, south, east, north


def _numbers(value: Any) -> Array:
    """`value` as finite floats, or an empty array if it is anything else."""
    try:
        array = np.asarray(value)
    except ValueError:
        return np.empty(0)
    usable = array.dtype.kind in "iuf" and np.isfinite(array).all()
    return array.astype(float) if usable else np.empty(0)


@kernel
def _cells(xs: Array, ys: Array, box: Array, pieces: Array, columns: int, rows: int) -> Ints:
    west, south, east, north, scale = box[0], box[1], box[2], box[3], box[4]
    left, bottom, width, height = box[5], box[6], box[7], box[8]
    planar = len(pieces) == 0
    per_degree = (len(pieces) - 1) / (north - south)
    cells = np.empty(len(xs), np.int64)
    for i in range(len(xs)):
        x, y = xs[i], ys[i]
        if not planar and not west <= x < east:
            x += 360 if x < west else -360
        if not (west <= x < east and south <= y < north):
            cells[i] = -1
            continue
        if planar:
            row = int((y - bottom) / height)
        else:
            along = (y - south) * per_degree
            piece = np.uint32(int(along))
            near = pieces[piece, 0] + pieces[piece, 1] * (along - piece)
            row = int(near)
            if abs(near - row - 0.5) > 0.5 - pieces[piece, 2]:
                exact = MERCATOR_RADIUS * math.asinh(math.tan(math.radians(min(y, 90.0))))
                row = max(int((exact - bottom) / height), 0)
        column = int((x * scale - left) / width)
        cells[i] = min(row, rows - 1) * columns + min(column, columns - 1)
    return cells
