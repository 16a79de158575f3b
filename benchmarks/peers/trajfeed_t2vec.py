"""trajfeed with its default settings: bucketed, and with every block's checksum verified.

The shards also hold times and ids, which the peers' do not. `task.variant` is their format.
"""

from benchmarks.peers.contract import BATCH_SIZE, Feed, Task, t2vec_contents
from trajfeed.shards import open_dataset, write
from trajfeed.shards.synthetic import PORTO_BOX, taxi_trips
from trajfeed.stream import GridTokenizer, StreamLoader, T2VecCollate, TrajectoryStream


def store(task: Task) -> None:
    write(taxi_trips(task.count), task.folder, format=task.variant or "parquet")


def feed(task: Task) -> Feed:
    trips = open_dataset(task.folder, columns=["lon", "lat"])
    tokenizer = GridTokenizer.build(trips, bbox=PORTO_BOX, cell_size=100)
    stream = TrajectoryStream(trips, batch_size=BATCH_SIZE, collate=T2VecCollate(tokenizer))
    loader = StreamLoader(stream, num_workers=task.workers)
    return Feed(lambda _: loader, t2vec_contents(tokenizer.cells))
