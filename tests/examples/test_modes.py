"""The example of travel modes."""

import csv
from statistics import mean

from examples import modes
from trajfeed.shards import build

KINDS = {"31.0": "tug", "37.0": "pleasure", "60.0": "passenger"}
"""Some of the AIS codes for a ship's type."""


def test_the_rarest_made_up_mode_is_recognised_too():
    assert min(modes.main(["--folds", "2", "--steps", "80"]).values()) > 0.8


def test_the_kinds_of_real_ships_are_told_apart_better_than_by_chance(real_data, tmp_path):
    file = real_data / "ais" / "new_york_harbor.csv"
    build(file, tmp_path / "ships")
    with open(file, newline="") as rows:
        kinds = {row["MMSI"]: KINDS.get(row["VesselType"], "") for row in csv.DictReader(rows)}
    lines = [f"{ship},{kind}\n" for ship, kind in kinds.items()]
    (tmp_path / "kinds.csv").write_text("entity_id,mode\n" + "".join(lines))
    recall = modes.main([str(tmp_path / "ships"), str(tmp_path / "kinds.csv"), "--steps", "100"])
    assert recall.keys() == set(KINDS.values())
    assert mean(recall.values()) > 1 / 3 + 0.15
