"""`virtual_ranks=4` under real DDP, on 4, 2 and 1 processes, with one run handed on through all."""

import contextlib
from itertools import islice

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from tests.stream.training.batches import BY_POINTS, ROWS, noisy_stream, record, rows_in
from tests.stream.training.language import packed_mixture
from tests.stream.training.launch import launch
from trajfeed.stream import StreamLoader

STREAMS = {
    "plain": lambda trips: noisy_stream(trips, virtual_ranks=4, **BY_POINTS),
    "packed mixture": lambda trips: packed_mixture(trips, virtual_ranks=4),
}
SIZES, STEPS = (4, 2, 1), 15
SHARES = {4: 3, 2: 4, 1: STEPS - 7}  # the optimizer's steps that each takes of the shared run


def train(stream, steps, file=None):
    """Each optimizer step's batches on this rank, and the weights."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)
    model = DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    loader = StreamLoader(stream, num_workers=int(dist.get_world_size() == 2))
    parts, seen = {"model": model, "optimizer": optimizer, "loader": loader}, [[]]
    with contextlib.suppress(FileNotFoundError):
        for name, state in (torch.load(file) if file else {}).items():
            parts[name].load_state_dict(state)
    for batch in islice(loader.endless(), steps * loader.accumulation):
        is_last = loader.step % loader.accumulation == 0
        with contextlib.nullcontext() if is_last else model.no_sync():
            errors = model(batch.lengths[:, None] / 50)[:, 0] - batch.index % 3
            loss = (errors.square() * batch.valid).sum() / stream.mean_batch_size
            (loss / loader.accumulation).backward()
        seen[-1].append(record(batch))
        if is_last:
            optimizer.step()
            optimizer.zero_grad()
            seen.append([])
    if file and dist.get_rank() == 0:
        torch.save({name: part.state_dict() for name, part in parts.items()}, file)
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
    return {"steps": seen[:-1], "weights": weights, "len": len(stream) // loader.accumulation}


def on_ranks(trips, folder):
    dist.init_process_group("gloo")
    share = SHARES[dist.get_world_size()]
    return {
        name: {
            "whole": train(make(trips), STEPS),
            "share": train(make(trips), share, f"{folder}/{name}.pt"),
        }
        for name, make in STREAMS.items()
    }


@pytest.fixture(scope="module")
def launches(trips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("r")
    return {size: launch(size, on_ranks, folder, trips=trips, folder=folder) for size in SIZES}


def steps_of(ranks, name, run):
    """Each optimizer step's batches, of all ranks."""
    together = zip(*(rank[name][run]["steps"] for rank in ranks), strict=True)
    return [[batch for batches in step for batch in batches] for step in together]


@pytest.mark.parametrize("name", STREAMS)
def test_every_optimizer_step_has_the_same_batches_on_any_world_size(launches, name):
    steps, first = steps_of(launches[4], name, "whole"), launches[4][0][name]["whole"]
    assert [len(step) for step in steps] == [4] * STEPS
    assert rows_in(*steps[: first["len"]]) == list(range(ROWS))
    for ranks in launches.values():
        assert steps_of(ranks, name, "whole") == steps
        assert ranks[-1][name]["whole"]["weights"] == pytest.approx(first["weights"], abs=1e-5)


@pytest.mark.parametrize("name", STREAMS)
def test_a_run_resumed_on_other_world_sizes_takes_the_steps_of_an_unbroken_one(launches, name):
    shared = [step for size in SIZES for step in steps_of(launches[size], name, "share")]
    assert shared == steps_of(launches[4], name, "whole")
    last, unbroken = launches[1][0][name]["share"], launches[4][0][name]["whole"]
    assert last["weights"] == pytest.approx(unbroken["weights"], abs=1e-5)
    assert last["weights"] != pytest.approx(launches[2][0][name]["share"]["weights"], abs=1e-3)
