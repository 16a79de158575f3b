"""Workers and start-up: `python -m benchmarks.loading`.

What a second worker buys when a user's Python is the bottleneck, and how soon a program gets its
first batch.
"""

import math
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import measure
from benchmarks.measure import Figures
from benchmarks.trips import trip_count, trips_dataset, trips_tokenizer
from trajfeed.shards import TrajectoryBatch
from trajfeed.stream import StreamLoader, T2VecCollate, TrajectoryStream

FIRST_BATCH = """
import sys
from trajfeed.stream import GridTokenizer, StreamLoader, T2VecCollate, TrajectoryStream
collate = T2VecCollate(GridTokenizer.load(sys.argv[2]))
next(iter(StreamLoader(TrajectoryStream(sys.argv[1], batch_size=256, collate=collate))))
"""


def run(scale: float, passes: int, work: Path) -> Figures:
    count = trip_count(scale)
    tokenizer = trips_tokenizer(work, count)
    tokenizer.save(saved := work / "data" / "first-batch.json")
    return {
        "machine": measure.machine(),
        "python_transform": _workers(
            trips_dataset(work, count // 4), T2VecCollate(tokenizer), passes
        ),
        "start_up": _start_up(trips_dataset(work, count), saved, passes),
    }


def headings(batch: TrajectoryBatch) -> TrajectoryBatch:
    """A transform as a user might first write it: a Python loop over the points."""
    angles = []
    for trip in batch:
        points = trip.seq.tolist()
        for (lon, lat), (next_lon, next_lat) in zip(points, [*points[1:], points[-1]], strict=True):
            east = (next_lon - lon) * math.cos(math.radians(lat))
            angles.append(math.degrees(math.atan2(east, next_lat - lat)) % 360)
    return batch.with_columns(heading=np.array(angles))


def _workers(url: Path, collate: T2VecCollate, passes: int) -> Figures:
    stream = TrajectoryStream(url, batch_size=256, transform=headings, collate=collate)

    def rate(loader: StreamLoader) -> float:
        return measure.rate(lambda: sum(len(batch.index) for batch in loader))

    loaders = [StreamLoader(stream, num_workers=workers) for workers in (1, 2)]
    with measure.pinned(2):
        ways = {"one": lambda: rate(loaders[0]), "two": lambda: rate(loaders[1])}
        one, two = measure.interleave(ways, passes).values()
    return {
        "one": measure.summary(one),
        "two": measure.summary(two),
        "ratio": measure.ratio(two, one),
    }


def _start_up(url: Path, tokenizer: Path, passes: int) -> Figures:
    def seconds(program: str) -> float:
        """From the start of the process to the program's last line."""
        command = [sys.executable, "-c", f"{program}\nimport time; print(time.time())"]
        start = time.time()
        return float(subprocess.check_output([*command, str(url), str(tokenizer)])) - start

    ways = {"torch": lambda: seconds("import torch"), "batch": lambda: seconds(FIRST_BATCH)}
    torch, batch = measure.interleave(ways, passes).values()
    return {
        "import_torch_seconds": measure.summary(torch),
        "first_batch_seconds": measure.summary(batch),
        "ratio": measure.ratio(batch, torch),
    }


if __name__ == "__main__":
    measure.command(run)
