"""pandas and Polars tables, in the types that people keep times in."""

import numpy as np
import pytest

from tests.shards.building.built import at, build_from
from trajfeed.shards import UsageError

pd = pytest.importorskip("pandas")

TIMES = pd.Series([at(10), at(0)]).dt.tz_localize(None)
PLACES = pd.DataFrame({"user": "a", "lon": [9.0, 8.0], "lat": 47.0})
FRAMES = {
    "an index without a name": PLACES.set_index(pd.DatetimeIndex(TIMES)),
    "periods": PLACES.assign(time=TIMES.dt.to_period("s")),
    "a date and a time of day": PLACES.assign(date=TIMES.dt.normalize(), time=TIMES.dt.time),
    "durations": PLACES.assign(time=TIMES - pd.Timestamp(0)),
}


@pytest.mark.parametrize("name", FRAMES)
def test_times_are_found_and_order_the_points(tmp_path, name):
    (row,) = build_from(tmp_path, FRAMES[name]).rows
    assert (row["lon"], row["time"]) == ([8, 9], [at(0), at(10)])


def test_short_durations_keep_their_unit_and_are_stored_in_seconds(tmp_path):
    elapsed = TIMES - TIMES.min()
    (row,) = build_from(tmp_path, PLACES.assign(time=elapsed, wait=elapsed), keep="wait").rows
    assert [time.timestamp() for time in row["time"]] == row["wait"] == [0, 10]


def test_arrays_of_pairs_may_begin_with_a_gap(tmp_path):
    built = build_from(tmp_path, pd.DataFrame({"points": [None, np.array([[8.0, 47], [9, 48]])]}))
    assert (built.column("lon"), built.report.dropped) == ([[8, 9]], {"empty": 1})


def test_one_column_is_not_a_table(tmp_path):
    with pytest.raises(UsageError, match="whole table"):
        build_from(tmp_path, PLACES["lon"])
