"""`write`: trajectories that a program already has, to a dataset."""

import warnings
from collections.abc import Mapping
from typing import Any

from trajfeed.shards.progress import Progress, silent
from trajfeed.shards.storage.address import Url
from trajfeed.shards.writing.draft import Draft
from trajfeed.shards.writing.intake import tables_of
from trajfeed.shards.writing.settings import WriteSettings
from trajfeed.shards.writing.split_writer import SplitWriter

_LIKE_UNIX_TIME = 5 * 10**8, 4 * 10**12  # from 1985 in seconds to 2096 in milliseconds


def write(
    items: Any,
    url: Url,
    *,
    format: str = "parquet",
    split: str = "train",
    shuffle: bool = True,
    seed: int = 0,
    append: bool = False,
    overwrite: bool = False,
    block_points: int = WriteSettings.block_points,
    shard_points: int = WriteSettings.shard_points,
    memory_limit: int | str = WriteSettings.memory_limit,
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress = silent,
) -> int:
    """Store `items`, with all their columns, as one split of the dataset at `url`.

    `items` is a `Dataset`, or any iterable of `Trajectory`, `LocSeq` and `TrajectoryBatch`, or
    one or many Arrow tables with a trajectory a row, whose list columns are the point columns.
    They are read once, in bounded memory: past `memory_limit` the shuffle spills to the temporary
    folder. An existing dataset needs `append` (which also adds a split) or `overwrite`. Nothing is
    visible until all is written. Returns the number of the version that was published.
    """
    settings = WriteSettings(
        format, shuffle, seed, append, overwrite, block_points, shard_points, memory_limit
    )
    with Draft(url, settings, storage_options) as draft:
        writer = SplitWriter(draft.target, split, progress)
        count = 0
        for table, time_unit in tables_of(items):
            writer.add(table, time_unit)
            progress("Reading trajectories", count := count + len(table), None)
        written = writer.finish()
        first, last = written.bounds.get("time", (0, 0))
        if _LIKE_UNIX_TIME[0] <= first and last < _LIKE_UNIX_TIME[1]:
            warnings.warn(
                f"Times run from {first} to {last}. Plain numbers count microseconds, so these all "
                "fall in early 1970. If they are Unix seconds, multiply them by 1,000,000.",
                stacklevel=2,
            )
        return draft.publish([written]).version
