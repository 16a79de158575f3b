"""Several perturbed views of each trajectory, for contrastive training."""

from collections.abc import Callable
from typing import Any

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.stream.collates.base import Collate, Names, tensor_batch
from trajfeed.stream.collates.pad import PadCollate
from trajfeed.stream.collates.padding import Padding
from trajfeed.stream.collates.tensor_batch import TensorBatch
from trajfeed.stream.transforms.base import FIRST_VIEW, fold_keys
from trajfeed.stream.transforms.chain import Chain, Steps, columns_read, in_order


class ViewsCollate(Collate):
    """`views[i]` is `collate` (by default `PadCollate()`) of the batch after `chains[i]`.

    A chain is a transform, a list of them, or None for the batch as it is. Each draws on its own,
    and row r is the same trajectory in every view. The outer `lengths` and `columns` are those
    before the chains.
    """

    def __init__(
        self,
        *chains: Steps,
        collate: Callable[[TrajectoryBatch], Any] | None = None,
        columns: Names = None,
        transform: Steps = None,
    ) -> None:
        if not chains:
            raise UsageError("ViewsCollate needs a chain for each view: ViewsCollate(one, other).")
        if isinstance(collate, type) or not (collate is None or callable(collate)):
            raise UsageError(f"collate must be a collate such as PadCollate(), not {collate!r}.")
        self.chains = [Chain(chain) for chain in chains]
        self.collate = PadCollate() if collate is None else collate
        super().__init__(columns, transform, columns_read(*self.chains, self.collate))

    def _collate(self, batch: TrajectoryBatch) -> TensorBatch:
        views = [
            self.collate(in_order(chain(fold_keys(batch, FIRST_VIEW + number)), batch.index))
            for number, chain in enumerate(self.chains)
        ]
        passed = Padding(batch).columns(self.columns) if self.columns else {}
        return tensor_batch(batch, batch.lengths, {"views": views}, passed)
