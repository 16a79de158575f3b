"""Both t2vec examples, briefly: two ranks for an epoch, then resumed by one for another."""

import re

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.stream.training.launch import run_python
from trajfeed.shards import write
from trajfeed.shards.synthetic import taxi_trips

TRIPS = 301
PLAIN, LIGHTNING = "examples/t2vec.py", "examples/t2vec_lightning.py"


def losses_in(output):
    found = re.findall(r"epoch (\d+): validation loss ([\d.]+)", output)
    return {int(epoch): float(loss) for epoch, loss in found}


def embeddings_in(out):
    table = pq.read_table(out / "embeddings").sort_by("id")
    return table["id"].to_pylist(), np.array(table["embedding"].to_pylist())


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """For each example and launch, its validation losses and its embeddings."""
    folder = tmp_path_factory.mktemp("r")
    write(taxi_trips(TRIPS), url := folder / "trips")
    write(taxi_trips(1, first=TRIPS), url, split="val", append=True)  # so one rank gets a filler

    def run(script, out, epochs, *more, ranks=None):
        flags = [url, "--out", folder / out, "--epochs", epochs, "--max-points", 1000, *more]
        output = run_python([script, *flags, "--save-every", 3], folder, ranks=ranks)
        return losses_in(output), *embeddings_in(folder / out)

    return {
        PLAIN: [run(PLAIN, "a", 1, "--workers", 1, ranks=2), run(PLAIN, "a", 2)],
        LIGHTNING: [run(LIGHTNING, "b", 1, "--devices", 2), run(LIGHTNING, "b", 2)],
    }


@pytest.mark.parametrize("script", [PLAIN, LIGHTNING])
def test_a_second_run_goes_on_from_the_checkpoint_and_learns_more(runs, script):
    (first, *_), (second, *_) = runs[script]
    assert (list(first), list(second)) == ([0], [1])
    assert second[1] < first[0]


@pytest.mark.parametrize("script", [PLAIN, LIGHTNING])
def test_each_trip_gets_one_embedding(runs, script):
    for _, ids, vectors in runs[script]:
        assert ids == sorted(map(str, range(TRIPS)))
        assert vectors.shape == (TRIPS, 64)
        assert len(np.unique(vectors, axis=0)) > 0.9 * TRIPS


def test_both_examples_train_the_same_model(runs):
    for plain, lightning in zip(runs[PLAIN], runs[LIGHTNING], strict=True):
        assert lightning[0] == pytest.approx(plain[0], abs=2e-4)
        np.testing.assert_allclose(lightning[2], plain[2], atol=1e-4)
