"""From a manifest to the source of one split's blocks, and reading a source from end to end."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from trajfeed.shards.catalog.manifest import Manifest
from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.schema import ColumnSpec
from trajfeed.shards.model.trajectory import missing_column, position_columns
from trajfeed.shards.reading.blocks import StoredBlocks
from trajfeed.shards.reading.samples import Source
from trajfeed.shards.storage.background import read_ahead
from trajfeed.shards.storage.cache import Cache
from trajfeed.shards.storage.counters import Counters
from trajfeed.shards.storage.location import Location


def open_split(
    location: Location, manifest: Manifest, split: str, cache: Cache | None = None
) -> Source:
    """The samples of `split`, which have the manifest's columns. No shard is read yet."""
    return StoredBlocks(location, manifest, split, cache or Cache())


def read_batches(source: Source, columns: Sequence[ColumnSpec]) -> Iterator[TrajectoryBatch]:
    """All samples in order, a block at a time."""
    blocks = range(len(source.table))
    return read_ahead(lambda n: source.read(n, columns, Counters()), blocks, source.width)


def read_tables(source: Source, columns: Sequence[ColumnSpec]) -> Iterator[pa.Table]:
    """The same as tables with a sample a row, in stored types and with nulls."""
    blocks = range(len(source.table))
    return read_ahead(lambda n: source.read_table(n, columns), blocks, source.width)


def choose_split(manifest: Manifest, split: str | None, location: Location) -> str:
    """`split` if the manifest has it. None means "train", or the only one."""
    names = ", ".join(manifest.splits)
    if not isinstance(split, str | None):
        raise UsageError(
            f"split is the name of one split ({names}), not {split!r}. To train on several, open "
            "each and put them in a Mix."
        )
    if split is None and len(manifest.splits) == 1:
        return next(iter(manifest.splits))
    if (name := "train" if split is None else split) not in manifest.splits:
        raise UsageError(f"{location.name} has no split {name!r}. Choose one of: {names}.")
    return name


def choose_columns(
    columns: Sequence[ColumnSpec], names: Iterable[str] | None
) -> tuple[ColumnSpec, ...]:
    """The `columns` with these `names`. Lengths need a point column, so one is always kept."""
    if names is None:
        return tuple(columns)
    present = [column.name for column in columns]
    wanted = {names} if isinstance(names, str) else set(names)
    if unknown := wanted - set(present):
        raise missing_column(min(unknown, key=str), present)
    points = [column.name for column in columns if column.kind == "point"]
    if wanted.isdisjoint(points):
        wanted.update(position_columns(points) or points[:1])
    return tuple(column for column in columns if column.name in wanted)
