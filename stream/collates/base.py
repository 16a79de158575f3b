"""What the built-in collates share."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import torch

from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.trajectory import Item
from trajfeed.stream.collates.tensor_batch import TensorBatch
from trajfeed.stream.transforms.base import batch_of, column_names, describe
from trajfeed.stream.transforms.chain import Chain, Steps

Names: TypeAlias = str | Iterable[str] | None

IGNORED = -100
"""The label that torch's `cross_entropy` skips."""


class Collate:
    """A built-in collate: a batch or a list of trajectories in, a `TensorBatch` out.

    `transform` runs first. `columns` are passed through. `reads` names the stored columns that all
    this may look at, or is None for all of them.
    """

    def __init__(self, columns: Names, transform: Steps, reads: Iterable[str] | None) -> None:
        self.columns = column_names("columns", columns)
        self.transform = Chain(transform)
        self.reads: frozenset[str] | None = None
        if reads is not None and self.transform.reads is not None:
            self.reads = self.transform.reads.union(reads, self.columns)

    def __call__(self, batch: TrajectoryBatch | Item | Iterable[Item]) -> TensorBatch:
        return self._collate(self.transform.apply(batch_of(batch)))

    def _collate(self, batch: TrajectoryBatch) -> TensorBatch:
        raise NotImplementedError

    def __repr__(self) -> str:
        return describe(self)


def tensor_batch(
    batch: TrajectoryBatch, lengths: Ints, fields: dict[str, Any], passed: dict[str, Any]
) -> TensorBatch:
    """The fields that every batch has, then a collate's own, then the columns `passed` through.

    Arrays become tensors without a copy, so none may be the batch's own. A column that has a
    field's name gets an underscore after it.
    """
    fields = {
        "index": batch.index.copy(),
        "valid": batch.valid.copy(),
        "lengths": lengths,
        **fields,
    }
    for name, values in passed.items():
        free = name
        while free in fields or (free != name and free in passed):
            free += "_"
        fields[free] = values
    return TensorBatch({name: _tensor(values) for name, values in fields.items()})


def _tensor(values: Array | list[Any]) -> Any:
    return torch.from_numpy(values) if isinstance(values, np.ndarray) else values
