"""Refusing wrappers that would batch, reorder or shard the stream a second time."""

from trajfeed.shards.errors import UsageError
from trajfeed.stream.delivery.topology import Topology
from trajfeed.stream.integrations.callers import callers


def check_callers(stream: object, topology: Topology) -> None:
    """Raise if the wrapper that is starting on `stream` would spoil its batches."""
    found = callers("torch", "torchdata", "accelerate")
    if found.keys() & {"DataLoaderDispatcher", "IterableDatasetShard"} and topology.find()[1] > 1:
        raise UsageError(
            "The stream already gives each rank its share, and Accelerate would shard it "
            "again and lose data. Use a StreamLoader, which prepare() leaves alone."
        )
    fetcher = found.get("_IterableDatasetFetcher")
    if getattr(fetcher, "dataset", None) is stream and getattr(fetcher, "auto_collation", False):
        raise UsageError(
            "The stream yields whole batches, and this DataLoader would batch them again. "
            "Use DataLoader(stream, batch_size=None), or StreamLoader(stream)."
        )
    iterator = found.get("_BaseDataLoaderIter")
    if getattr(iterator, "_dataset", None) is stream and not getattr(iterator, "_in_order", True):
        raise UsageError(
            "This DataLoader has in_order=False, so its steps would differ from run to run and "
            "a resume would lose or repeat batches. Leave in_order out."
        )
