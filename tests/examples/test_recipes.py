"""The short training examples, and the benchmark of the transforms that they use."""

import json
from statistics import mean

import pytest

from benchmarks import transforms as benchmark
from examples import contrastive, masked, tuler
from trajfeed.shards import write
from trajfeed.shards.synthetic import taxi_trips
from trajfeed.stream import transforms


@pytest.fixture(scope="module")
def trips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes") / "trips"
    write(taxi_trips(100), folder)
    return str(folder)


def test_tuler_learns_synthetic_users():
    accuracy, baseline = tuler.main(["--epochs", "2"])
    assert accuracy > 3 * baseline


def test_tuler_beats_the_commonest_user_on_gowallas_latest_days(real_data, cli, tmp_path):
    flags = "--segment day --min-length 5 --split train=0.8,test=0.2 --split-by entity-time"
    cli("build", real_data / "gowalla" / "checkins_10k.txt", "-o", tmp_path / "d", *flags.split())
    accuracy, baseline = tuler.main([str(tmp_path / "d")])
    assert accuracy > baseline + 0.05


@pytest.mark.parametrize("example", [masked, contrastive])
def test_the_loss_falls_on_synthetic_data_and_a_url_works(example, trips):
    losses = example.main(["--steps", "20"])
    assert mean(losses[-3:]) < mean(losses[:3]) - 0.3
    assert len(example.main([trips, "--steps", "7"])) == 7


def test_the_benchmark_gives_a_cost_for_every_transform(tmp_path):
    figures = json.loads(json.dumps(benchmark.run(0.001, 1, tmp_path)))
    assert {name.partition("(")[0] for name in figures["ns_per_point"]} >= set(transforms.__all__)
    assert "T2VecCollate" in benchmark.show(figures)
