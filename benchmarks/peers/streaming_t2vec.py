"""MosaicML Streaming: uncompressed MDS shards of raw bytes, read by its map-style `LocalDataset`.

That is over twice as fast as `StreamingDataset` on the same folder, even with `predownload` raised.
"""

import importlib
import sys
from types import ModuleType

from torch.utils.data import DataLoader

from benchmarks.peers.contract import BATCH_SIZE, Feed, Task, t2vec_contents
from benchmarks.peers.vectorised import T2Vec, tensors

# Its image datasets need torchvision, which is not installed. The job uses none of them.
sys.modules["streaming.vision"] = ModuleType("streaming.vision")
streaming = importlib.import_module("streaming")


def store(task: Task) -> None:
    with streaming.MDSWriter(out=task.folder, columns={"points": "bytes"}) as writer:
        for points in task.rows("points"):
            writer.write({"points": points.tobytes()})


def feed(task: Task) -> Feed:
    box, cells = task.arrays("box", "cells")
    t2vec = T2Vec(box, cells, task.composed)
    loader = DataLoader(
        streaming.LocalDataset(task.folder),
        batch_size=BATCH_SIZE,
        shuffle=True,
        collate_fn=lambda samples: t2vec.from_bytes([sample["points"] for sample in samples]),
        num_workers=task.workers,
        persistent_workers=task.workers > 0,
    )
    return Feed(lambda _: tensors(loader), t2vec_contents(cells))
