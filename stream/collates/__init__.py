"""Collates: from a batch of trajectories to the tensors that a model takes."""

from trajfeed.stream.collates.attention import packed_attention_mask
from trajfeed.stream.collates.base import Collate
from trajfeed.stream.collates.forecast import ForecastCollate
from trajfeed.stream.collates.pad import PackCollate, PadCollate
from trajfeed.stream.collates.padding import Padding
from trajfeed.stream.collates.sequences import (
    CausalLMCollate,
    MaskedCollate,
    NextLocationCollate,
    TulerCollate,
)
from trajfeed.stream.collates.shapes import Group, Shape
from trajfeed.stream.collates.t2vec import T2VecCollate
from trajfeed.stream.collates.tensor_batch import TensorBatch
from trajfeed.stream.collates.views import ViewsCollate

__all__ = [
    "CausalLMCollate",
    "Collate",
    "ForecastCollate",
    "Group",
    "MaskedCollate",
    "NextLocationCollate",
    "PackCollate",
    "PadCollate",
    "Padding",
    "Shape",
    "T2VecCollate",
    "TensorBatch",
    "TulerCollate",
    "ViewsCollate",
    "packed_attention_mask",
]
