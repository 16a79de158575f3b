"""Zephon: small uncompressed Parquet shards of raw bytes, through its fetch and batch operators.

It shuffles the shards, and the trips inside each. One fetch takes a whole shard, so that none is
decoded twice. The inline runner is faster than the default threads. Each of a DataLoader's workers
runs a lane of its own. Zephon sends no metrics unless it is asked to.
"""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from torch.utils.data import DataLoader, IterableDataset
from zephon import Pipeline
from zephon.io import Dataset
from zephon.types import SampleBatch
from zephon.work import StaticMixtureWorkSource

from benchmarks.peers.contract import BATCH_SIZE, Feed, Task, t2vec_contents
from benchmarks.peers.vectorised import T2Vec, tensors

SHARD = 2_048


class Batches(IterableDataset[SampleBatch]):
    """A worker's batches. A pipeline lasts for one epoch."""

    def __init__(self, task: Task) -> None:
        self.trips = Dataset.from_path("trips", task.folder)
        self.lanes, self.epoch = max(1, task.workers), 0

    def __iter__(self) -> Iterator[SampleBatch]:
        self.epoch += 1
        order = StaticMixtureWorkSource(
            [self.trips],
            {"trips": 1.0},
            chunk_size=SHARD,
            seed=self.epoch,
            shuffle_within_shard=True,
            exhausted_policy="redistribute",  # each trip once, the last short chunk included
        )
        pipeline = Pipeline(order).fetch(1, SHARD).batch(BATCH_SIZE, drop_last=False)
        yield from pipeline.options(
            runner="inline", canonical_replicas=self.lanes, auto_validation="off"
        )


def store(task: Task) -> None:
    Path(task.folder).mkdir()
    trips = [points.tobytes() for points in task.rows("points")]
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    for first in range(0, len(trips), SHARD):
        shard = pa.table({"points": trips[first : first + SHARD]})
        pq.write_table(shard, f"{task.folder}/{first:09d}.parquet", **plain)


def feed(task: Task) -> Feed:
    box, cells = task.arrays("box", "cells")
    t2vec = T2Vec(box, cells, task.composed)
    loader = DataLoader(
        Batches(task),
        batch_size=None,
        collate_fn=lambda batch: t2vec.from_bytes([row.payload["points"] for row in batch.records]),
        num_workers=task.workers,
        persistent_workers=task.workers > 0,
    )
    return Feed(lambda _: tensors(loader), t2vec_contents(cells))
