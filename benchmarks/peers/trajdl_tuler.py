"""TrajDL on the TULER job: its `TULERDataModule` as it comes, with the data in memory."""

from collections.abc import Iterator
from types import SimpleNamespace

from trajdl.datasets import LocSeq, LocSeqDataset
from trajdl.datasets.modules.tuler import TULERDataModule
from trajdl.tokenizers import LocSeqTokenizer

from benchmarks.peers.contract import BATCH_SIZE, Feed, Task, tuler_contents


def store(task: Task) -> None:
    rows = zip(task.rows("locations"), *task.arrays("users"), strict=False)
    sequences = (LocSeq(list(map(str, places)), entity_id=str(user)) for places, user in rows)
    LocSeqDataset.init_from_loc_seqs(sequences).save(f"{task.folder}/check-ins.parquet")


def feed(task: Task) -> Feed:
    dataset = LocSeqDataset.init_from_parquet(f"{task.folder}/check-ins.parquet")
    tokenizer = LocSeqTokenizer.build(dataset.iter_as_seqs())
    users = dataset.entity_id.unique().to_pylist()
    module = TULERDataModule(
        tokenizer=tokenizer,
        train_table=dataset,
        train_batch_size=BATCH_SIZE,
        num_cpus=task.workers,
        user_map={user: label for label, user in enumerate(users)},
    )
    module.setup("fit")
    loader = module.train_dataloader()

    def epoch(_: int) -> Iterator[SimpleNamespace]:
        return (SimpleNamespace(src=b.src, lengths=b.seq_len, labels=b.labels) for b in loader)

    return Feed(epoch, tuler_contents(list(tokenizer.vocab)[: tokenizer.bos], users))
