"""Transforms: callables from a `TrajectoryBatch` to a `TrajectoryBatch`."""

from trajfeed.stream.transforms.distort import Distort
from trajfeed.stream.transforms.downsample import Downsample
from trajfeed.stream.transforms.tokenize import Tokenize

__all__ = ["Distort", "Downsample", "Tokenize"]
