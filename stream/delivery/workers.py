"""The loader's workers: a DataLoader whose sampler hands out (leg, steps) tickets."""

import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, Sampler, get_worker_info

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.keys import key_of
from trajfeed.shards.storage.counters import Counters
from trajfeed.stream.feed.feeder import Feeder
from trajfeed.stream.feed.pipeline import Pipeline
from trajfeed.stream.plan.rank_plan import Assignment

_STREAM_SETTINGS = {
    "batch_size": "batch_size",
    "batch_sampler": "batch_size",
    "shuffle": "shuffle",
    "sampler": "rank and world_size",
    "drop_last": "drop_last",
    "collate_fn": "collate",
}
_COUNTED = ("bytes", "requests", "retries", "cache_hits", "places", "real_places", "overflows")
_FEW_POINTS, _FEW_STEPS = 200_000, 16
_USUAL_TICKETS_AHEAD = 2  # as in torch
_MOST_TICKETS_AHEAD = 4  # of several steps each


class Workers:
    """Makes batches in `num_workers` processes, or with none in this one."""

    def __init__(self, pipeline: Pipeline, options: Mapping[str, Any]) -> None:
        for name in _STREAM_SETTINGS.keys() & options.keys():
            if options[name] is not None:
                raise UsageError(
                    f"StreamLoader takes no {name}: the stream makes whole batches. "
                    f"Pass {_STREAM_SETTINGS[name]} to the TrajectoryStream."
                )
        if not options.get("in_order", True):
            raise UsageError("in_order=False would make steps uncountable, and a resume wrong.")
        self._pipeline, self._options = pipeline, options
        self._tickets = _Tickets()
        settings = {
            "persistent_workers": options["num_workers"] > 0,
            "generator": torch.Generator(),  # or each iter() would draw from the global one
            **options,
            "batch_size": None,
            "sampler": self._tickets,
            "collate_fn": _as_it_is,
        }
        if options["num_workers"] > 0 and options.get("prefetch_factor") is None:
            settings["prefetch_factor"] = self._tickets_ahead()
        self._loader = DataLoader(_Desk(pipeline), **settings)

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self._pipeline, self._options)

    def batches(self, leg: Assignment, steps: range, counters: Counters) -> Iterator[Any]:
        if not self._loader.num_workers:
            yield from self._here(leg, steps, counters)
            return
        if is_first := self._tickets.leg is None:
            self._pipeline.load_kernels()  # forked workers inherit them
        if self._options.get("generator") is None:
            # Seeds the workers' global generators, for users' code that ignores `batch.rng`.
            key = key_of(self._pipeline.planner.batching.seed, leg.epoch, leg.rank, steps.start)
            self._loader.generator.manual_seed(int(key) >> 1)
        self._tickets.leg, self._tickets.steps = leg, steps
        self._tickets.size = self._steps_a_ticket(len(steps))
        replies = iter(self._loader)
        if is_first:
            # Were its queues collected in a reference cycle with it, torch could not tell the
            # workers to stop, and would wait 5 s for each. This keeps them out of any cycle.
            weakref.finalize(self, id, getattr(replies, "_index_queues", None))
        for batches, counts in replies:
            for name, count in zip(_COUNTED, counts, strict=True):
                setattr(counters, name, getattr(counters, name) + count)
            yield from batches

    def _steps_a_ticket(self, left: int) -> int:
        """A trip through the DataLoader's queues costs as much as making a small batch, so those
        travel several at a time. A user's code may be slow, and would hold up the first."""
        if not self._pipeline.is_built_in:
            return 1
        return max(1, min(self._small_steps(), left // (4 * self._loader.num_workers)))

    def _tickets_ahead(self) -> int:
        """Batches are handed out in order, so a worker with short ones idles behind a worker with
        a long one unless it can run ahead. A user's collate may cost a descriptor a tensor."""
        if not self._pipeline.has_built_in_collate or (small := self._small_steps()) < 2:
            return _USUAL_TICKETS_AHEAD
        return _MOST_TICKETS_AHEAD if self._pipeline.is_built_in else small

    def _small_steps(self) -> int:
        """How many steps take little memory between them, and keep all that the workers have
        under way within half a window. Further apart, they would evict each other's blocks."""
        planner = self._pipeline.planner
        tickets = _MOST_TICKETS_AHEAD * self._options["num_workers"]
        points = min(_FEW_POINTS, planner.batching.window_points // (2 * tickets))
        steps = points * planner.schedule(1).steps // int(planner.table.points.sum())
        return min(steps, _FEW_STEPS)

    def _here(self, leg: Assignment, steps: range, counters: Counters) -> Iterator[Any]:
        feeder = Feeder(self._pipeline, counters)
        batches = (feeder.batch(leg, step) for step in steps)
        try:
            if self._loader.pin_memory:
                pinning = {"pin_memory": True, "generator": self._loader.generator}
                batches = DataLoader(_Made(batches), None, collate_fn=_as_it_is, **pinning)  # type: ignore[assignment]
            yield from batches
        finally:
            feeder.close()


class _Tickets(Sampler[tuple[Assignment | None, range]]):
    leg: Assignment | None = None
    steps = range(0)
    size = 1

    def __iter__(self) -> Iterator[tuple[Assignment | None, range]]:
        leg, steps, size = self.leg, self.steps, self.size
        return ((leg, steps[start : start + size]) for start in range(0, len(steps), size))


class _Desk(Dataset[Any]):
    """In a worker: turns a ticket into its batches, with what reading has cost since the last."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._counters, self._reported = Counters(), Counters()
        self._feeder: Feeder | None = None

    def __getitem__(self, ticket: tuple[Assignment, range]) -> tuple[list[Any], list[int]]:
        if self._feeder is None:
            info = get_worker_info()
            assert info is not None
            self._feeder = Feeder(self._pipeline, self._counters, info.id, info.num_workers)
        leg, steps = ticket
        batches = [self._feeder.batch(leg, step) for step in steps]
        before, self._reported = self._reported, replace(self._counters)
        return batches, [getattr(self._reported, name) - getattr(before, name) for name in _COUNTED]


class _Made(torch.utils.data.IterableDataset[Any]):
    """Batches that only need a DataLoader to pin them."""

    def __init__(self, batches: Iterator[Any]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Any]:
        return self._batches


def _as_it_is(item: Any) -> Any:
    return item
