"""What a stream is made of, apart from its rank and its place in the epoch."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from trajfeed.shards.dataset import Dataset, choose_columns
from trajfeed.shards.errors import MissingColumnError, UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.convert import table_to_batch
from trajfeed.shards.model.keys import key_of
from trajfeed.shards.model.schema import TYPES, ColumnSpec
from trajfeed.stream.collates.base import Collate
from trajfeed.stream.feed.gather import Gatherer
from trajfeed.stream.plan.batching import Batching
from trajfeed.stream.plan.planner import Planner
from trajfeed.stream.transforms.chain import Chain, columns_read, is_built_in


class Pipeline:
    """Where every step is built in and says which columns it reads, only those are decoded."""

    def __init__(
        self,
        dataset: Dataset,
        batching: Batching,
        transform: Any,
        collate: Callable[[TrajectoryBatch], Any],
    ) -> None:
        if not callable(collate) or isinstance(collate, type):
            raise UsageError(f"collate must be a function or, say, PadCollate(), not {collate!r}.")
        self.dataset = dataset
        self.blocks = dataset.source
        self.planner = Planner(self.blocks.table, batching)
        self._chain, self._collate = Chain(transform), collate
        first = collate.transform.transforms if isinstance(collate, Collate) else ()
        self.is_built_in = all(map(is_built_in, [*self._chain.transforms, *first, collate]))
        self.has_built_in_collate = is_built_in(collate)
        self._reads = columns_read(self._chain, collate)
        stored = dataset.schema
        wanted = self._reads and [column.name for column in stored if column.name in self._reads]
        self.columns = choose_columns(stored, wanted)

    def finish(self, batch: TrajectoryBatch) -> Any:
        try:
            return self._collate(self._chain(batch))
        except MissingColumnError as error:
            if len(self.columns) < len(stored := self.dataset.schema):
                names = ", ".join(column.name for column in stored)
                error.args = (f"{error} (Not all were decoded. The dataset has: {names}.)",)
            raise

    def load_kernels(self) -> None:
        """Run made-up rows through what is built in, so that its code is loaded ahead of need."""
        rows = pa.RecordBatch.from_arrays(
            list(map(_zeros, self.columns)), [c.name for c in self.columns]
        )
        block = table_to_batch(pa.Table.from_batches([rows]))
        batch = Gatherer([block], np.arange(len(block)), key_of(0)).batch(0, len(block), True)
        if self._reads is not None:  # a user's own code is never run on made-up rows
            with contextlib.suppress(Exception):  # real rows will show whatever is wrong
                self.finish(batch)


def _zeros(column: ColumnSpec) -> pa.Array:
    """One row of one point. Made from buffers, since `pa.array` would import pandas."""
    zeros = pa.py_buffer(bytes(8))
    buffers = [None, zeros, zeros] if column.type == "string" else [None, zeros]
    values = pa.Array.from_buffers(TYPES[column.type], 1, buffers)
    if column.kind == "trajectory":
        return values
    offsets = pa.py_buffer(np.arange(2, dtype=np.int32))
    return pa.Array.from_buffers(pa.list_(values.type), 1, [None, offsets], children=[values])
