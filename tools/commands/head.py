"""`trajfeed head`."""

from typing import Annotated

import typer

from trajfeed.shards import LocSeq, Trajectory, open_dataset
from trajfeed.tools import options
from trajfeed.tools.display import print_table, show_time


def head(
    url: options.Url,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many to show.")] = 10,
    split: options.Split = None,
    version: options.Version = None,
    storage: options.StorageOptions = None,
) -> None:
    """Show the first trajectories, in stored order."""
    storage_options = options.storage_options(storage)
    dataset = open_dataset(url, split, version=version, storage_options=storage_options)
    names, timed = dataset.trajectory_columns, "time" in dataset.point_columns
    times = {column.name for column in dataset.schema if column.type == "timestamp"}
    first = dataset.__getitems__(range(min(count, len(dataset))))
    rows = [_row(item, names, times) for item in first]
    print_table(["index", *names, "points", *["start", "end"] * timed, "first", "last"], rows)


def _row(item: Trajectory | LocSeq, names: tuple[str, ...], time_columns: set[str]) -> list[object]:
    values = [show_time(item[name]) if name in time_columns else item[name] for name in names]
    values = ["" if value is None else value for value in values]
    times = [] if item.time is None else [show_time(item.time[i]) for i in (0, -1)]
    ends = [item.seq[i] for i in (0, -1)]
    places = ends if isinstance(item, LocSeq) else [f"{x}, {y}" for x, y in map(list, ends)]
    return [item.index, *values, len(item), *times, *places]
