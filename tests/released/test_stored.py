"""Stored data keeps opening. `v1/` is as format version 1 saved it, and is never rewritten."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.stored import rows
from trajfeed.shards import BuildReport, describe, open_dataset, verify, write
from trajfeed.stream import (
    Bin,
    GridTokenizer,
    LocSeqTokenizer,
    Scale,
    StreamLoader,
    T2VecCollate,
    TrajectoryStream,
)

V1 = Path(__file__).with_name("v1")
START = datetime(2024, 2, 29, tzinfo=UTC)


def sample_rows():
    """What each dataset in `v1/` holds."""
    return [
        {
            "id": f"{row:03d}",
            "entity_id": ["Åsa", "7", None][row % 3],
            "fare": row / 4,
            "lon": [-8.6 + (row + i) / 1024 for i in range(length)],
            "lat": [41.1 + (row % 4 + i) / 2048 for i in range(length)],
            "time": [START + timedelta(seconds=900 * row + 15 * i) for i in range(length)],
            "loc": [f"venue {(row + i * i) % 7}" for i in range(length)],
            "seats": [None if row == i == 2 else i for i in range(length)],
        }
        for row, length in enumerate([5, 1, 9, 3, 12, 7, 2, 8, 4, 6, 11, 3])
    ]


def sample_loader(format="parquet", **place):
    collate = T2VecCollate(GridTokenizer.load(V1 / "grid.json"))
    settings = {"max_points": 16, "window_points": 30, "seed": 7, "collate": collate}
    return StreamLoader(TrajectoryStream(V1 / format, **settings, **place))


def summary(loader):
    return [[b.index.tolist(), b.valid.tolist(), b.src.tolist(), b.target.tolist()] for b in loader]


def tokens_and_scales():
    trip = open_dataset(V1 / "parquet")[4]
    scaled = Scale.load(V1 / "scale.json")(Bin.load(V1 / "bin.json")(trip))
    return {
        "grid": GridTokenizer.load(V1 / "grid.json").tokenize_traj(trip, add_eos=True),
        "locations": LocSeqTokenizer.load(V1 / "locations.json").tokenize_loc_seq(trip),
        "scaled": scaled["lon"].round(9).tolist(),
        "binned": scaled["lat"].tolist(),
    }


@pytest.fixture(scope="module")
def expected():
    return json.loads((V1 / "expected.json").read_text())


@pytest.mark.parametrize("format", ["parquet", "arrow", "tar", "indexed"])
def test_a_saved_dataset_opens_whole_and_can_be_appended_to(format, tmp_path):
    assert rows(V1 / format) == sample_rows()
    assert verify(V1 / format) == []
    copy = shutil.copytree(V1 / format, tmp_path / "copy")
    write(open_dataset(copy), copy, append=True, shuffle=False)
    assert rows(copy) == 2 * sample_rows()


def test_a_saved_build_report_opens():
    (saved,) = describe(V1 / "built")["reports"]
    report = BuildReport.from_json(saved)
    assert (report.rows_read, report.rows_kept, report.trajectories) == (4, 3, 2)


def test_saved_tokenizers_and_scalers_give_the_same_results(expected):
    assert tokens_and_scales() == expected["results"]


@pytest.mark.parametrize("format", ["parquet", "arrow", "tar"])
def test_the_order_and_the_noise_are_exactly_these(format, expected):
    assert summary(sample_loader(format, rank=1, world_size=2)) == expected["epoch"]


@pytest.mark.parametrize("world_size", [2, 3])
def test_a_saved_state_resumes_to_the_same_batches(world_size, expected):
    loader = sample_loader(rank=1, world_size=world_size)
    loader.load_state_dict(json.loads((V1 / "state.json").read_text()))
    assert (loader.epoch, loader.step) == (3, 2)
    assert summary(loader) == expected[f"resumed on {world_size}"]
