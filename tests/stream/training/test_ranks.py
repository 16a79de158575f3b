"""Real gloo ranks under torchrun. Starting them is slow, so each launch serves several tests.

The launches are of 3, then 2, then 4 ranks, and one epoch is handed on through all of them.
"""

import multiprocessing
import os
from itertools import islice

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from tests.stream.training.batches import (
    BY_POINTS,
    BY_SIZE,
    ROWS,
    epochs_of,
    noisy_stream,
    record,
    records,
    rows_in,
)
from tests.stream.training.launch import launch
from trajfeed.shards import UsageError, open_dataset, write
from trajfeed.shards.synthetic import taxi_trips
from trajfeed.stream import StreamLoader

BATCHINGS = {"size": BY_SIZE, "points": BY_POINTS}
METHODS = ("fork", "spawn", "forkserver")


def join_group():
    """Afterwards only the process group knows the rank, as under Lightning or mp.spawn."""
    rank, world_size = (int(os.environ.pop(name)) for name in ("RANK", "WORLD_SIZE"))
    dist.init_process_group("gloo", rank=rank, world_size=world_size)


def in_step(batches):
    """Records, with an all-reduce at each step, which fails unless every rank is at that step."""
    found = []
    for step, batch in enumerate(batches):
        dist.all_reduce(total := torch.tensor(step))
        assert total == step * dist.get_world_size()
        found.append(record(batch))
    dist.all_reduce(total := torch.tensor(-1))
    assert total == -dist.get_world_size()
    return found


def relay(trips, states, steps):
    """Goes on from `states` for some steps, or to the end."""
    found = {}
    for name, settings in BATCHINGS.items():
        loader = StreamLoader(noisy_stream(trips, **settings), num_workers=1)
        if states:
            loader.load_state_dict(states[name]["state"])
        found[name] = {"batches": in_step(islice(loader, steps)), "state": loader.state_dict()}
    return found


def three_ranks(trips):
    loaders = {name: StreamLoader(noisy_stream(trips, **s)) for name, s in BATCHINGS.items()}
    join_group()
    if dist.get_rank() == 0:
        next(iter(loaders["size"]))
    epochs = {name: [in_step(loader) for _ in range(2)] for name, loader in loaders.items()}
    lengths = {name: len(loader) for name, loader in loaders.items()}
    return {"epochs": epochs, "len": lengths, "relay": relay(trips, None, 3)}


def two_ranks(trips, states):
    stream = noisy_stream(trips, **BY_POINTS)
    options = {"num_workers": 2, "persistent_workers": True}
    loaders = {m: DataLoader(stream, None, multiprocessing_context=m, **options) for m in METHODS}
    loaders["loader"] = StreamLoader(stream, multiprocessing_context="forkserver", **options)
    multiprocessing.set_forkserver_preload(["trajfeed.stream"])
    join_group()
    epochs = {name: [] for name in loaders}
    for epoch in range(3):
        stream.set_epoch(epoch)
        for name, loader in loaders.items():
            epochs[name].append(in_step(loader))
    return {"epochs": epochs, "relay": relay(trips, states, 5)}


def four_ranks(trips, one_shard, three_rows, states):
    join_group()
    found = {"relay": relay(trips, states, None)}
    for name, url in {"one shard": one_shard, "three rows": three_rows}.items():
        found[name] = [
            in_step(DataLoader(noisy_stream(url, **BY_SIZE), None, num_workers=3)),
            in_step(StreamLoader(noisy_stream(url, **BY_POINTS), num_workers=3)),
        ]
    pair = noisy_stream(trips, rank=dist.get_rank() // 2, world_size=2)
    return found | {"tensor parallel": in_step(StreamLoader(pair))}


@pytest.fixture(scope="module")
def three(trips, tmp_path_factory):
    return launch(3, three_ranks, tmp_path_factory.mktemp("r"), trips=trips)


@pytest.fixture(scope="module")
def two(trips, three, tmp_path_factory):
    return launch(2, two_ranks, tmp_path_factory.mktemp("r"), trips=trips, states=three[0]["relay"])


@pytest.fixture(scope="module")
def four(trips, two, tmp_path_factory):
    folder = tmp_path_factory.mktemp("r")
    urls = {"one_shard": folder / "one", "three_rows": folder / "three"}
    for url, rows in zip(urls.values(), (101, 3), strict=True):
        write(taxi_trips(rows), url)
        assert len(open_dataset(url).files) == 1
    return launch(4, four_ranks, folder, trips=trips, states=two[0]["relay"], **urls)


@pytest.mark.parametrize("name", BATCHINGS)
def test_three_ranks_stay_in_step_on_a_prime_number_of_skewed_trips(three, name):
    for epoch in range(2):
        runs = [rank["epochs"][name][epoch] for rank in three]
        assert rows_in(*runs) == list(range(ROWS))
        assert {len(run) for run in runs} == {rank["len"][name] for rank in three} == {len(runs[0])}


@pytest.mark.parametrize("name", [*METHODS, "loader"])
def test_workers_find_their_rank_and_epoch_under_any_start_method(trips, two, name):
    for rank, found in enumerate(two):
        alone = noisy_stream(trips, rank=rank, world_size=2, **BY_POINTS)
        assert found["epochs"][name] == epochs_of(alone, 3)
    assert rows_in(*(found["epochs"][name][2] for found in two)) == list(range(ROWS))


@pytest.mark.parametrize("name", BATCHINGS)
def test_a_run_resumed_on_3_then_2_then_4_ranks_sees_every_trip_once(three, two, four, name):
    legs = [[rank["relay"][name] for rank in ranks] for ranks in (three, two, four)]
    assert rows_in(*(rank["batches"] for leg in legs for rank in leg)) == list(range(ROWS))
    assert all(rank["state"] == leg[0]["state"] for leg in legs for rank in leg)
    places = [(leg[0]["state"]["epoch"], leg[0]["state"]["history"]) for leg in legs]
    assert places == [(0, [[3, 3]]), (0, [[3, 3], [2, 5]]), (1, [])]


@pytest.mark.parametrize(("name", "rows", "fillers"), [("one shard", 101, 0), ("three rows", 3, 1)])
def test_four_ranks_of_three_workers_share_too_little_data(four, name, rows, fillers):
    for runs in zip(*(rank[name] for rank in four), strict=True):
        assert rows_in(*runs) == list(range(rows))
        assert all(batch["rows"] or batch["fillers"] for run in runs for batch in run)
        assert sum(batch["fillers"] for run in runs for batch in run) == fillers


def test_ranks_that_pass_the_same_rank_get_the_same_batches(four):
    a, b, c, d = (rank["tensor parallel"] for rank in four)
    assert (a, c) == (b, d)
    assert rows_in(a, c) == list(range(ROWS))


def accelerated(trips, folder):
    from accelerate import Accelerator, DataLoaderConfiguration

    loader = StreamLoader(noisy_stream(trips, **BY_POINTS), num_workers=1)
    accelerator = Accelerator(cpu=True)
    model, prepared = accelerator.prepare(torch.nn.Linear(1, 1), loader)
    accelerator.register_for_checkpointing(prepared)
    found = {"batches": []}
    for batch in prepared:
        accelerator.backward(model(batch.lengths[:, None].float()).sum())
        found["batches"].append(record(batch))
        if loader.step == 4:
            accelerator.save_state(folder)
    accelerator.wait_for_everyone()
    accelerator.load_state(folder)
    found["resumed"] = records(prepared)

    # Rank 0 alone reads when Accelerate dispatches, so the other rank must not wait for it here.
    for dispatch in [False, True][: 1 + accelerator.is_main_process]:
        other = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(False, dispatch))
        twice = other.prepare(DataLoader(noisy_stream(trips), None if dispatch else 1))
        with pytest.raises(UsageError) as refusal:
            next(iter(twice))
        found[f"dispatch={dispatch}"] = str(refusal.value)
    return found


@pytest.fixture(scope="module")
def accelerate(trips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("r")
    return launch(2, accelerated, folder, trips=trips, folder=folder / "state")


def test_accelerate_leaves_the_loader_alone_and_resumes_it(accelerate):
    assert rows_in(*(rank["batches"] for rank in accelerate)) == list(range(ROWS))
    assert all(rank["resumed"] == rank["batches"][4:] for rank in accelerate)


@pytest.mark.parametrize("dispatch", [False, True])
def test_a_dataloader_that_accelerate_would_shard_again_is_refused(accelerate, dispatch):
    assert "Accelerate would shard it again" in accelerate[0][f"dispatch={dispatch}"]
