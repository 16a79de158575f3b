"""Fabric, Accelerate and Lightning on plain, fitted and mixed streams, in one launch of 2 ranks."""

import lightning
import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from tests.stream.training.batches import ROWS, noisy_stream, record, records, rows_in
from tests.stream.training.language import packed_mixture
from tests.stream.training.launch import launch
from trajfeed.stream import StreamLoader

QUIET = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
STREAMS = {"plain": noisy_stream, "packed mixture": packed_mixture}
GROUP = 7


class Model(torch.nn.Linear):
    def forward(self, batch):
        return super().forward(batch.lengths[:, None].float()).mean()


def under_fabric(fabric, stream, file):
    model = Model(1, 1)
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=1e-4))
    loader, seen = StreamLoader(stream, device=fabric.device), []
    for batch in loader:
        fabric.backward(model(batch))
        optimizer.step()
        seen.append(record(batch))
        if loader.step == 4:
            fabric.save(file, {"model": model, "loader": loader})
    fabric.load(file, {"model": model, "loader": (resumed := StreamLoader(stream))})
    return {"batches": seen, "resumed": records(resumed)}


def set_up_by_fabric(fabric, stream):
    with pytest.raises(TypeError, match="Only PyTorch DataLoader"):
        fabric.setup_dataloaders(StreamLoader(stream))
    return records(fabric.setup_dataloaders(DataLoader(stream, batch_size=None)))


def under_accumulate(stream):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=GROUP)
    model, loader = accelerator.prepare(Model(1, 1), StreamLoader(stream))
    syncs, seen = [], []
    for _ in range(2):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch))
            seen.append(record(batch))
            syncs += [loader.step] * accelerator.sync_gradients
            if loader.step == 2:  # a validation in between ends an epoch too, but not this one
                list(StreamLoader(stream))
    is_left = accelerator.gradient_state.in_dataloader
    return {"batches": seen[: len(stream)], "syncs": syncs, "is left": is_left}


class Task(lightning.LightningModule):
    def __init__(self, file):
        super().__init__()
        self.model, self.file, self.seen = Model(1, 1), file, []

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-4)

    def training_step(self, batch):
        self.seen.append(record(batch))
        return self.model(batch)

    def on_train_batch_end(self, outputs, batch, number):
        if number + 1 == 4:
            self.trainer.save_checkpoint(self.file)


def under_lightning(stream, file):
    found = {}
    for name, resumes in [("batches", None), ("resumed", file)]:
        trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=1, **QUIET)
        trainer.fit(task := Task(file), StreamLoader(stream), ckpt_path=resumes)
        found[name] = task.seen
    return found


class Tester(lightning.LightningModule):
    __test__ = False

    def test_step(self, batch):
        self.rows += batch.index[batch.valid].tolist()


def alone_under_lightning(trips):
    stream, found = noisy_stream(trips), []
    loaders = [StreamLoader(stream), StreamLoader(stream, num_workers=1)]
    for loader in [*loaders, DataLoader(stream, None), DataLoader(stream, None, num_workers=2)]:
        (tester := Tester()).rows = []
        lightning.Trainer(accelerator="cpu", devices=1, **QUIET).test(tester, loader, verbose=False)
        found.append(sorted(tester.rows))
    return {"rows": found, "afterwards": len(stream)}


def two_ranks(trips, folder):
    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    found = {
        name: {
            "fabric": under_fabric(fabric, make(trips), f"{folder}/fabric {name}.ckpt"),
            "accumulate": under_accumulate(make(trips)),
            "lightning": under_lightning(make(trips), f"{folder}/lightning {name}.ckpt"),
        }
        for name, make in STREAMS.items()
    }
    found["set up"] = set_up_by_fabric(fabric, noisy_stream(trips))
    if dist.get_rank() == 0:
        found["alone"] = alone_under_lightning(trips)
    return found


@pytest.fixture(scope="module")
def ranks(trips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("r")
    return launch(2, two_ranks, folder, trips=trips, folder=folder)


@pytest.mark.parametrize("trainer", ["fabric", "lightning"])
@pytest.mark.parametrize("name", STREAMS)
def test_a_trainer_gets_each_trip_once_and_resumes(ranks, name, trainer):
    runs = [rank[name][trainer] for rank in ranks]
    assert rows_in(*(run["batches"] for run in runs)) == list(range(ROWS))
    assert all(run["resumed"] == run["batches"][4:] for run in runs)


def test_fabric_sets_up_only_torchs_dataloader_and_changes_none_of_its_batches(ranks):
    assert all(rank["set up"] == rank["plain"]["fabric"]["batches"] for rank in ranks)


@pytest.mark.parametrize("name", STREAMS)
def test_accumulate_steps_at_an_epochs_end_and_counts_afresh_in_the_next(ranks, name):
    runs = [rank[name]["accumulate"] for rank in ranks]
    assert rows_in(*(run["batches"] for run in runs)) == list(range(ROWS))
    for run in runs:
        assert len(run["batches"]) % GROUP
        assert run["syncs"] == [*range(GROUP, len(run["batches"]), GROUP), 0] * 2
        assert not run["is left"]


def test_a_trainer_of_one_device_tests_on_all_rows_while_a_process_group_is_up(ranks):
    assert ranks[0]["alone"] == {"rows": [list(range(ROWS))] * 4, "afterwards": 16}
