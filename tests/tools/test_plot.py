import math
import sys
from collections import Counter

import pytest

from tests.stream.transforms.samples import still, walks
from trajfeed.shards import Dataset, StorageError, Trajectory, UsageError, open_dataset, write
from trajfeed.shards.progress import silent
from trajfeed.tools.commands.plot import plot

image = pytest.importorskip("matplotlib.image")


def overview_of(dataset, max_points=10**9):
    from trajfeed.shards.plotting.overview import survey

    return survey(dataset.source, dataset.schema, max_points, 0, silent)


def test_the_command_writes_a_picture(cli, tmp_path):
    write(walks(), tmp_path / "d")
    cli("plot", tmp_path / "d", "-o", tmp_path / "p.png", "--downsample", 0.2, "--seed", 3)
    assert image.imread(tmp_path / "p.png").std() > 0.1


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize(
    "items",
    [
        *(walks(kind) for kind in ("meridian", "pole", "planar", "locations")),
        [Trajectory([(1, 2)])],
    ],
)
def test_any_kind_of_data_is_drawn_under_any_name(items, tmp_path):
    write(items, tmp_path / r"$\broken{$")
    plot(str(tmp_path / r"$\broken{$"), str(tmp_path / "p.SVG"))
    assert "trajectories" in (tmp_path / "p.SVG").read_text()


def test_the_map_counts_each_point_where_it_is():
    dataset = Dataset.from_items([Trajectory([(10, 50)] * 7 + [(10.1, 50.2)] * 3)])
    overview = overview_of(dataset)
    left, right, bottom, top = overview.extent
    for (lon, lat), count in {(10, 50): 7, (10.1, 50.2): 3}.items():
        up, across = (lat - bottom) / (top - bottom), (lon - left) / (right - left)
        assert overview.density[math.floor(up * 80), math.floor(across * 80)] == count


@pytest.mark.parametrize("kind", ["porto", "meridian"])
def test_neither_a_stray_point_nor_the_180th_meridian_shrinks_the_map(kind):
    trips = [Trajectory(item.seq) for item in walks(kind, [100] * 20)]
    overview = overview_of(Dataset.from_items([*trips, Trajectory([(0, 0)])]))
    assert overview.extent[1] - overview.extent[0] < 0.2
    assert overview.density.sum() > 1990
    assert overview.lengths == Counter({100: 20, 1: 1})


def test_a_large_dataset_is_read_only_in_part(tmp_path):
    write(still(200, 10), tmp_path / "d", block_points=100)
    assert 250 <= overview_of(open_dataset(tmp_path / "d"), 250).points < 400


def test_a_wrong_output_or_a_missing_library_is_explained(tmp_path, monkeypatch):
    write(walks(), tmp_path / "d")
    (tmp_path / "p.png").write_text("mine")
    with pytest.raises(StorageError, match="--overwrite"):
        plot(str(tmp_path / "d"), str(tmp_path / "p.png"))
    assert (tmp_path / "p.png").read_text() == "mine"
    with pytest.raises(UsageError, match="must end in"):
        plot(str(tmp_path / "d"), str(tmp_path / "p.txt"))
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(UsageError, match="pip install matplotlib"):
        plot(str(tmp_path / "d"), str(tmp_path / "q.png"))
