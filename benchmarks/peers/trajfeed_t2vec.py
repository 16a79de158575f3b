"""trajfeed with its default settings: bucketed, and with every block's checksum verified.

The shards also hold times and ids, which the peers' do not. `task.variant` is their format.
The release runs this file too, on shards that it wrote itself, so only its names are used.
"""

from benchmarks.peers.contract import Feed, Task, t2vec_contents
from trajfeed.shards import open_dataset, write
from trajfeed.shards.synthetic import PORTO_BOX, taxi_trips
from trajfeed.stream import (
    Distort,
    Downsample,
    GridTokenizer,
    PadCollate,
    StreamLoader,
    T2VecCollate,
    Tokenize,
    TrajectoryStream,
    ViewsCollate,
)


def store(task: Task) -> None:
    write(taxi_trips(task.count), task.folder, format=task.variant or "parquet")
    grid = GridTokenizer.build(open_dataset(task.folder), bbox=PORTO_BOX, cell_size=100)
    grid.save(f"{task.folder}.json")


def feed(task: Task) -> Feed:
    trips = open_dataset(task.folder, columns=["lon", "lat"])
    grid = GridTokenizer.load(f"{task.folder}.json")
    collate = composed(grid) if task.composed else T2VecCollate(grid)
    stream = TrajectoryStream(trips, batch_size=task.batch_size, collate=collate)
    threads = {"num_threads": task.threads} if task.threads else {}
    loader = StreamLoader(stream, num_workers=task.workers, **threads)
    return Feed(lambda _: loader, t2vec_contents(grid.cells))


def composed(grid: GridTokenizer) -> ViewsCollate:
    """The t2vec job from public transforms."""
    noisy = [
        Downsample([0, 0.2, 0.4, 0.5, 0.6]),
        Distort([0, 0.2, 0.4, 0.6], 50, unit="mercator"),
        Tokenize(grid),
    ]
    return ViewsCollate(noisy, [Tokenize(grid)], collate=PadCollate(["token"]))
