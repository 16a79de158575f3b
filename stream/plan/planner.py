"""What stays the same from epoch to epoch: caps, costs, and the schedule for each world size."""

import dataclasses

import numpy as np

from trajfeed.shards.reading.samples import SampleTable
from trajfeed.stream.plan.batching import Batching
from trajfeed.stream.plan.order import EpochOrder
from trajfeed.stream.plan.schedule import ONE_BATCH, EqualCaps, EqualCosts, OneWindow, Schedule

PLAN_VERSION = 1
"""Part of every saved state. Any change to the order of an epoch needs a new one."""


class Planner:
    """Keeps a few numbers a block. `caps` and `weights` (a row's cost) go by length bin."""

    def __init__(self, table: SampleTable, batching: Batching) -> None:
        self.table = table
        self.caps = batching.caps(table.histogram)
        # The caps say all that `planned_length` did, and a lambda could not go to a worker.
        self.batching = dataclasses.replace(batching, planned_length=None)
        self._distinct: list[int] = sorted(set(self.caps[table.histogram > 0].tolist()))
        if len(self._distinct) == 1:
            self.weights, self._costs = np.ones_like(self.caps), table.rows
        else:
            self.weights = -(-ONE_BATCH // self.caps)
            self._costs = table.weigh(self.weights)
        self._schedules: dict[int, Schedule] = {}

    def schedule(self, world_size: int) -> Schedule:
        if world_size not in self._schedules:
            self._schedules[world_size] = self._schedule(world_size)
        return self._schedules[world_size]

    def run(self, epoch: int) -> EpochOrder:
        return EpochOrder(self._costs, self.batching.seed if self.batching.shuffle else None, epoch)

    def _schedule(self, ranks: int) -> Schedule:
        cost, points = int(self._costs.sum()), int(self.table.points.sum())
        windows = -(-points // (ranks * self.batching.window_points))
        if len(self._distinct) == 1:
            return EqualCaps.of(cost, self._distinct[0], ranks, windows, self.batching.drop_last)
        if points <= self.batching.window_points or len(self.table) <= 2:
            return OneWindow.of(cost, ranks, self.table.histogram, self.caps)
        return EqualCosts.of(cost, ranks, windows, self._distinct)
