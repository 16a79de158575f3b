"""TrajDL: its Parquet file, loaded whole into memory, with its own transforms and tokenizer.

Its `T2VECDataModuleV2` draws rows with replacement, in its bucket sampler and again in its collate,
so it cannot deliver an epoch. Here a shuffling DataLoader hands each row once to the function that
its collate calls. The padding is therefore that of random batches, not of its buckets. Points go
from Arrow straight to NumPy, which is quicker than its own way through Python lists.
"""

import numpy as np
import pyarrow as pa
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from trajdl import trajdl_cpp
from trajdl.datasets import Trajectory, TrajectoryDataset
from trajdl.datasets.modules.t2vec import generate_samples
from trajdl.grid import SimpleGridSystem
from trajdl.tokenizers import T2VECTokenizer

from benchmarks.peers.contract import BATCH_SIZE, Feed, Task, t2vec_contents
from benchmarks.peers.vectorised import CELL_SIZE, Pair


def store(task: Task) -> None:
    points, offsets = task.arrays("points", "offsets")
    pairs = pa.FixedSizeListArray.from_arrays(points.ravel(), 2)
    table = pa.table({"seq": pa.LargeListArray.from_arrays(offsets[: task.count + 1], pairs)})
    TrajectoryDataset.init_from_table(table).save(f"{task.folder}/trips.parquet")


def feed(task: Task) -> Feed:
    (box,) = task.arrays("box")
    boundary = trajdl_cpp.RectangleBoundary(*box)
    grid = SimpleGridSystem(boundary.to_web_mercator(), step_x=CELL_SIZE, step_y=CELL_SIZE)
    trips = map(Trajectory, task.rows("points"))
    tokenizer = T2VECTokenizer.build(grid, boundary, trips, max_vocab_size=len(grid), min_freq=1)

    def collate(rows: TrajectoryDataset) -> Pair:
        trips = (Trajectory(seq.values.flatten().to_numpy().reshape(-1, 2)) for seq in rows.seq)
        samples = [generate_samples(tokenizer, trip) for trip in trips]
        sources, lengths, targets = zip(*samples, strict=True)
        src = pad_sequence(list(sources), batch_first=True, padding_value=tokenizer.pad)
        target = pad_sequence(list(targets), batch_first=True, padding_value=tokenizer.pad)
        return Pair(src, np.array(lengths), target)

    loader = DataLoader(
        TrajectoryDataset.init_from_parquet(f"{task.folder}/trips.parquet"),
        batch_size=BATCH_SIZE,
        shuffle=True,
        collate_fn=collate,
        num_workers=task.workers,
        persistent_workers=task.workers > 0,
    )
    return Feed(lambda _: loader, t2vec_contents(map(int, list(tokenizer.vocab)[: tokenizer.bos])))
