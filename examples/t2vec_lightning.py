"""The training of t2vec.py under Lightning, with the same flags.

    python examples/t2vec_lightning.py s3://bucket/porto --devices 8

Run it again, on any number of devices, and it goes on from its last checkpoint.
"""

from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from t2vec import T2Vec, flag_parser, open_data, write_embeddings

from trajfeed.stream import GridTokenizer, StreamLoader, T2VecCollate, TensorBatch, TrajectoryStream


class Task(lightning.LightningModule):
    def __init__(self, tokenizer: GridTokenizer, loader: StreamLoader, val: StreamLoader) -> None:
        super().__init__()
        self.model = T2Vec(tokenizer)
        self.loader, self.val = loader, val

    def train_dataloader(self) -> StreamLoader:
        return self.loader

    def val_dataloader(self) -> StreamLoader:
        return self.val

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Lightning loads this too, but only after it has read len(). That is too late when the
        # number of ranks has changed.
        states = checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"]
        self.loader.load_state_dict(states[0])

    def training_step(self, batch: TensorBatch) -> torch.Tensor:
        return self.model(batch).sum() / self.loader.stream.mean_batch_size

    def on_validation_start(self) -> None:
        self.val.set_epoch(0)  # the same noise every time

    def validation_step(self, batch: TensorBatch) -> None:
        # All ranks take the same number of steps, so the mean of these is that of the trips.
        loss = self.model(batch).sum() / self.val.stream.mean_batch_size
        self.log("val_loss", loss, batch_size=1, sync_dist=True)

    def on_train_epoch_end(self) -> None:
        if (loss := self.trainer.callback_metrics.get("val_loss")) is not None:
            self.print(f"epoch {self.current_epoch}: validation loss {loss:.4f}")


def main() -> None:
    parser = flag_parser()
    parser.add_argument("--devices", type=int, default=1)
    flags = parser.parse_args()

    train, val, tokenizer = open_data(flags.url, flags.grid)
    collate = T2VecCollate(tokenizer)
    stream = TrajectoryStream(train, max_points=flags.max_points, collate=collate)
    loader = StreamLoader(stream, num_workers=flags.workers, pin_memory=torch.cuda.is_available())
    val_loader = StreamLoader(TrajectoryStream(val, max_points=flags.max_points, collate=collate))

    torch.manual_seed(0)
    task = Task(tokenizer, loader, val_loader)
    checkpoint = flags.out / "checkpoint.ckpt"
    saver = ModelCheckpoint(
        flags.out,
        checkpoint.stem,
        every_n_train_steps=flags.save_every,
        enable_version_counter=False,
    )
    trainer = lightning.Trainer(
        devices=flags.devices,
        max_epochs=flags.epochs,
        reload_dataloaders_every_n_epochs=1,  # an epoch resumed on other ranks has its own length
        callbacks=[saver],
        logger=False,
    )
    trainer.fit(task, ckpt_path=checkpoint if checkpoint.exists() else None)
    trainer.save_checkpoint(checkpoint)
    write_embeddings(task.model.to(trainer.strategy.root_device), train, tokenizer, flags.out)


if __name__ == "__main__":
    main()
