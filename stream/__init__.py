"""From shards to training batches: the stream, its loader, transforms, tokenizers and collates."""

from trajfeed.stream.collates import (
    MaskedCollate,
    NextLocationCollate,
    PackCollate,
    PadCollate,
    T2VecCollate,
    TensorBatch,
    TulerCollate,
    ViewsCollate,
)
from trajfeed.stream.stream_loader import StreamLoader
from trajfeed.stream.tokenizers import GridTokenizer, LocSeqTokenizer
from trajfeed.stream.trajectory_stream import TrajectoryStream
from trajfeed.stream.transforms import (
    Bin,
    Calendar,
    Crop,
    Deltas,
    Distort,
    Downsample,
    Mask,
    OneOf,
    Project,
    Resample,
    Reseed,
    Scale,
    Simplify,
    Stride,
    Tokenize,
)

__all__ = [
    "Bin",
    "Calendar",
    "Crop",
    "Deltas",
    "Distort",
    "Downsample",
    "GridTokenizer",
    "LocSeqTokenizer",
    "Mask",
    "MaskedCollate",
    "NextLocationCollate",
    "OneOf",
    "PackCollate",
    "PadCollate",
    "Project",
    "Resample",
    "Reseed",
    "Scale",
    "Simplify",
    "StreamLoader",
    "Stride",
    "T2VecCollate",
    "TensorBatch",
    "Tokenize",
    "TrajectoryStream",
    "TulerCollate",
    "ViewsCollate",
]
