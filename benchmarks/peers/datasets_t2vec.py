"""Hugging Face datasets: memory-mapped Arrow, as an iterable dataset that yields Arrow tables.

No trip becomes a Python object. A small shuffle buffer fed from one shard at a time mixes less than
a full shuffle, and is a little faster than that (a map-style dataset with a batch sampler) or than
interleaved shards. Streaming from Parquet is slower, and then sleeps 5 s at the end of each epoch.
"""

from collections.abc import Iterator

import datasets
import pyarrow as pa
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from benchmarks.peers.contract import BATCH_SIZE, Feed, Task, t2vec_contents
from benchmarks.peers.vectorised import T2Vec, tensors


class Tables(IterableDataset[pa.Table]):
    """A worker's batches. A DataLoader would take the dataset itself a row at a time."""

    def __init__(self, folder: str) -> None:
        self.trips = datasets.load_from_disk(folder).to_iterable_dataset(num_shards=8)
        self.epoch = 0

    def __iter__(self) -> Iterator[pa.Table]:
        self.epoch += 1
        trips = self.trips.with_format("arrow")
        if worker := get_worker_info():
            trips = trips.shard(worker.num_workers, worker.id)
        trips = trips.shuffle(seed=self.epoch, buffer_size=2_048, max_buffer_input_shards=1)
        yield from trips.iter(BATCH_SIZE)


def store(task: Task) -> None:
    points, offsets = task.arrays("points", "offsets")
    lists = pa.ListArray.from_arrays((2 * offsets[: task.count + 1]).astype("i4"), points.ravel())
    datasets.Dataset(pa.table({"points": lists})).save_to_disk(task.folder)


def feed(task: Task) -> Feed:
    box, cells = task.arrays("box", "cells")
    t2vec = T2Vec(box, cells, task.composed)
    loader = DataLoader(
        Tables(task.folder),
        batch_size=None,
        collate_fn=lambda table: t2vec.from_lists(table["points"].combine_chunks()),
        num_workers=task.workers,
        persistent_workers=task.workers > 0,
    )
    return Feed(lambda _: tensors(loader), t2vec_contents(cells))
