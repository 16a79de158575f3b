"""Training with DistributedDataParallel on two real ranks."""

import hashlib
import os
import signal
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from tests.servers.s3 import new_bucket
from tests.stream.training.batches import record, records, rows_in
from tests.stream.training.launch import launch
from trajfeed.shards import build, open_dataset
from trajfeed.stream import GridTokenizer, StreamLoader, T2VecCollate, TrajectoryStream
from trajfeed.tools.demo.model import T2Vec

FORMATS = ("parquet", "arrow", "tar")


def t2vec_stream(dataset, tokenizer, **settings):
    collate = T2VecCollate(tokenizer)
    return TrajectoryStream(dataset, collate=collate, window_points=6_000, **settings)


def train(loader, tokenizer, epochs, checkpoint=None, die_at=None):
    """The batches that were trained on, and a digest of the weights."""
    torch.manual_seed(0)
    model = DistributedDataParallel(T2Vec(len(tokenizer), tokenizer.pad, width=8))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    parts, seen = {"model": model, "optimizer": optimizer, "loader": loader}, []
    if checkpoint and Path(checkpoint).exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)
    for _ in range(loader.epoch, epochs):
        for batch in loader:
            losses = model(batch.src, batch.lengths, batch.target) * batch.valid
            optimizer.zero_grad()
            (losses.sum() / loader.stream.mean_batch_size).backward()
            optimizer.step()
            seen.append(record(batch))
            if checkpoint and dist.get_rank() == 0 and loader.step % 5 == 0:
                torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
            if (loader.epoch, loader.step) == die_at:
                os.kill(os.getpid(), signal.SIGKILL)
    weights = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
    return {"batches": seen, "weights": hashlib.sha256(weights).hexdigest()}


def killed_or_resumed(trips, checkpoint, die):
    dist.init_process_group("gloo")
    tokenizer = GridTokenizer.build(open_dataset(trips), cell_size=2_000)
    stream = t2vec_stream(trips, tokenizer, max_points=900)
    if die:
        return train(StreamLoader(stream), tokenizer, 3, checkpoint, die_at=(1, 7))
    return {
        "resumed": train(StreamLoader(stream, num_workers=2), tokenizer, 3, checkpoint),
        "unbroken": train(StreamLoader(stream), tokenizer, 3),
    }


def test_a_run_killed_mid_epoch_and_resumed_ends_with_the_same_weights(trips, tmp_path):
    arguments = {"trips": trips, "checkpoint": tmp_path / "checkpoint.pt"}
    assert "SIGKILL" in launch(2, killed_or_resumed, tmp_path, fails=True, die=True, **arguments)
    for rank in launch(2, killed_or_resumed, tmp_path, die=False, **arguments):
        resumed, unbroken = rank["resumed"], rank["unbroken"]
        assert resumed["batches"] == unbroken["batches"][len(unbroken["batches"]) // 3 + 5 :]
        assert resumed["weights"] == unbroken["weights"]


def porto_everywhere(urls, grid, options):
    dist.init_process_group("gloo")
    tokenizer, found = GridTokenizer.load(grid), {}
    for name, url in urls.items():
        dataset = open_dataset(url, storage_options=options if name.startswith("s3") else None)
        loader = StreamLoader(t2vec_stream(dataset, tokenizer, batch_size=32), num_workers=2)
        found[name] = train(loader, tokenizer, 1) | {"len": len(loader)}
    return found


@pytest.fixture(scope="module")
def porto(real_data, s3_endpoint, tmp_path_factory):
    """What each rank trained on, for the Porto sample in each place and format."""
    folder, bucket, urls = tmp_path_factory.mktemp("r"), new_bucket(s3_endpoint), {}
    for place, root, options in [("disk", folder, None), ("s3", bucket.url, bucket.options)]:
        for format in FORMATS:
            url = urls[f"{place} {format}"] = f"{root}/{format}"
            settings = {"format": format, "block_points": 2_000, "storage_options": options}
            build(real_data / "porto" / "train_1k.csv", url, **settings)
    tokenizer = GridTokenizer.build(open_dataset(urls["disk parquet"]), cell_size=500)
    tokenizer.save(grid := folder / "grid.json")
    ranks = launch(2, porto_everywhere, folder, urls=urls, grid=grid, options=bucket.options)
    return ranks, urls, tokenizer


def test_the_porto_sample_comes_once_in_equal_steps_and_as_with_no_workers(porto):
    ranks, urls, tokenizer = porto
    runs = [rank["disk parquet"] for rank in ranks]
    assert rows_in(*(run["batches"] for run in runs)) == list(range(998))
    for rank, run in enumerate(runs):
        settings = {"batch_size": 32, "rank": rank, "world_size": 2}
        assert run["batches"] == records(t2vec_stream(urls["disk parquet"], tokenizer, **settings))
        assert run["len"] == len(run["batches"]) == 16


@pytest.mark.parametrize("format", FORMATS)
def test_training_from_s3_equals_training_from_disk_in_any_format(porto, format):
    for rank in porto[0]:
        assert rank[f"s3 {format}"] == rank[f"disk {format}"] == rank["disk parquet"]
