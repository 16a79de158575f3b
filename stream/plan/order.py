"""An epoch's rows as one long run: the blocks in random order, and the rows within each."""

from dataclasses import dataclass

import numpy as np

from trajfeed.shards.model.columns import Ints
from trajfeed.shards.model.keys import key_of, permutation
from trajfeed.shards.model.ragged import offsets_of

BLOCK_ORDER, ROW_ORDER, WINDOW_ORDER, BATCH_ORDER = range(4)
"""The plan's four uses of randomness, each with keys of its own."""


@dataclass(frozen=True)
class Piece:
    """The rows of a block that start at a cost offset in [low, high), in the epoch's order."""

    block: int
    low: int
    high: int
    whole: bool


class EpochOrder:
    """Positions along the run are costs. With no `seed`, it is the stored order."""

    def __init__(self, costs: Ints, seed: int | None, epoch: int) -> None:
        self._seed, self._epoch = seed, epoch
        self._blocks = self.order(len(costs), BLOCK_ORDER)
        self._starts = offsets_of(costs[self._blocks])

    def key(self, use: int, number: int = 0) -> np.uint64 | None:
        return None if self._seed is None else key_of(self._seed, self._epoch, use, number)

    def order(self, size: int, use: int, number: int = 0) -> Ints:
        key = self.key(use, number)
        return np.arange(size) if key is None else permutation(key, size)

    def pieces(self, low: int, high: int) -> tuple[Piece, ...]:
        """The blocks under [low, high). An empty range gives the block that `low` falls in."""
        first = int(np.searchsorted(self._starts, low, "right")) - 1
        last = max(first + 1, int(np.searchsorted(self._starts, high)))
        starts = self._starts[first : last + 1].tolist()
        return tuple(
            Piece(block, max(low - start, 0), high - start, low <= start and end <= high)
            for block, start, end in zip(
                self._blocks[first:last].tolist(), starts[:-1], starts[1:], strict=True
            )
        )
