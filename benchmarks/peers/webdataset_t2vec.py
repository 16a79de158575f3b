"""WebDataset: uncompressed tar shards with one member of raw bytes a trip, and no decoder.

Plain USTAR headers with a whole-number time make it twice as fast as the default extended ones.
"""

import tarfile
from pathlib import Path

import webdataset
from torch.utils.data import DataLoader

from benchmarks.peers.contract import BATCH_SIZE, Feed, Task, t2vec_contents
from benchmarks.peers.vectorised import T2Vec, tensors

SHARDS = 8


def store(task: Task) -> None:
    Path(task.folder).mkdir()
    with webdataset.ShardWriter(
        f"{task.folder}/%03d.tar",
        maxcount=-(-task.count // SHARDS),
        encoder=False,
        format=tarfile.USTAR_FORMAT,
        mtime=0,
    ) as writer:
        for index, points in enumerate(task.rows("points")):
            writer.write({"__key__": str(index), "bin": points.tobytes()})


def feed(task: Task) -> Feed:
    box, cells = task.arrays("box", "cells")
    t2vec = T2Vec(box, cells, task.composed)
    shards = sorted(map(str, Path(task.folder).glob("*.tar")))
    trips = webdataset.WebDataset(shards, shardshuffle=SHARDS).shuffle(2_048)
    loader = DataLoader(
        trips.batched(BATCH_SIZE, collation_fn=list),
        batch_size=None,
        collate_fn=lambda samples: t2vec.from_bytes([sample["bin"] for sample in samples]),
        num_workers=task.workers,
        persistent_workers=task.workers > 0,
    )
    return Feed(lambda _: tensors(loader), t2vec_contents(cells))
