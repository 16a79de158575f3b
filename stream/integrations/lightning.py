"""Lightning keeps its own count of epochs and steps. After a resume it may not be the loader's."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

from trajfeed.shards.errors import UsageError
from trajfeed.stream.integrations.callers import callers
from trajfeed.stream.plan.position import Position

_REMEDY = (
    "Lightning reads len() once, before it loads the loader's state. To resume inside an epoch on "
    "another number of ranks, pass reload_dataloaders_every_n_epochs=1 to the Trainer, and in "
    "on_load_checkpoint call loader.load_state_dict("
    "checkpoint['loops']['fit_loop']['state_dict']['combined_loader'][0]). "
    "A checkpoint from the end of an epoch needs neither."
)


@dataclass(frozen=True)
class Fit:
    """A `Trainer.fit` that asks for a first batch, and has counted `taken` in this epoch."""

    trainer: Any
    taken: int

    @classmethod
    def training_on(cls, loader: object) -> Self | None:
        found = callers("lightning", "pytorch_lightning")
        trainer, fetcher = found.get("Trainer"), found.get("_PrefetchDataFetcher")
        if trainer is None or fetcher is None:
            return None
        ours = trainer.training and trainer.train_dataloader is loader
        return cls(trainer, fetcher.fetched) if ours else None

    def resume(self, loaded: Position, epoch: int) -> tuple[int, bool] | None:
        """How far the trainer's `epoch` is ahead of `loaded`, and whether that epoch is over.

        None if the trainer does not go on from there. It gets ahead by counting an epoch as done
        when `max_steps` cuts it short, and by coming back to an epoch that has no batch left.
        """
        if self.trainer.ckpt_path is None or (loaded.step and not self.taken):
            return None
        over = bool(self.taken) and not loaded.step
        if over and epoch >= loaded.epoch and self.trainer.max_steps == -1:
            warnings.warn(
                f"Lightning resumes at batch {self.taken} of epoch {epoch}, but the checkpoint was "
                f"saved at an epoch's last batch, so it will count epoch {epoch} with no batches. "
                "Raise max_epochs by one, or resume from the end of the epoch.",
                stacklevel=2,
            )
        return epoch + over - loaded.epoch, over

    def check(self, left: int, full: int) -> None:
        """Raise unless the trainer will take the `left` batches, and `full` in later epochs."""
        trainer = self.trainer
        if not (
            isinstance(trainer.limit_train_batches, float) and trainer.limit_train_batches == 1
        ):
            return  # it was told to stop early
        counted = trainer.num_training_batches
        if counted - self.taken < left:
            raise UsageError(
                f"This epoch has {left} batches left, but Lightning would stop after "
                f"{max(counted - self.taken, 1)} and lose the rest. {_REMEDY}"
            )
        last = trainer.current_epoch + 1 == trainer.max_epochs
        if counted != full and trainer.reload_dataloaders_every_n_epochs != 1 and not last:
            raise UsageError(
                f"Later epochs have {full} batches, but Lightning would count {counted} in each, "
                f"and lose data or skip validation. {_REMEDY}"
            )
        if counted - self.taken > left:
            warnings.warn(
                f"This epoch has {left} batches left, but Lightning expects "
                f"{counted - self.taken}, so it may skip the epoch's validation. No data is lost.",
                stacklevel=2,
            )
