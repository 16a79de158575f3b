"""`StreamLoader`: a stream with workers, a count of epochs and steps, and a state to resume."""

import time
import warnings
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from trajfeed.shards.errors import UsageError
from trajfeed.shards.storage.counters import Counters
from trajfeed.shards.units import whole_number
from trajfeed.stream.checkpoint.state import load_state, save_state
from trajfeed.stream.delivery.workers import Workers
from trajfeed.stream.integrations.lightning import Fit
from trajfeed.stream.plan.position import Position
from trajfeed.stream.plan.rank_plan import Assignment, RankPlan
from trajfeed.stream.trajectory_stream import TrajectoryStream


class StreamLoader:
    """Iterates `stream` an epoch at a time. Other options go to torch's DataLoader.

    The epoch advances when its last batch is handed out. An iteration that is abandoned is
    started again by the next one, from where it began, so a peek is harmless; a loop that stops
    early on purpose calls `set_epoch`. `counters` tells what reading has cost.
    """

    batch_sampler = None  # Lightning reads it from any loader that has a `sampler`

    def __init__(
        self,
        stream: TrajectoryStream,
        *,
        num_workers: int = 0,
        pin_memory: bool = False,
        **dataloader_options: Any,
    ) -> None:
        if not isinstance(stream, TrajectoryStream):
            raise UsageError(
                f"StreamLoader takes a TrajectoryStream, not {type(stream).__name__}. "
                "Write StreamLoader(TrajectoryStream(dataset, batch_size=…))."
            )
        self.stream = stream
        self.counters = Counters()
        self._pipeline = stream._pipeline
        options = {
            "num_workers": whole_number("num_workers", num_workers, 0),
            "pin_memory": pin_memory,
        }
        self._workers = Workers(self._pipeline, {**options, **dataloader_options})
        self._start = self._position = Position(0)
        self._stream_settings = 0
        self._iteration = 0
        self._restarts: int | None = None  # None once the caller has said where to go on
        self._loaded: Position | None = None  # until the next iteration
        self._trainer_ahead = 0  # in epochs

    @property
    def epoch(self) -> int:
        return self._now().epoch

    @property
    def step(self) -> int:
        """How many batches of this epoch have been handed out, before a resume too."""
        return self._now().step

    @property
    def sampler(self) -> Any:
        """Lightning, and loops written for DistributedSampler, call `sampler.set_epoch`."""
        return SimpleNamespace(set_epoch=self._set_trainers_epoch)

    def __len__(self) -> int:
        """The steps of this epoch, on every rank. `len(loader) - loader.step` are still to come."""
        position = self._now()
        course, done = self._course(position)
        return position.step - done + course.steps

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, unless it is the current one: a loaded position is kept."""
        if whole_number("epoch", epoch, 0) != self.epoch:
            self._go_to(Position(int(epoch)))
        self._restarts = None

    def state_dict(self) -> dict[str, Any]:
        """Where the next batch is: small JSON, the same on all ranks at the same step."""
        return save_state(self._pipeline, self._now())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from `state` at the next iteration, with any number of ranks and workers."""
        self._now()
        self._loaded = load_state(self._pipeline, state)
        self._go_to(self._loaded)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so nothing is settled before the first batch is asked for: Lightning calls
        # iter() before it sets the epoch.
        self._begin()
        loaded, self._loaded = self._loaded, None
        if (fit := Fit.training_on(self)) and not self._agree_with(fit, loaded):
            return
        iteration, (course, done) = self._iteration, self._course(self._start)
        leg, counters = course.leg, self.counters
        asked = time.perf_counter()
        for batch in self._workers.batches(leg, range(done, course.steps), counters):
            done += 1
            if done < course.steps:
                self._position = Position(leg.epoch, (*leg.past, (leg.world_size, done)))
            else:
                self._go_to(Position(leg.epoch + 1))
            counters.wait_seconds += time.perf_counter() - asked
            yield batch
            if done == course.steps:
                return
            if iteration != self._iteration:
                raise UsageError(
                    "This iteration is over: the loader has been iterated again, set to another "
                    "epoch or given a state. Make a second StreamLoader to read two at once."
                )
            asked = time.perf_counter()

    def _set_trainers_epoch(self, epoch: int) -> None:
        self.set_epoch(whole_number("epoch", epoch, 0) - self._trainer_ahead)

    def _now(self) -> Position:
        """The position, after any `set_epoch` that was called on the stream instead."""
        cell = self.stream._epoch.cell
        if cell.settings != self._stream_settings:
            self._stream_settings = cell.settings
            self.set_epoch(cell.epoch)
        return self._position

    def _course(self, position: Position) -> tuple[RankPlan, int]:
        rank, world_size = self.stream._topology.find()
        past, done = position.leg(world_size)
        return RankPlan(
            self._pipeline.planner, Assignment(position.epoch, past, world_size, rank)
        ), done

    def _go_to(self, position: Position) -> None:
        self._start = self._position = position
        self._iteration += 1
        self._restarts = None

    def _begin(self) -> None:
        taken = self._now().step - self._start.step
        restarts = 0 if self._restarts is None else self._restarts + 1
        peek = restarts == 1 and taken <= 1
        if restarts and not peek and self._pipeline.planner.batching.shuffle:
            warnings.warn(
                f"Epoch {self.epoch} was left after {taken} steps and now starts again, with the "
                "same batches. If the loop stops early on purpose, call loader.set_epoch(epoch).",
                stacklevel=3,
            )
        self._go_to(self._start)
        self._restarts = restarts

    def _agree_with(self, fit: Fit, loaded: Position | None) -> bool:
        """Keep a loaded position that Lightning numbers otherwise. False: no batch is left."""
        if loaded and (resumed := fit.resume(loaded, self.epoch + self._trainer_ahead)):
            self._go_to(loaded)
            self._trainer_ahead, over = resumed
            if over:
                return False
        fit.check(len(self) - self.step, len(self.stream))
        return True
