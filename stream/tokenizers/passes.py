"""One pass over whatever a tokenizer or a scaler is fitted on."""

import os
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.convert import in_batches
from trajfeed.shards.progress import Progress, silent

_ROWS_AT_ONCE = 4096


def datasets_in(data: Any) -> list[Any]:
    """`data` as a list, if it is one dataset or several; else an empty list."""
    parts = data if isinstance(data, list | tuple) else [data]
    return list(parts) if all(hasattr(part, "batches") for part in parts) else []


def one_pass(
    data: Any, columns: Collection[str] | None, progress: Progress = silent
) -> Iterator[TrajectoryBatch]:
    """Datasets, or any trajectories, as batches. Of a dataset, only `columns` are decoded."""
    if isinstance(data, str | os.PathLike):
        raise UsageError("Expected a dataset or trajectories, not a URL. Pass open_dataset(url).")
    datasets = datasets_in(data)
    total = sum(dataset.num_points for dataset in datasets) if datasets else None
    done = 0
    for part in datasets or [data]:
        for batch in _batches(part, columns):
            yield batch
            done += batch.num_points
            progress("Counting", done, total)


def _batches(data: Any, columns: Collection[str] | None) -> Iterator[TrajectoryBatch]:
    if hasattr(data, "batches"):
        points = [name for name in data.point_columns if name in (columns or ())]
        rows = [name for name in data.trajectory_columns if name in (columns or ())]
        # With none of them stored, read all: the error then lists the columns that there are.
        chosen = [*(points or list(data.point_columns)[:1]), *rows] if points or rows else None
        yield from data.batches(columns=chosen)
    elif hasattr(data, "__getitems__") and not isinstance(data, Iterable):  # torch's Subset
        for start in range(0, len(data), _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, len(data))
            yield from in_batches(data.__getitems__(list(range(start, stop))))
    elif hasattr(data, "datasets"):  # torch's ConcatDataset
        for part in data.datasets:
            yield from _batches(part, columns)
    else:
        yield from in_batches(data)
