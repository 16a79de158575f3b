"""Trajectories on disk or in the cloud: the data model, building, writing and reading."""

from trajfeed.shards.building.build import build
from trajfeed.shards.building.report import BuildReport
from trajfeed.shards.dataset import Dataset, open_dataset
from trajfeed.shards.errors import DataError, StorageError, TrajfeedError, UsageError
from trajfeed.shards.exporting.export import export
from trajfeed.shards.indexing.index import index
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.trajectory import LocSeq, Trajectory
from trajfeed.shards.plotting.padding import plot_batch
from trajfeed.shards.storage.cache import cache_usage, clear_cache
from trajfeed.shards.storage.retry import Retry
from trajfeed.shards.upkeep.describe import describe
from trajfeed.shards.upkeep.gc import gc
from trajfeed.shards.upkeep.verify import verify
from trajfeed.shards.writing.write import write

__all__ = [
    "BuildReport",
    "DataError",
    "Dataset",
    "LocSeq",
    "Retry",
    "StorageError",
    "Trajectory",
    "TrajectoryBatch",
    "TrajfeedError",
    "UsageError",
    "build",
    "cache_usage",
    "clear_cache",
    "describe",
    "export",
    "gc",
    "index",
    "open_dataset",
    "plot_batch",
    "verify",
    "write",
]
