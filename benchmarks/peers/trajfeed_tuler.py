"""trajfeed on the TULER job, with its default settings. `task.variant` is the shards' format."""

from benchmarks.peers.contract import BATCH_SIZE, Feed, Task, tuler_contents
from trajfeed.shards import open_dataset, write
from trajfeed.shards.synthetic import check_ins
from trajfeed.stream import LocSeqTokenizer, StreamLoader, TrajectoryStream, TulerCollate


def store(task: Task) -> None:
    write(check_ins(task.count), task.folder, format=task.variant)


def feed(task: Task) -> Feed:
    sequences = open_dataset(task.folder, columns=["loc", "entity_id"])
    tokenizer = LocSeqTokenizer.build(sequences)
    users = LocSeqTokenizer.build(sequences, column="entity_id", specials=False)
    collate = TulerCollate(tokenizer, users)
    stream = TrajectoryStream(sequences, batch_size=BATCH_SIZE, collate=collate)
    loader = StreamLoader(stream, num_workers=task.workers)
    names = tokenizer.decode(range(tokenizer.bos)), users.decode(range(len(users)))
    return Feed(lambda _: loader, tuler_contents(*names))
