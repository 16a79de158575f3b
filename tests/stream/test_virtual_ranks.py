"""With virtual ranks, an optimizer step has the same batches on any number of real ranks."""

import pytest

from tests.stream.guarantees import loaders, stored_walks, take
from trajfeed.shards import UsageError
from trajfeed.stream import Crop, Downsample, Mix, StreamLoader, TrajectoryStream

WAYS = [
    {"batch_size": 6},
    {"max_points": 100},
    {"max_points": 120, "pack": 40, "transform": [Downsample(0.3), Crop(max_length=40)]},
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return stored_walks(tmp_path_factory.mktemp("data"), 400)


def optimizer_steps(batches, accumulation):
    steps = range(0, len(batches[0]), accumulation)
    return [[batch for own in batches for batch in own[at : at + accumulation]] for at in steps]


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("way", WAYS, ids=lambda way: ",".join(way))
def test_any_world_size_takes_the_steps_of_the_virtual_one_also_across_resumes(data, way, mixed):
    source = Mix({"a": data[:300], "b": data[300:]}, "equal", one_source=True) if mixed else data
    settings = {"window_points": 500, **way}
    expected = optimizer_steps(take(loaders(source, 4, **settings))[0], 1)
    found, state = [], None
    for world_size, steps in ((1, 2), (4, 3), (2, None)):
        ranks = loaders(source, world_size, state, virtual_ranks=4, **settings)
        group = ranks[0].accumulation
        assert group == 4 // world_size
        assert (len(ranks[0]), ranks[0].step) == (len(expected) * group, len(found) * group)
        batches, state = take(ranks, steps and steps * group)
        found += optimizer_steps(batches, group)
    assert found == expected


def test_a_state_inside_a_group_loads_only_on_the_same_world_size(data):
    settings = {"batch_size": 6, "virtual_ranks": 4}
    whole = take(loaders(data, 2, **settings))[0]
    for steps in (1, 3):
        state = take(loaders(data, 2, **settings), steps)[1]
        assert take(loaders(data, 2, state, **settings))[0] == [own[steps:] for own in whole]
        with pytest.raises(UsageError, match="inside a group of accumulated batches"):
            len(loaders(data, 4, state, **settings)[0])
    with pytest.raises(UsageError, match="virtual_ranks=4, but this stream has virtual_ranks=8"):
        loaders(data, 2, state, batch_size=6, virtual_ranks=8)


def test_a_world_size_that_does_not_divide_is_refused_at_the_first_use(data):
    stream = TrajectoryStream(data, batch_size=6, virtual_ranks=4, rank=0, world_size=3)
    for use in (len, list, lambda stream: list(iter(StreamLoader(stream)))):
        with pytest.raises(UsageError, match="evenly among 3 ranks"):
            use(stream)
