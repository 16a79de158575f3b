from collections import Counter

import pytest

from examples import mixture
from trajfeed.shards import build, open_dataset

FILES = {
    "buses": ("bus/liverpool_route14.csv", {"id": "trip_id"}),
    "ships": ("ais/new_york_harbor.csv", {}),
    "taxis": ("porto/train_1k.csv", {}),
}


def test_real_sources_are_reweighted_at_a_resume_and_each_goes_on_fairly(real_data, tmp_path):
    for name, (file, settings) in FILES.items():
        build(real_data / file, tmp_path / name, **settings)
    sizes = {name: len(open_dataset(tmp_path / name)) for name in FILES}
    flags = [*(f"{name}={tmp_path / name}" for name in FILES), f"--checkpoint={tmp_path}/run.pt"]

    (first,) = mixture.main([*flags, "--epochs=1", "--weights", "buses=1", "ships=1", "taxis=2"])
    (second,) = mixture.main([*flags, "--epochs=2", "--weights", "buses=1", "ships=6", "taxis=1"])

    for epoch, shares in [(first, [2, 2, 4]), (second, [1, 6, 1])]:
        counts = [len(epoch[name][0]) for name in FILES]
        assert counts == pytest.approx([sum(sizes.values()) * s / 8 for s in shares], abs=2)
    for name, size in sizes.items():
        seen = Counter(first[name][0] + second[name][0])
        assert max(seen.values()) - min(seen[row] for row in range(size)) <= 1
        assert second[name][1] < first[name][1]
