import pickle
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas
import polars
import pyarrow as pa
import pytest
import torch

from trajfeed.shards import DataError, LocSeq, Trajectory, TrajectoryBatch, UsageError
from trajfeed.shards.model.convert import as_batch
from trajfeed.shards.model.keys import draw_each, fold, key_of, permutation, uniform


@pytest.fixture
def batch():
    return TrajectoryBatch(
        [0, 2, 3, 6],
        {"lon": range(6), "lat": np.arange(6) + 10, "loc": list("abcabd")},
        trajectory_columns={"entity_id": ["007", None, "7"], "fare": [1.5, 2.5, 3.5]},
    )


def test_a_batch_reads_as_columns_and_as_trajectories(batch):
    assert (len(batch), batch.lengths.tolist()) == (3, [2, 1, 3])
    assert batch["lon"].dtype == np.float64
    assert batch["loc"].tolist() == list("abcabd")
    assert batch.seq[-1].tolist() == [[3, 13], [4, 14], [5, 15]]
    assert batch.entity_id.tolist() == ["007", None, "7"]
    assert [(len(t), t.index, t["fare"]) for t in batch] == [(2, 0, 1.5), (1, 1, 2.5), (3, 2, 3.5)]
    assert repr(batch[0]) == "Trajectory(2 points, entity_id='007')"


def test_dropping_points_keeps_every_column_aligned_and_the_input_unchanged(batch):
    kept = batch.keep_points(batch["lon"] % 2 == 0)
    assert kept.offsets.tolist() == [0, 1, 2, 3]
    assert (kept["lat"].tolist(), kept["loc"].tolist()) == ([10, 12, 14], ["a", "c", "b"])
    assert batch.num_points == 6


@pytest.mark.parametrize(
    ("choice", "index"),
    [([2, 0, 2], [2, 0, 2]), ([True, False, True], [0, 2]), ([-1], [2]), ([], [])],
)
def test_taken_rows_keep_their_index_points_and_randomness(batch, choice, index):
    keyed = batch.with_keys(1, 2)
    taken = keyed.take(choice)
    assert taken.index.tolist() == index
    for new, old in enumerate(index):
        assert taken.seq[new].tolist() == batch.seq[old].tolist()
        assert taken.rng(new).random() == keyed.rng(old).random()


def test_a_row_draws_by_seed_epoch_and_index(batch):
    draws = [batch.with_keys(s, e).rng(r).random() for s in (0, 1) for e in (0, 1) for r in (0, 1)]
    assert len(set(draws)) == 8


def test_a_batch_from_no_stream_draws_from_torchs_generator(batch):
    torch.manual_seed(3)
    first, second = batch.rng(0).random(), batch.rng(0).random()
    torch.manual_seed(3)
    assert batch.rng(0).random() == first != second


def test_wrong_columns_are_refused_by_name(batch):
    with pytest.raises(DataError, match="'speed' has 2 values, but needs 6"):
        batch.with_columns(speed=[1, 2])
    with pytest.raises(DataError, match="'fare' cannot be both"):
        batch.with_columns(fare=range(6))
    with pytest.raises(UsageError, match="6 booleans"):
        batch.keep_points([0, 1])
    with pytest.raises(KeyError, match=r"no column 'time'.*lon, lat, loc"):
        batch["time"]
    with pytest.raises(DataError, match=r"shape \(n, 2\)"):
        Trajectory([1, 2, 3])
    with pytest.raises(DataError, match="'time' has 1 values for 2 points"):
        Trajectory([[0, 0], [1, 1]], time=[5])


def test_every_way_to_write_a_time_gives_the_same_microseconds():
    noon = datetime(2020, 1, 1, 12)
    ways = [
        [noon],
        [noon.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=8)))],
        np.array([noon], "datetime64[s]"),
        np.array([noon], "datetime64[ns]"),
        [1_577_880_000_000_000],
        ["2020-01-01T13:00:00+01:00"],
        pandas.Series([noon]).dt.tz_localize("UTC"),
    ]
    assert {int(Trajectory([[0, 0]], time=way).time[0]) for way in ways} == {1_577_880_000_000_000}


def test_locations_and_ids_are_text():
    sequence = LocSeq([7, "007"], 12, id=1372636858620000589)
    assert (sequence.seq, sequence.entity_id) == (["7", "007"], "12")
    assert sequence.id == "1372636858620000589"
    assert isinstance(as_batch([sequence])[0], LocSeq)


def test_a_pickled_batch_leaves_the_rest_of_its_dictionary_behind():
    names = [f"venue {n}" for n in range(5000)]
    small = TrajectoryBatch(range(5001), {"loc": names}).take([3, 4])
    data = pickle.dumps(small)
    assert len(data) < 2000
    assert pickle.loads(data)["loc"].tolist() == ["venue 3", "venue 4"]


def test_the_generator_is_splitmix64():
    # The first outputs of the reference algorithm for the seed 1234567.
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert draw_each(np.uint64(1234567), np.arange(3)).tolist() == expected


def test_draws_are_uniform_and_folded_keys_are_unrelated():
    keys = draw_each(key_of(0), np.arange(4000))
    first, second = (np.array([uniform(key, 0) for key in k]) for k in (keys, fold(keys, 0)))
    assert np.histogram(first, 10, (0, 1))[0] == pytest.approx(400, abs=70)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05
    assert sorted(permutation(key_of(1), 100)) == list(range(100))


@pytest.mark.parametrize(
    "seq",
    [
        pa.array([1, None, 3]),
        pandas.Series([1, None, 3], dtype="Int64"),
        pandas.Series(["1", None, "3"]),
        polars.Series([1, None, 3]),
        polars.Series(["1", None, "3"], dtype=polars.Categorical),
        np.ma.masked_equal([1, -999, 3], -999),
        [1.0, np.nan, b"3"],
    ],
)
def test_a_missing_location_stays_missing_and_its_neighbours_stay_whole(seq):
    assert LocSeq(seq).seq == ["1", None, "3"]


def test_values_come_out_of_tensors_and_are_copied():
    speeds = np.zeros(1)
    columns = {"label": torch.tensor(4), "speed": speeds, "w": torch.ones(1, requires_grad=True)}
    item = Trajectory(torch.ones(1, 2), torch.tensor(3), id=np.nan, columns=columns)
    speeds[:] = 9
    assert (item.entity_id, item.id, item["label"]) == ("3", None, 4)
    assert (item["speed"].tolist(), item["w"].tolist()) == ([0], [1])
