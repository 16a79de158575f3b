"""Where training stands in an epoch, and how the rest is dealt to another number of ranks."""

from dataclasses import dataclass
from typing import TypeAlias

History: TypeAlias = tuple[tuple[int, int], ...]
"""The legs of an epoch, each as (world size, steps done)."""


@dataclass(frozen=True)
class Position:
    """No leg of `history` is empty, so a position at the start of an epoch has none."""

    epoch: int
    history: History = ()

    @property
    def step(self) -> int:
        return sum(done for _, done in self.history)

    def leg(self, world_size: int) -> tuple[History, int]:
        """The finished legs, and the steps done in the current one, if `world_size` ranks go on."""
        if self.history and self.history[-1][0] == world_size:
            return self.history[:-1], self.history[-1][1]
        return self.history, 0


@dataclass(frozen=True)
class Reshard:
    """The unused batches of one leg, listed rank after rank and dealt to the next leg's ranks.

    There are a few more slots than batches, so that all ranks get the same number, and a batch
    is cut into as many pieces as it has slots. A rank's slots are consecutive, so it reads few
    windows.
    """

    old_ranks: int
    old_steps: int
    done: int
    ranks: int

    @property
    def steps(self) -> int:
        return -(-self.old_ranks * (self.old_steps - self.done) // self.ranks)

    def source(self, rank: int, step: int) -> tuple[int, int, int, int]:
        """The old rank and step that fill this slot, then which piece it is, and of how many."""
        left = self.old_steps - self.done
        batches, slots = self.old_ranks * left, self.ranks * self.steps
        slot = rank * self.steps + step
        batch = ((slot + 1) * batches - 1) // slots
        first, end = batch * slots // batches, (batch + 1) * slots // batches
        return batch // left, self.done + batch % left, slot - first, end - first


def reshards(steps: int, past: History, world_size: int) -> list[Reshard]:
    """One for each finished leg, the first of which had `steps` steps."""
    found = []
    later = [*(ranks for ranks, _ in past[1:]), world_size]
    for (old_ranks, done), ranks in zip(past, later, strict=False):
        found.append(Reshard(old_ranks, steps, done, ranks))
        steps = found[-1].steps
    return found
