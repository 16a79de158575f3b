"""The read limit: trajfeed's stream over Parquet shards, with a collate that does nothing."""

import numpy as np

from benchmarks.peers.contract import BATCH_SIZE, Contents, Feed, Task, with_specials
from benchmarks.peers.trajfeed_t2vec import store
from benchmarks.peers.vectorised import T2Vec
from trajfeed.shards import TrajectoryBatch, open_dataset
from trajfeed.stream import TrajectoryStream

__all__ = ["feed", "store"]


def feed(task: Task) -> Feed:
    trips = open_dataset(task.folder, columns=["lon", "lat"])
    stream = TrajectoryStream(trips, batch_size=BATCH_SIZE, collate=lambda batch: batch)
    box, cells = task.arrays("box", "cells")
    t2vec, meanings = T2Vec(box, cells), with_specials(cells)

    def epoch(number: int) -> TrajectoryStream:
        stream.set_epoch(number)
        return stream

    def contents(batch: TrajectoryBatch) -> Contents:
        points = np.stack([batch["lon"], batch["lat"]], axis=1)
        return Contents(meanings[t2vec(points, batch.lengths).target], src_tokens=0, src_area=0)

    return Feed(epoch, contents)
