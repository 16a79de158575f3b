"""A program gets the batches that release 0.1.0 gave it, bit for bit, and its pickles load.

That release wrote everything in `pinned/`. None of it is ever made again from later code: a digest
changes only where a wrong result is corrected.
"""

import json
import pickle

import pytest

from tests.released import pinned_cases as cases
from tests.released.pinned_cases import PINNED, digest
from trajfeed.stream import PadCollate

DIGESTS = json.loads((PINNED / "digests.json").read_text())
# NumPy's tan and arcsinh round otherwise on such a CPU, and the release gave these there.
WITHOUT_AVX512 = json.loads((PINNED / "digests_without_avx512.json").read_text())
STREAMS = cases.stream_cases()


@pytest.mark.parametrize("threads", [None, 2])
@pytest.mark.parametrize("name", STREAMS)
def test_the_batches_are_the_released_ones(name, threads):
    assert STREAMS[name]({"num_threads": threads}) in (DIGESTS[name], WITHOUT_AVX512.get(name))


@pytest.mark.parametrize(
    "name", ["collate: Views", "transform: function of batch-mates", "resume: points, on (3, 2)"]
)
@pytest.mark.parametrize(
    "options", [{"num_workers": 2}, {"num_threads": 1}, {"num_threads": 5}], ids=str
)
def test_workers_and_other_numbers_of_threads_give_the_released_batches(name, options):
    assert STREAMS[name](options) == DIGESTS[name]


@pytest.mark.parametrize("name", cases.BUILDS)
def test_a_build_gives_the_released_dataset(name, real_data, tmp_path):
    assert digest(cases.built(name, real_data, tmp_path / "built")) == DIGESTS[f"build: {name}"]


@pytest.mark.parametrize("memory_limit", ["256MB", "40kB"])
def test_write_shuffles_as_released(memory_limit, tmp_path):
    rows = cases.written(tmp_path / "written", seed=4, memory_limit=memory_limit)
    assert digest(rows) == DIGESTS["write"]


def test_pickled_transforms_and_collates_behave_as_they_did():
    steps = pickle.loads((PINNED / "steps.pickle").read_bytes())
    found = {name: cases.behaviour(name, step) for name, step in steps.items()}
    assert found == {name: DIGESTS[f"pickle: {name}"] for name in cases.picklable()}


@pytest.mark.parametrize("name", ["T2Vec", "Masked", "Views", "Tuler"])
def test_a_pickled_collate_streams_as_a_new_one(name):
    collate = pickle.loads((PINNED / "steps.pickle").read_bytes())[f"{name} collate"]
    assert digest(cases.two_epochs(batch_size=16, collate=collate)) == DIGESTS[f"collate: {name}"]


def test_pickled_tokenizers_and_data_load():
    old = pickle.loads((PINNED / "objects.pickle").read_bytes())
    trip, batch = cases.trips()[4], cases.trips().__getitems__(range(3))
    assert (old["grid"], old["places"]) == (cases.grid(), cases.places())
    assert old["grid"].tokenize_traj(old["trajectory"]) == cases.grid().tokenize_traj(trip)
    assert old["places"].tokenize_loc_seq(trip) == cases.places().tokenize_loc_seq(trip)
    assert digest(old["batch"]) == digest(old["dataset"].__getitems__(range(3))) == digest(batch)
    assert sum(map(len, cases.loader(old["dataset"], batch_size=16))) == 40
    assert old["tensors"] == PadCollate()(batch)
    assert old["retry"].deadline == 60


def test_a_pickled_dataset_stream_and_loader_go_on(tmp_path):
    data = (PINNED / "loader.pickle").read_bytes()
    old = pickle.loads(
        data.replace(b"{PINNED}", bytes(PINNED)).replace(b"{CACHE}", bytes(tmp_path))
    )
    assert digest(list(old["dataset"].batches())) == digest(list(cases.trips().batches()))
    assert digest(list(old["loader"])) == DIGESTS["pickle: loader"]
    assert digest(list(old["stream"])) == DIGESTS["pickle: stream"]
