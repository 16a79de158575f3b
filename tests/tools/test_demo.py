import os
import re
from pathlib import Path

import pytest
from torch.multiprocessing.spawn import start_processes

from trajfeed.shards import Dataset, open_dataset
from trajfeed.shards.synthetic import taxi_trips
from trajfeed.stream import GridTokenizer
from trajfeed.tools.demo import training
from trajfeed.tools.demo.folder import demo_folder
from trajfeed.tools.demo.preparation import prepare


def test_the_demo_trains_on_two_ranks_and_can_be_run_again(cli, tmp_path):
    folder = tmp_path / "a demo's folder"
    with demo_folder(str(folder)):  # what a killed demo leaves
        (folder / "trips.csv").write_text("TRIP_ID,CALL")
    prepare(folder, 50)
    (folder / "mine.txt").write_text("kept")

    environment = os.environ | {"RANK": "5", "WORLD_SIZE": "8"}  # of some job that the user is in
    result = cli("demo", folder, "--trips", 2000, "--epochs", 2, env=environment)

    assert result.stdout.count("2,000 of 2,000 trips seen exactly once") == 2
    first, last = re.search(r"went from (\S+) at the first step to (\S+)", result.stdout).groups()
    assert float(last) < 0.7 * float(first)
    assert len(open_dataset(folder / "trips")) == 2000
    assert (folder / "mine.txt").read_text() == "kept"


def train_and_look_for_threads(rank, meeting):
    trips = Dataset.from_items(taxi_trips(50))
    training._rank(rank, meeting, trips, GridTokenizer.build(trips), 1)
    names = [file.read_text() for file in Path("/proc/self/task").glob("*/comm")]
    assert not [name for name in names if "gloo" in name]


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux")
def test_a_rank_leaves_no_gloo_thread_to_abort_its_exit(tmp_path):
    start_processes(train_and_look_for_threads, (str(tmp_path / "ranks"),), 2)


@pytest.mark.parametrize(
    ("name", "message"),
    [(".", "holds other things, such as 'trips.csv'"), ("trips.csv", "is a file")],
)
def test_a_folder_that_holds_other_things_is_refused_and_untouched(cli, tmp_path, name, message):
    (tmp_path / "trips.csv").write_text("mine")
    assert message in cli("demo", tmp_path / name, status=2).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("trips.csv", "mine")]


def test_without_a_folder_nothing_is_left_behind():
    with demo_folder(None) as folder:
        (folder / "trips.csv").touch()
    assert not folder.exists()
