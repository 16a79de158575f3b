import re
import socket
from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.shards.views.reference import START, duration, rows_of
from trajfeed.shards import Dataset, Trajectory, UsageError


def ids(view):
    return [item.id for item in view]


@pytest.mark.parametrize(
    ("where", "test"),
    [
        ("duration > 100", lambda row: duration(row) > 100),
        ("duration > INTERVAL 100 SECOND", lambda row: duration(row) > 100),
        ("duration > '100 seconds'", lambda row: duration(row) > 100),
        (
            "end_time < '2020-01-01 05:00'",
            lambda r: r["time"][-1] and r["time"][-1].hour < 5 and r["time"][-1].day == 1,
        ),
        ("hour(start_time) = 3", lambda row: row["time"][0] and row["time"][0].hour == 3),
        ("entity_id = 'o''hara' -- a comment", lambda row: row["entity_id"] == "o'hara"),
        ("KIND IS NULL", lambda row: row["kind"] is None),
        ("NOT kind = 1", lambda row: row["kind"] in (2, 3)),
        ("index % 2 = 0 AND id != 'offset'", lambda row: row["index"] % 2 == 0),
        ("true", lambda row: True),
    ],
)
def test_a_condition_keeps_the_rows_for_which_it_is_true(data, where, test):
    assert ids(data.filter(where)) == [row["id"] for row in rows_of(data) if test(row)] != []


def test_a_condition_on_runs_sees_each_runs_own_offset_and_times(data):
    runs = data.sliding(3)
    kept = runs.filter("offset % 2 = 1 AND duration = 40 AND length = 3")
    assert rows_of(kept) == [row for row in rows_of(runs) if row["offset"] % 2] != []


def test_a_stored_column_outranks_a_computed_one_of_the_same_name():
    ships = Dataset.from_items(
        Trajectory([(0, 0)] * n, id=n, columns={"Length": 100 - n, "duration": n}) for n in (1, 2)
    )
    assert ids(ships.filter("Length = 99")) == ids(ships.filter("duration = 1")) == ["1"]
    assert ids(ships.filter("length = 2")) == ["2"]


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("length >", "syntax error"),
        ("", "fails"),
        ("speed > 1", '"speed".*The columns are: length'),
        ("lon > 1", "'lon' has a value for each point"),
        ("entity_id = bus", "single quotes"),
        ("length", "true or false"),
        ("length > 1; SELECT 2", "fails"),
        ("length > 1, length < 5", "fails"),
        ("length > avg(length)", "fails"),
        ("row_number() OVER () < 5", "window function"),
        ("random() < 0.5", r"random.*sample\(\)"),
        ("start_time > now() - INTERVAL 1 DAY", "uses now"),
        ("start_time > current_date", "uses current_date"),
    ],
)
def test_a_bad_condition_names_its_cause_before_any_block_is_read(stored, decoded, where, cause):
    for dataset in (stored, stored[:0]):
        with pytest.raises(UsageError, match=cause):
            dataset.filter(where)
    assert decoded == []


def test_a_condition_that_fails_on_a_value_names_it(data):
    with pytest.raises(UsageError, match="convert string 't0'"):
        data.filter("id::INT > 3")


def test_a_condition_reads_and_writes_no_file(data, tmp_path):
    (tmp_path / "ids.csv").write_text("id\nt1\n")
    for where in (
        f"id IN (SELECT id FROM '{tmp_path}/ids.csv')",
        f"true; COPY (SELECT 1) TO '{tmp_path}/out.csv'",
        f"true) ; COPY (SELECT 1) TO '{tmp_path}/out.csv' --",
        f"true FROM read_csv('{tmp_path}/ids.csv')",
    ):
        with pytest.raises(UsageError):
            data.filter(where)
    assert [path.name for path in tmp_path.iterdir()] == ["ids.csv"]


def test_a_condition_reaches_no_network(data):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/ids.csv"
        for where in (f"id IN (SELECT id FROM '{url}')", f"true FROM read_csv('{url}')"):
            with pytest.raises(UsageError):
                data.filter(where)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_ids_and_names_are_values_whatever_they_hold():
    odd = ["x' OR '1'='1", '"; DROP TABLE t; --', "007", "7", "%"]
    data = Dataset.from_items(
        Trajectory([(0, 0)], text, id=text, columns={odd[1]: text}) for text in odd
    )
    for text in odd:
        assert ids(data.filter(ids=text)) == ids(data.filter(entities=[text])) == [text]
        assert ids(data.partition(odd[1])[text]) == [text]
    for seven in (7, [7.0], np.array([7]), pd.Series([7]), pa.array([7]), {7}, np.int64(7)):
        assert ids(data.filter(ids=seven)) == ["7"]
    assert len(data.filter(ids=[])) == 0


def test_a_time_may_be_written_in_any_usual_way(data):
    expected = [r["id"] for r in rows_of(data) if r["time"][0] and r["time"][0].day == 2]
    for moment in (
        "2020-01-02",
        "2020-01-02T01:00+01:00",
        "2020-01-02 00:00:00Z",
        date(2020, 1, 2),
        datetime(2020, 1, 2),
        np.datetime64("2020-01-02"),
        pd.Timestamp("2020-01-01 19:00", tz="America/New_York"),
        int(START.timestamp() + 86_400) * 10**6,
    ):
        assert ids(data.filter(time=(moment, None))) == expected != []


def test_a_box_may_lie_across_the_date_line_and_an_unknown_point_is_not_inside():
    paths = [[(179, 0), (-179, 1)], [(179, 0), (0, 0)], [(179, 0), (np.nan, np.nan)]]
    data = Dataset.from_items(Trajectory(path, id=n) for n, path in enumerate(paths))
    assert ids(data.filter(bbox=(179, 0, -179, 1))) == ["0"]
    assert ids(data.filter(bbox=np.array([-180, -90, 180, 90]))) == ["0", "1"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"length": 20}, "(least, most)"),
        ({"length": (50, 20)}, "least length first"),
        ({"length": ("a", 2)}, "(least, most)"),
        ({"time": "2020"}, "(from, to)"),
        ({"time": ("yesterday", None)}, "(from, to)"),
        ({"time": ("2021-01-01", "2020-01-01")}, "earlier time first"),
        ({"time": (1577836800, 1577923200)}, "Unix seconds"),
        ({"bbox": (1, 2, 3)}, "(min_lon, min_lat, max_lon, max_lat)"),
        ({"bbox": (39, 116, 41, 117)}, "order"),
        ({"where": np.ones(120, bool)}, "select()"),
        ({"where": lambda batch: batch["lon"] > 1}, "one for each trajectory"),
        ({"where": lambda batch: batch.lengths}, "booleans"),
    ],
)
def test_a_bad_argument_is_explained(data, arguments, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        data.filter(**arguments)


def test_a_missing_column_is_named():
    bare = Dataset.from_items(pa.table({"loc": [["a"]]}))
    for make, name in [
        (lambda: bare.filter(time=(None, None)), "'time'"),
        (lambda: bare.filter(bbox=(0, 0, 1, 1)), "lon and lat"),
        (lambda: bare.filter(ids=[1]), "'id'"),
        (lambda: bare.filter("duration > 1"), "duration"),
        (lambda: bare.sample(0.5, by="user"), "'user'"),
        (lambda: bare.partition("loc"), "'loc' has many"),
        (bare.leave_last_out, "'entity_id'"),
    ]:
        with pytest.raises(UsageError, match=name):
            make()


def test_a_function_cannot_end_a_scan_early_without_a_word(data):
    with pytest.raises(RuntimeError, match="StopIteration"):
        data.filter(lambda batch: next(iter([])))
