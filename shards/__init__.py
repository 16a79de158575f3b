"""Trajectories on disk or in the cloud: the data model, building, writing and reading."""

from trajfeed.shards.errors import DataError, StorageError, TrajfeedError, UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.trajectory import LocSeq, Trajectory

__all__ = [
    "DataError",
    "LocSeq",
    "StorageError",
    "Trajectory",
    "TrajectoryBatch",
    "TrajfeedError",
    "UsageError",
]
