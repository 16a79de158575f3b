"""Trajectories on disk or in the cloud: the data model, building, writing and reading."""

from trajfeed.shards.errors import DataError, StorageError, TrajfeedError, UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.trajectory import LocSeq, Trajectory
from trajfeed.shards.reading.dataset import Dataset, open_dataset
from trajfeed.shards.storage.cache import cache_usage, clear_cache
from trajfeed.shards.storage.retry import Retry
from trajfeed.shards.writing.write import write

__all__ = [
    "DataError",
    "Dataset",
    "LocSeq",
    "Retry",
    "StorageError",
    "Trajectory",
    "TrajectoryBatch",
    "TrajfeedError",
    "UsageError",
    "cache_usage",
    "clear_cache",
    "open_dataset",
    "write",
]
