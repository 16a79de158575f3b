"""Collates: from a batch of trajectories to the tensors that a model takes."""

from trajfeed.stream.collates.pad import PackCollate, PadCollate
from trajfeed.stream.collates.sequences import MaskedCollate, NextLocationCollate, TulerCollate
from trajfeed.stream.collates.t2vec import T2VecCollate
from trajfeed.stream.collates.tensor_batch import TensorBatch
from trajfeed.stream.collates.views import ViewsCollate

__all__ = [
    "MaskedCollate",
    "NextLocationCollate",
    "PackCollate",
    "PadCollate",
    "T2VecCollate",
    "TensorBatch",
    "TulerCollate",
    "ViewsCollate",
]
