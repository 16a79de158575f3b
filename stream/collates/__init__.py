"""Collates: from a batch of trajectories to the tensors that a model takes."""

from trajfeed.stream.collates.pad import PackCollate, PadCollate
from trajfeed.stream.collates.t2vec import T2VecCollate
from trajfeed.stream.collates.tensor_batch import TensorBatch

__all__ = ["PackCollate", "PadCollate", "T2VecCollate", "TensorBatch"]
