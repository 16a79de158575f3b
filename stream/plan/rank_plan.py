"""One rank's way through an epoch: for each step, a window and a batch of it."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from trajfeed.stream.plan.order import BATCH_ORDER, EpochOrder, Piece
from trajfeed.stream.plan.planner import Planner
from trajfeed.stream.plan.position import History, reshards
from trajfeed.stream.plan.schedule import first_step, window_at


class Assignment(NamedTuple):
    """All that sets one rank's steps. `past` are the epoch's legs on other world sizes."""

    epoch: int
    past: History
    world_size: int
    rank: int


@dataclass(frozen=True)
class Window:
    pieces: tuple[Piece, ...]
    batches: int


class RankPlan:
    """Any step can be asked for, in any order, at a cost that does not grow with the world size.

    A window goes by the pair (rank, number) that it had when the epoch began.
    """

    def __init__(self, planner: Planner, leg: Assignment) -> None:
        self.leg, self._planner = leg, planner
        self._schedule = planner.schedule(leg.past[0][0] if leg.past else leg.world_size)
        self._reshards = reshards(self._schedule.steps, leg.past, leg.world_size)
        self.steps = self._reshards[-1].steps if leg.past else self._schedule.steps
        self._order: tuple[int, list[int]] = (-1, [])

    @cached_property
    def run(self) -> EpochOrder:
        return self._planner.run(self.leg.epoch)

    def locate(self, step: int) -> tuple[tuple[int, int], int, list[tuple[int, int]]]:
        """The step's window, its batch there, and the pieces to take as (piece, of how many)."""
        rank, step, pieces = self._origin(step)
        number, sharers = window_at(self._schedule, step), self._schedule.sharers
        turn = self._batch_order(number)[step - first_step(self._schedule, number)]
        return (rank // sharers, number), turn * sharers + rank % sharers, pieces

    def window(self, name: tuple[int, int]) -> Window:
        pieces = self.run.pieces(*self._schedule.stretch(*name))
        return Window(pieces, self._steps_in(name[1]) * self._schedule.sharers)

    def window_after(self, step: int) -> Window | None:
        """The next window that this rank will need after that of `step`."""

        def name(step: int) -> tuple[int, int]:
            rank, step, _ = self._origin(step)
            return rank // self._schedule.sharers, window_at(self._schedule, step)

        later = bisect_right(range(self.steps), name(step), step, key=name)
        return self.window(name(later)) if later < self.steps else None

    def _origin(self, step: int) -> tuple[int, int, list[tuple[int, int]]]:
        rank = self.leg.rank
        pieces: list[tuple[int, int]] = []
        for reshard in reversed(self._reshards):
            rank, step, piece, count = reshard.source(rank, step)
            pieces.insert(0, (piece, count))
        return rank, step, pieces

    def _steps_in(self, number: int) -> int:
        return first_step(self._schedule, number + 1) - first_step(self._schedule, number)

    def _batch_order(self, number: int) -> list[int]:
        """It does not depend on the rank, so at each step all ranks hold about the same length."""
        if self._order[0] != number:
            steps = self._steps_in(number)
            tail = self._schedule.tail if number == self._schedule.windows - 1 else 0
            mixed = self.run.order(max(steps - tail, 0), BATCH_ORDER, number).tolist()
            self._order = number, [*mixed, *range(len(mixed), steps)]
        return self._order[1]
