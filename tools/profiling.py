"""How fast a dataset streams on this machine, and where the time goes."""

import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from trajfeed.shards.dataset import Dataset, open_dataset
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.reading.blocks import StoredBlocks
from trajfeed.shards.storage.address import Url
from trajfeed.shards.storage.counters import Counters
from trajfeed.stream.stream_loader import StreamLoader
from trajfeed.stream.trajectory_stream import TrajectoryStream

_SAMPLE_BLOCKS = 4


@dataclass(frozen=True)
class Timing:
    """`stages` gives seconds a trajectory, measured one stage at a time on a few blocks."""

    trajectories: int
    seconds: float
    first_batch_seconds: float
    counters: Counters
    stages: dict[str, float]


def time_stream(
    url: Url,
    collate: Callable[[TrajectoryBatch], Any],
    *,
    seconds: float,
    num_workers: int,
    opening: Mapping[str, Any],
    batching: Mapping[str, Any],
) -> Timing:
    """Stream on a cold cache for one epoch, or for `seconds` after the first batch."""
    with tempfile.TemporaryDirectory(prefix="trajfeed-") as cache:
        dataset = open_dataset(url, cache_dir=cache, **opening)
        stream = TrajectoryStream(dataset, collate=collate, rank=0, world_size=1, **batching)
        stages = _time_stages(stream, open_dataset(url, cache_size=0, **opening), collate, batching)
        loader = StreamLoader(stream, num_workers=num_workers, persistent_workers=False)
        start, first, rows = time.perf_counter(), 0.0, 0
        for batch in loader:
            rows += int(batch.valid.sum())
            elapsed = time.perf_counter() - start
            first = first or elapsed
            if elapsed - first > seconds:
                break
    return Timing(rows, elapsed, first, loader.counters, stages)


def _time_stages(
    stream: TrajectoryStream,
    dataset: Dataset,
    collate: Callable[[TrajectoryBatch], Any],
    batching: Mapping[str, Any],
) -> dict[str, float]:
    blocks, columns = cast(StoredBlocks, dataset.source), stream.pipeline.sources.columns
    sample = np.unique(np.linspace(0, len(blocks.table) - 1, _SAMPLE_BLOCKS).astype(int)).tolist()
    encoded, fetching = _timed(lambda: (blocks.fetch(block, Counters()) for block in sample))
    tables, decoding = _timed(
        lambda: (blocks.decode(n, data, columns) for n, data in zip(sample, encoded, strict=True))
    )
    held = Dataset.from_items(tables)
    plain = TrajectoryStream(held, collate=lambda b: b, rank=0, world_size=1, **batching)
    batches, gathering = _timed(lambda: StreamLoader(plain))
    _, collating = _timed(lambda: map(collate, batches))
    stages = {"fetch": fetching, "decode": decoding, "gather": gathering, "collate": collating}
    return {name: seconds / len(held) for name, seconds in stages.items()}


def _timed(work: Callable[[], Iterable[Any]]) -> tuple[list[Any], float]:
    """The second of two runs: the first pays for connections, footers and kernels."""
    list(work())
    start = time.perf_counter()
    return list(work()), time.perf_counter() - start
