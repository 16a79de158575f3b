"""`TrajectoryStream`: one rank's batches, as a torch dataset."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.context import get_spawning_popen
from typing import Any, TypeAlias

from torch.utils.data import IterableDataset, get_worker_info

from trajfeed.shards.dataset import Dataset, open_dataset
from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.storage.address import Url
from trajfeed.shards.storage.counters import Counters
from trajfeed.shards.units import whole_number
from trajfeed.stream.checkpoint.state import load_state, save_state
from trajfeed.stream.collates.pad import PadCollate
from trajfeed.stream.delivery.shared_epoch import SharedEpoch
from trajfeed.stream.delivery.topology import Topology
from trajfeed.stream.feed.feeder import Feeder
from trajfeed.stream.feed.pipeline import Pipeline
from trajfeed.stream.integrations.misuse import check_callers
from trajfeed.stream.plan.batching import Batching
from trajfeed.stream.plan.position import Position
from trajfeed.stream.plan.rank_plan import Assignment

Transform: TypeAlias = Callable[[TrajectoryBatch], TrajectoryBatch]


class TrajectoryStream(IterableDataset[Any]):
    """Whole batches of `source`, a `Dataset` or its URL, for this rank.

    The epoch is computed from the block table: each rank reads its own share, a window of about
    `window_points` at a time, shuffles it, sorts it by length if `bucket`, and cuts it into
    batches. Memory is about two windows. Over all ranks and workers each trajectory comes once,
    every rank takes `len()` steps, and the batches do not depend on the number of workers.

    A batch has at most `batch_size` rows, and rows × longest length is at most `max_points`; give
    either or both. `planned_length` maps a stored length to the length after `transform`, for
    transforms that crop or resample. `drop_last` drops the rows that fill no whole step. `collate`
    is `PadCollate()` by default.

    `rank` and `world_size` are the data-parallel ones: by default torch.distributed's, else `RANK`
    and `WORLD_SIZE`, else 0 and 1.

    Wrap it in a `StreamLoader`, or in `DataLoader(stream, batch_size=None)`; with the latter, call
    `set_epoch` before each epoch.
    """

    def __init__(
        self,
        source: Dataset | Url,
        *,
        batch_size: int | None = None,
        max_points: int | None = None,
        planned_length: Callable[[int], float] | None = None,
        transform: Transform | Sequence[Transform] | None = None,
        collate: Callable[[TrajectoryBatch], Any] | None = None,
        shuffle: bool = True,
        bucket: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        window_points: int = Batching.window_points,
        rank: int | None = None,
        world_size: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        batching = Batching(
            batch_size, max_points, planned_length, shuffle, bucket, drop_last, seed, window_points
        )
        self._topology = Topology(rank, world_size)
        if not isinstance(source, Dataset):
            source = open_dataset(source, storage_options=storage_options)
        elif storage_options:
            raise UsageError("storage_options go with a URL. Pass them to open_dataset instead.")
        collate = PadCollate() if collate is None else collate
        self._pipeline = Pipeline(source, batching, transform, collate)
        self._pipeline.planner.schedule(world_size or 1)  # refuses a drop_last that leaves nothing
        self._epoch = SharedEpoch()

    def __len__(self) -> int:
        """The steps of an epoch: the same on every rank, and known without reading a shard."""
        return self._pipeline.planner.schedule(self._topology.find()[1]).steps

    @property
    def mean_batch_size(self) -> float:
        """Trajectories per rank and step. Divide a loss that is summed over rows by it."""
        batching = self._pipeline.planner.batching
        if batching.drop_last and batching.batch_size:
            return float(batching.batch_size)
        return len(self._pipeline.dataset) / (len(self) * self._topology.find()[1])

    def set_epoch(self, epoch: int) -> None:
        """Choose the order and the noise of the iterations that follow, in workers too."""
        self._epoch.set(whole_number("epoch", epoch, 0))

    def __iter__(self) -> "_Steps":
        rank, world_size = self._topology.find()
        check_callers(self, self._topology)
        fetched = getattr(get_worker_info(), "dataset", None) is self
        epoch = self._epoch.for_worker() if fetched else self._epoch.cell.epoch
        return _Steps(self, Assignment(epoch, (), world_size, rank))

    def __getstate__(self) -> dict[str, Any]:
        if get_spawning_popen() is not None:  # a spawned worker cannot see these callers
            check_callers(self, self._topology)
        return vars(self)


class _Steps(Iterator[Any]):
    """One process's part of an epoch. torchdata's StatefulDataLoader saves and restores it."""

    def __init__(self, stream: TrajectoryStream, leg: Assignment) -> None:
        info = get_worker_info()
        self._worker, self._workers = (info.id, info.num_workers) if info else (0, 1)
        self._pipeline, self._cell, self._leg = stream._pipeline, stream._epoch.cell, leg
        self._feeder = Feeder(self._pipeline, Counters(), self._worker, self._workers)
        self._step, self._steps = self._worker, len(stream)
        self._state: dict[str, Any] | None = None

    def __next__(self) -> Any:
        if self._step >= self._steps:
            self._feeder.close()
            raise StopIteration
        if self._worker == 0:
            self._watch_for_a_repeated_epoch()
        batch = self._feeder.batch(self._leg, self._step)
        self._step += self._workers
        return batch

    def __del__(self) -> None:
        self._feeder.close()

    def state_dict(self) -> dict[str, Any]:
        if self._state is None:  # this is called after every batch
            self._state = save_state(self._pipeline, Position(self._leg.epoch))
        return {
            "stream": self._state,
            "processes": [self._leg.world_size, self._workers],
            "step": self._step,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        position = load_state(self._pipeline, state.get("stream", state))
        if state.get("processes") != (own := [self._leg.world_size, self._workers]):
            raise UsageError(
                f"The state was saved with [ranks, workers] = {state.get('processes')}, but there "
                f"are now {own}. Only a StreamLoader can resume on other numbers."
            )
        own_steps = range(self._worker, self._steps + self._workers, self._workers)
        if type(step := state.get("step")) is not int or step not in own_steps:
            raise UsageError(
                f"The state is damaged: worker {self._worker} of {self._workers} cannot be at "
                f"step {step!r} of {self._steps}. Load another checkpoint."
            )
        self._leg, self._step = self._leg._replace(epoch=position.epoch), step
        self._state = None

    def _watch_for_a_repeated_epoch(self) -> None:
        if self._step == 0 and self._cell.used and self._pipeline.planner.batching.shuffle:
            warnings.warn(
                f"Epoch {self._leg.epoch} is starting again, with the same order and noise. Call "
                "stream.set_epoch(epoch) before each epoch, or use a StreamLoader.",
                stacklevel=3,
            )
        if self._step + self._workers >= self._steps and self._cell.epoch == self._leg.epoch:
            self._cell.used = True
