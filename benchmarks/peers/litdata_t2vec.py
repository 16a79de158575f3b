"""LitData: uncompressed chunks of raw bytes, memory-mapped, through its own DataLoader.

Bytes decode faster than arrays. The default shuffle is kept: it moves runs of 256 trips, so it
mixes less than a full one, and is faster. With workers, whole chunks are decoded at once, since the
default decoding window makes an epoch several times slower once workers split a chunk; small chunks
keep that cheap.
"""

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming.cache import Cache

from benchmarks.peers.contract import BATCH_SIZE, Feed, Task, t2vec_contents
from benchmarks.peers.vectorised import T2Vec, tensors


def store(task: Task) -> None:
    chunks = Cache(task.folder, chunk_size=2_048)  # the writer behind `optimize`
    for index, points in enumerate(task.rows("points")):
        chunks[index] = points.tobytes()
    chunks.done()
    chunks.merge()


def feed(task: Task) -> Feed:
    box, cells = task.arrays("box", "cells")
    loader = StreamingDataLoader(
        StreamingDataset(task.folder, shuffle=True, batch_decode="all" if task.workers else "auto"),
        batch_size=BATCH_SIZE,
        collate_fn=T2Vec(box, cells, task.composed).from_bytes,
        num_workers=task.workers,
        persistent_workers=task.workers > 0,
    )
    return Feed(lambda _: tensors(loader), t2vec_contents(cells))
