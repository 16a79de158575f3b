"""Transforms in a row, users' own functions among them."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import (
    TrajectoryBatch,
)
from trajfeed.stream.transforms.base import AFTER_FUNCTION, Transform, fold_keys

Step: TypeAlias = Callable[[TrajectoryBatch], TrajectoryBatch]
Steps: TypeAlias = "Step | Iterable[Steps] | None"


class Chain(Transform, trusted=True):
    """None, one transform or a list of them, as one transform.

    No two steps draw alike: each random built-in hands on new keys, and the chain does so for a
    user's function. It also checks that such a function keeps every row, with at least one point.
    """

    def __init__(self, transforms: Steps = None) -> None:
        self.transforms = _flat(transforms)
        self.reads = columns_read(*self.transforms)
        self._trusted = [is_built_in(step) for step in self.transforms]

    def apply(self, batch: TrajectoryBatch) -> TrajectoryBatch:
        for step, trusted in zip(self.transforms, self._trusted, strict=True):
            batch = step(batch) if trusted else _run_checked(step, batch)
        return batch

    def __repr__(self) -> str:
        return repr(list(self.transforms))


def is_built_in(step: object) -> bool:
    return type(step).__module__.startswith("trajfeed.")


def columns_read(*steps: object) -> frozenset[str] | None:
    """The columns that transforms and collates may look at; None, for all, if one is a user's."""
    names: frozenset[str] = frozenset()
    for step in steps:
        reads = getattr(step, "reads", None) if is_built_in(step) else None
        if reads is None:
            return None
        names |= reads
    return names


def in_order(result: TrajectoryBatch, index: np.ndarray) -> TrajectoryBatch:
    """`result` with its rows back in the order of `index`, if a user's function moved them."""
    if result.index is index or np.array_equal(result.index, index):
        return result
    rows = np.empty(len(index), np.int64)
    rows[np.argsort(index, kind="stable")] = np.argsort(result.index, kind="stable")
    return result.take(rows)


def _flat(transforms: Steps) -> tuple[Step, ...]:
    if transforms is None:
        return ()
    if type(transforms) is Chain:
        return transforms.transforms
    if isinstance(transforms, type):
        name = transforms.__name__
        raise UsageError(f"The transform {name} is a class. Pass an instance: {name}(...).")
    if is_built_in(transforms) and not isinstance(transforms, Transform):
        raise UsageError(
            f"A {type(transforms).__name__} is not a transform. A collate goes in collate=, and a "
            "tokenizer in Tokenize(tokenizer)."
        )
    if callable(transforms):
        return (transforms,)
    if isinstance(transforms, Iterable) and not isinstance(transforms, str | bytes | set | dict):
        return tuple(step for item in transforms for step in _flat(item))
    raise UsageError(
        f"A transform is a function from a TrajectoryBatch to a TrajectoryBatch, or a list of "
        f"them, not {transforms!r}."
    )


def _run_checked(step: Step, batch: TrajectoryBatch) -> TrajectoryBatch:
    batch = batch.replace(keys=batch.random_keys())
    result = step(batch)
    name = getattr(step, "__name__", type(step).__name__)
    if not isinstance(result, TrajectoryBatch):
        raise UsageError(
            f"The transform {name} returned {type(result).__name__}, not a TrajectoryBatch. "
            "Return batch.with_columns(...) or batch.keep_points(...), say; a function that "
            "makes tensors goes in collate=."
        )
    if len(result) == len(batch) and not result.has_keys:  # made from scratch, row for row
        points, rows = result.point_data, result.trajectory_data
        notes = {name: note for name, note in batch.notes.items() if name in result}
        notes.update(result.notes)
        result = TrajectoryBatch.from_parts(
            result.offsets, points, rows, batch.index, batch.valid, batch.random_keys(), notes
        )
    if result.index is not batch.index and not np.array_equal(
        np.sort(result.index), np.sort(batch.index)
    ):
        found = f"{len(result)} rows" if len(result) != len(batch) else "other rows"
        raise UsageError(
            f"The transform {name} was given {len(batch)} rows and returned {found}. A transform "
            "keeps every row: filter trajectories when building, or leave them out of the loss."
        )
    if not result.lengths.all():
        emptied = np.setdiff1d(result.index[result.lengths == 0], batch.index[batch.lengths == 0])
        if len(emptied):
            raise UsageError(
                f"The transform {name} left trajectory {emptied[0]} with no points. Keep at "
                "least one in each row: mask[batch.offsets[:-1]] = True keeps the first."
            )
    return fold_keys(result, AFTER_FUNCTION)
