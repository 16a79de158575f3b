"""One pass over a dataset, keeping only what a picture of it needs."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.columns import Array
from trajfeed.shards.model.convert import join_batches
from trajfeed.shards.model.keys import key_of, permutation
from trajfeed.shards.model.schema import ColumnSpec
from trajfeed.shards.model.trajectory import position_columns
from trajfeed.shards.progress import Progress
from trajfeed.shards.reading.opening import choose_columns, read_batches
from trajfeed.shards.reading.samples import Source

_EXAMPLES, _BLOCKS_TO_FRAME = 4, 8


@dataclass
class Overview:
    """`position` names the columns shown. `density` is indexed [y, x] and spans `extent`."""

    source: Source
    position: tuple[str, ...]
    examples: TrajectoryBatch
    lengths: Counter[int] = field(default_factory=Counter)
    visits: Counter[str] = field(default_factory=Counter)
    density: Array = field(default_factory=lambda: np.zeros((0, 0)))
    extent: tuple[float, float, float, float] = (0, 1, 0, 1)
    points: int = 0


def survey(
    source: Source, columns: Sequence[ColumnSpec], max_points: int, seed: int, progress: Progress
) -> Overview:
    """Reads blocks in stored order, which is shuffled by default, until `max_points` are seen."""
    if not len(source.table):
        raise UsageError("This view has no trajectories, so there is nothing to draw.")
    position = position_columns([column.name for column in columns])
    total = min(int(source.table.points.sum()), max_points)
    batches = _up_to(read_batches(source, choose_columns(columns, position)), max_points)
    first = join_batches(list(itertools.islice(batches, _BLOCKS_TO_FRAME)))
    overview = Overview(source, position, _typical(first, seed))
    if len(position) == 2:
        overview.extent = _frame(first[position[0]], first[position[1]], position[0] == "lon")
        pixels = int(np.clip(np.sqrt(total), 80, 450))
        overview.density = np.zeros((pixels, pixels))
    for batch in itertools.chain([first], batches):
        overview.lengths.update(batch.lengths.tolist())
        if len(position) == 2:
            _add_points(overview, batch[position[0]], batch[position[1]])
        elif position:
            overview.visits.update(batch["loc"].tolist())
        overview.points += batch.num_points
        progress("Reading", overview.points, total)
    return overview


def _up_to(batches: Iterator[TrajectoryBatch], points: int) -> Iterator[TrajectoryBatch]:
    for batch in batches:
        yield batch
        if (points := points - batch.num_points) <= 0:
            return


def _typical(batch: TrajectoryBatch, seed: int) -> TrajectoryBatch:
    """A few rows at random, of 15 to 25 points if there are any: those show perturbation best."""
    rows = permutation(key_of(seed), len(batch))
    lengths = batch.lengths[rows]
    unsuited = np.maximum(np.maximum(15 / lengths, lengths / 25), 1)
    return batch.take(rows[np.argsort(unsuited, kind="stable")[:_EXAMPLES]]).with_keys(seed)


def _frame(x: Array, y: Array, degrees: bool) -> tuple[float, float, float, float]:
    """A box that looks square and holds nearly all points: a stray one must not shrink the map."""
    known = np.isfinite(x) & np.isfinite(y)
    if not known.any():
        return 0, 1, 0, 1
    shares = (0.002, 0.998)
    xs, ys = np.quantile(x[known], shares), np.quantile(y[known], shares)
    if degrees:  # data about the 180th meridian is narrower when counted from 0 to 360
        xs = min(xs, np.quantile(x[known] % 360, shares), key=lambda pair: round(np.ptp(pair), 6))
    squeeze = max(np.cos(np.radians(ys.mean())), 0.1) if degrees else 1.0
    half = 0.55 * max(np.ptp(xs) * squeeze, np.ptp(ys)) or (0.01 if degrees else 1.0)
    if not degrees:
        return xs.mean() - half, xs.mean() + half, ys.mean() - half, ys.mean() + half
    wide = min(half / squeeze, 180)
    return xs.mean() - wide, xs.mean() + wide, max(ys.mean() - half, -90), min(ys.mean() + half, 90)


def _add_points(overview: Overview, x: Array, y: Array) -> None:
    left, right, bottom, top = overview.extent
    size = len(overview.density)
    across = (x - left) % 360 if overview.position[0] == "lon" else x - left
    across, up = across / (right - left), (y - bottom) / (top - bottom)
    shown = (across >= 0) & (across <= 1) & (up >= 0) & (up <= 1)
    row, column = (np.minimum(share[shown] * size, size - 1).astype(int) for share in (up, across))
    overview.density += np.bincount(row * size + column, minlength=size * size).reshape(size, size)
