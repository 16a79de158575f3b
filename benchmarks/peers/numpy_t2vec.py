"""The NumPy baseline: the peers' function alone, on data in memory and in order."""

from collections.abc import Iterator

import numpy as np

from benchmarks.peers.contract import BATCH_SIZE, Feed, Task, t2vec_contents
from benchmarks.peers.vectorised import Batch, T2Vec, tensors


def store(task: Task) -> None:
    """The source is already the format that this reads."""


def feed(task: Task) -> Feed:
    points, offsets, box, cells = task.arrays("points", "offsets", "box", "cells")
    t2vec = T2Vec(box, cells, task.composed)

    def batches() -> Iterator[Batch]:
        for first in range(0, task.count, BATCH_SIZE):
            edges = offsets[first : min(first + BATCH_SIZE, task.count) + 1]
            yield t2vec(points[edges[0] : edges[-1]], np.diff(edges))

    return Feed(lambda _: tensors(batches()), t2vec_contents(cells))
