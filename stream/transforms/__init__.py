"""Transforms: callables from a `TrajectoryBatch` to a `TrajectoryBatch`."""

from trajfeed.stream.transforms.calendar import Calendar
from trajfeed.stream.transforms.choosing import OneOf, Reseed
from trajfeed.stream.transforms.crop import Crop, Stride
from trajfeed.stream.transforms.deltas import Deltas, Project
from trajfeed.stream.transforms.distort import Distort
from trajfeed.stream.transforms.downsample import Downsample
from trajfeed.stream.transforms.mask import Mask
from trajfeed.stream.transforms.relative import Relative
from trajfeed.stream.transforms.resample import Resample
from trajfeed.stream.transforms.scale import Bin, Scale
from trajfeed.stream.transforms.simplify import Simplify
from trajfeed.stream.transforms.tokenize import Tokenize

__all__ = [
    "Bin",
    "Calendar",
    "Crop",
    "Deltas",
    "Distort",
    "Downsample",
    "Mask",
    "OneOf",
    "Project",
    "Relative",
    "Resample",
    "Reseed",
    "Scale",
    "Simplify",
    "Stride",
    "Tokenize",
]
