"""LanceDB: a table of raw bytes, read as Arrow through a new permutation each epoch.

No trip becomes a Python object. Bytes read faster than lists, and one large read that is cut into
batches is faster than a read for each. Neither turning compression off nor mini-blocks help. The
shuffle moves runs of 256 trips, as LitData's does; the variant `rows` shuffles every row instead.
"""

from collections.abc import Iterator

import lancedb
import numpy as np
import pyarrow as pa
from lancedb.permutation import Permutation, permutation_builder
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from benchmarks.peers.contract import BATCH_SIZE, Feed, Task, t2vec_contents
from benchmarks.peers.vectorised import Batch, T2Vec, tensors

READ = 32 * BATCH_SIZE


class Batches(IterableDataset[Batch]):
    """A worker's part of the epoch."""

    def __init__(self, task: Task, t2vec: T2Vec) -> None:
        self.task, self.t2vec, self.epoch = task, t2vec, 0
        self.table: lancedb.table.Table | None = None

    def __iter__(self) -> Iterator[Batch]:
        self.epoch += 1
        if self.table is None:  # opened late, in the worker
            self.table = lancedb.connect(self.task.folder).open_table("trips")
        clump = None if self.task.variant == "rows" else BATCH_SIZE
        order = permutation_builder(self.table).shuffle(seed=self.epoch, clump_size=clump)
        trips = Permutation.from_tables(self.table, order.execute()).with_format("arrow")
        if worker := get_worker_info():
            first, end = (len(trips) * n // worker.num_workers for n in (worker.id, worker.id + 1))
            trips = trips.with_skip(first).with_take(end - first)
        for read in trips.iter(READ):
            column = read["points"]
            _, offsets, data = column.buffers()
            offsets = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset) // 16
            points = np.frombuffer(data, np.float64, 2 * offsets[-1]).reshape(-1, 2)
            for start in range(0, len(column), BATCH_SIZE):
                edges = offsets[start : start + BATCH_SIZE + 1]
                yield self.t2vec(points[edges[0] : edges[-1]], np.diff(edges))


def store(task: Task) -> None:
    trips = pa.array([points.tobytes() for points in task.rows("points")], pa.binary())
    lancedb.connect(task.folder).create_table("trips", pa.table({"points": trips}))


def unchanged(batch: Batch) -> Batch:
    return batch


def feed(task: Task) -> Feed:
    box, cells = task.arrays("box", "cells")
    loader = DataLoader(
        Batches(task, T2Vec(box, cells, task.composed)),
        batch_size=None,
        collate_fn=unchanged,
        num_workers=task.workers,
        persistent_workers=task.workers > 0,
        multiprocessing_context="spawn" if task.workers else None,  # its threads rule out a fork
    )
    return Feed(lambda _: tensors(loader), t2vec_contents(cells))
