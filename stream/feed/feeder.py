"""Making the batch of any step, with the next window read ahead in the background."""

from concurrent.futures import Future
from functools import partial
from typing import Any

from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.keys import key_of
from trajfeed.shards.storage.background import Background
from trajfeed.shards.storage.counters import Counters
from trajfeed.stream.feed.gather import Gatherer
from trajfeed.stream.feed.pipeline import Pipeline
from trajfeed.stream.plan.rank_plan import Assignment, RankPlan, Window
from trajfeed.stream.plan.window import Arrangement, arrange


class Feeder:
    """Belongs to one process, which is `worker` of its rank's `workers`. Holds two windows."""

    def __init__(
        self, pipeline: Pipeline, counters: Counters, worker: int = 0, workers: int = 1
    ) -> None:
        self._pipeline, self._counters = pipeline, counters
        self._worker, self._workers = worker, workers
        self._background = Background(pipeline.blocks.width)
        self._blocks: dict[int, Future[TrajectoryBatch]] = {}
        self._course: RankPlan | None = None
        self._open: tuple[tuple[int, int], Arrangement, Gatherer] | None = None

    def batch(self, leg: Assignment, step: int) -> Any:
        if self._course is None or self._course.leg != leg:
            self._course, self._open = RankPlan(self._pipeline.planner, leg), None
        name, number, pieces = self._course.locate(step)
        if self._open is None or self._open[0] != name:
            self._open = None  # frees the old window before the new one is waited for
            try:
                self._open = name, *self._enter(self._course, name, step)
            except BaseException:
                self.close()  # so that another try reads afresh
                raise
        _, arrangement, gatherer = self._open
        return self._pipeline.finish(gatherer.batch(*arrangement.span(number, pieces)))

    def close(self) -> None:
        self._background.cancel()
        self._blocks, self._open = {}, None

    def _enter(
        self, course: RankPlan, name: tuple[int, int], step: int
    ) -> tuple[Arrangement, Gatherer]:
        window, planner = course.window(name), self._pipeline.planner
        is_first = not self._blocks
        self._hold(window)
        if is_first:  # while the blocks are on their way
            self._pipeline.load_kernels()
        blocks = [self._blocks[piece.block].result() for piece in window.pieces]
        lengths = [block.lengths for block in blocks]
        arrangement = arrange(planner, course.run, window.pieces, lengths, window.batches)
        key = key_of(planner.batching.seed, course.leg.epoch)
        gatherer = Gatherer(blocks, arrangement.rows, key)
        if following := course.window_after(step):
            self._hold(following)
        return arrangement, gatherer

    def _hold(self, window: Window) -> None:
        """Keep or request this window's blocks, and let go of all others."""
        wanted = [piece.block for piece in window.pieces]
        # Each worker starts at another block, so that they share the decoding through the cache.
        turn = self._worker * len(wanted) // self._workers
        held, self._blocks = self._blocks, {}
        for block in set(held).difference(wanted):
            held.pop(block).cancel()
        pipeline, shared = self._pipeline, self._workers > 1
        for block in wanted[turn:] + wanted[:turn]:
            read = partial(pipeline.blocks.read, block, pipeline.columns, self._counters, shared)
            self._blocks[block] = held.get(block) or self._background.submit(read)
