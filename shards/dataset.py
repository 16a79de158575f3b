"""`Dataset`: one split of one version, read in order, at random, or by a stream."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np
import pyarrow as pa

from trajfeed.shards.catalog.versions import read_manifest
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.convert import join_batches
from trajfeed.shards.model.schema import ColumnSpec
from trajfeed.shards.model.trajectory import LocSeq, Trajectory
from trajfeed.shards.reading.blocks import HeldBlocks, StoredBlocks
from trajfeed.shards.reading.opening import choose_columns as choose_columns
from trajfeed.shards.reading.opening import choose_split, open_split, read_batches, read_tables
from trajfeed.shards.reading.samples import Source
from trajfeed.shards.storage.address import Url
from trajfeed.shards.storage.cache import DEFAULT_SIZE, Cache
from trajfeed.shards.storage.counters import Counters
from trajfeed.shards.storage.location import Location
from trajfeed.shards.storage.retry import Retry
from trajfeed.shards.writing.hold import hold


class Dataset:
    """Trajectories in stored order: row i has index i. `open_dataset` and `from_items` make one.

    It never changes, whatever is published later. `url`, `split` and `version` say what was
    opened, and `splits` what else that version has. `bounds` gives the least and greatest value
    of each coordinate and of `time`.
    """

    url: str | None
    split: str | None
    version: int | None
    splits: tuple[str, ...]
    bounds: Mapping[str, tuple[float, float]]
    _blocks: Source
    _columns: tuple[ColumnSpec, ...]

    def __init__(self) -> None:
        raise TypeError("Make a Dataset with open_dataset(url) or Dataset.from_items(items).")

    @classmethod
    def from_items(cls, items: Any) -> "Dataset":
        """A dataset in memory, in the order given, of anything that `write` takes."""
        blocks, columns, bounds = hold(items)
        origin = {"url": None, "split": None, "version": None, "splits": ()}
        return _make(**origin, bounds=bounds, _blocks=blocks, _columns=columns)

    def load(self) -> "Dataset":
        """This dataset in memory, for quick random access. It streams as the stored one does."""
        if isinstance(self._blocks, HeldBlocks):
            return self
        blocks = HeldBlocks(join_batches(list(self.batches())), self._blocks.table)
        return _make(**{**vars(self), "_blocks": blocks})

    @property
    def source(self) -> Source:
        """The blocks of samples that a stream plans over and reads."""
        return self._blocks

    @property
    def schema(self) -> tuple[ColumnSpec, ...]:
        """Each column's name, kind and type."""
        return self._columns

    def __len__(self) -> int:
        return int(self._blocks.table.first[-1])

    @property
    def num_points(self) -> int:
        return int(self._blocks.table.points.sum())

    @property
    def point_columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in self._columns if column.kind == "point")

    @property
    def trajectory_columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in self._columns if column.kind == "trajectory")

    @property
    def files(self) -> list[str]:
        """The path or URL of each shard, in order; none for a dataset in memory."""
        if not isinstance(blocks := self._blocks, StoredBlocks):
            return []
        return [blocks.home(shard).describe(shard.path) for shard in blocks.shards]

    def batches(self, *, columns: Iterable[str] | None = None) -> Iterator[TrajectoryBatch]:
        """All rows in stored order, a block at a time; with `columns`, only those."""
        return read_batches(self._blocks, choose_columns(self._columns, columns))

    def tables(self, *, columns: Iterable[str] | None = None) -> Iterator[pa.Table]:
        """The same as Arrow tables with a trajectory a row, in stored types and with nulls."""
        return read_tables(self._blocks, choose_columns(self._columns, columns))

    def __iter__(self) -> Iterator[Trajectory | LocSeq]:
        for batch in self.batches():
            yield from batch

    def __getitem__(self, index: int) -> Trajectory | LocSeq:
        """One row. Unless the dataset is in memory, this decodes the row's whole block."""
        if not isinstance(index, SupportsIndex) or np.ndim(index):
            raise TypeError("A dataset takes one row number. For several, use __getitems__(rows).")
        return next(iter(self.__getitems__([operator.index(index)])))

    def __getitems__(self, indices: Sequence[int]) -> TrajectoryBatch:
        """The given rows as one batch. torch's DataLoader calls this, and hands it to a collate."""
        rows = np.asarray(indices) if len(indices) else np.zeros(0, np.int64)
        if rows.dtype.kind not in "iu":
            raise TypeError(f"Rows are chosen by whole numbers, not by {rows.dtype}.")
        if len(outside := rows[(rows < -len(self)) | (rows >= len(self))]):
            raise IndexError(f"There is no row {outside[0]} in a dataset of {len(self)}.")
        rows = rows.astype(np.int64) % len(self)
        if isinstance(self._blocks, HeldBlocks):
            return self._blocks.rows.take(rows)
        first = self._blocks.table.first
        homes = np.searchsorted(first, rows, "right") - 1

        def read(block: int) -> TrajectoryBatch:
            whole = self._blocks.read(block, self._columns, Counters())
            return whole.take(rows[homes == block] - first[block])

        found = join_batches([read(block) for block in np.unique(homes).tolist() or [0]])
        return found.take(np.argsort(np.argsort(homes, kind="stable")))

    def __repr__(self) -> str:
        origin = f"{self.url!r}, split={self.split!r}, version={self.version}, " if self.url else ""
        return f"Dataset({origin}{len(self):,} trajectories, {self.num_points:,} points)"


def open_dataset(
    url: Url,
    split: str | None = None,
    *,
    version: int | None = None,
    columns: Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: Url | None = None,
    cache_size: int | str = DEFAULT_SIZE,
    retry: Retry | None = None,
) -> Dataset:
    """Open one split of the dataset at `url`, reading only its manifest and block table.

    No `split` means "train", or the only one; no `version` means the latest. With `columns`, only
    those are decoded. Remote blocks, and local ones that several workers want, go through a cache
    of at most `cache_size` below `cache_dir` (by default the temporary folder); 0 turns it off.
    """
    location = Location(url, storage_options, retry)
    manifest = read_manifest(location, version)
    split = choose_split(manifest, split, location)
    return _make(
        url=location.name,
        split=split,
        version=manifest.version,
        splits=tuple(manifest.splits),
        bounds=manifest.splits[split].bounds,
        _columns=choose_columns(manifest.columns, columns),
        _blocks=open_split(location, manifest, split, Cache(cache_dir, cache_size)),
    )


def _make(**fields: Any) -> Dataset:
    dataset = object.__new__(Dataset)
    vars(dataset).update(fields)
    return dataset
