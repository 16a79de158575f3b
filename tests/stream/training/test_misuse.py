"""What would lose or repeat data is refused or warned of, and nothing else is."""

import pickle

import pytest
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.stream.training.batches import ROWS, noisy_stream, records, rows_in
from trajfeed.shards import UsageError, open_dataset
from trajfeed.stream import StreamLoader, TrajectoryStream

pytestmark = pytest.mark.filterwarnings(
    "error:Epoch",
    "error::pytest.PytestUnraisableExceptionWarning",
    "ignore:This DataLoader will create",
)


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
@pytest.mark.parametrize("options", [{}, {"batch_size": 4}, {"num_workers": 1}], ids=str)
def test_a_dataloader_that_would_batch_again_is_refused(trips, kind, options):
    with pytest.raises(UsageError, match=r"batch them again.*batch_size=None"):
        next(iter(kind(noisy_stream(trips), **options)))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dataloader_that_runs_out_of_order_is_refused(trips, method):
    options = {"num_workers": 2, "in_order": False, "multiprocessing_context": method}
    with pytest.raises(UsageError, match="in_order=False"):
        next(iter(DataLoader(noisy_stream(trips), None, **options)))


class Rows(IterableDataset):
    def __init__(self, stream):
        self.stream = stream

    def __iter__(self):
        return (row for batch in iter(self.stream) for row in batch.index.tolist())


def test_a_wrapper_that_takes_batches_apart_may_batch_them_again(trips):
    loader = DataLoader(Rows(noisy_stream(trips)), batch_size=7, num_workers=2, in_order=False)
    assert sorted(row for batch in loader for row in batch.tolist()) == list(range(ROWS))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 8},
        {"shuffle": True},
        {"drop_last": True},
        {"collate_fn": list},
        {"batch_sampler": [[0]]},
        {"sampler": DistributedSampler(range(9), 2, 0)},
        {"in_order": False},
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_loader_refuses_options_that_would_batch_shard_or_reorder(trips, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        StreamLoader(noisy_stream(trips), num_workers=1, **options)


def test_the_loader_says_how_to_wrap_a_dataset(trips):
    with pytest.raises(UsageError, match=r"not Dataset. Write StreamLoader\(TrajectoryStream"):
        StreamLoader(open_dataset(trips))


def test_a_repeated_epoch_is_warned_of(trips):
    loader = DataLoader(noisy_stream(trips), None)
    first = records(loader)
    with pytest.warns(UserWarning, match=r"Epoch 0 is starting again.*set_epoch"):
        assert records(loader) == first


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_notice_a_repeated_epoch_too(trips, persistent):
    loader = DataLoader(noisy_stream(trips), None, num_workers=2, persistent_workers=persistent)
    records(loader)
    with pytest.raises(UserWarning, match="starting again"):  # the forked filter makes it an error
        records(loader)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_peek_a_chosen_repeat_and_unshuffled_data_are_not_warned_of(trips, workers):
    stream = noisy_stream(trips)
    loader = DataLoader(stream, None, num_workers=workers)
    next(iter(loader))
    first = records(loader)
    stream.set_epoch(0)
    assert records(loader) == first
    validation = DataLoader(noisy_stream(trips, shuffle=False), None, num_workers=workers)
    assert records(validation) == records(validation)


def test_the_environment_gives_the_rank_unless_it_is_passed(trips, monkeypatch):
    stream, alone = noisy_stream(trips), noisy_stream(trips, rank=0, world_size=1)
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert records(stream) == records(noisy_stream(trips, rank=2, world_size=3))
    assert rows_in(records(alone)) == list(range(ROWS))


def test_a_stream_that_was_sent_to_a_rank_is_that_ranks(trips, monkeypatch):
    sent = pickle.dumps(noisy_stream(trips))
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    loader = DataLoader(pickle.loads(sent), None, num_workers=2)
    assert records(loader) == records(noisy_stream(trips, rank=2, world_size=3))


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"RANK": "1"}, "RANK=1 and WORLD_SIZE=None"),
        ({"WORLD_SIZE": "2"}, "RANK=None and WORLD_SIZE=2"),
        ({"RANK": "one", "WORLD_SIZE": "2"}, "RANK=one"),
        ({"RANK": "2", "WORLD_SIZE": "2"}, "rank must be below world_size"),
    ],
)
def test_a_half_set_environment_is_refused_once_the_rank_is_needed(
    trips, monkeypatch, environment, message
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    loader = pickle.loads(pickle.dumps(StreamLoader(noisy_stream(trips))))
    for use in (len, list):
        with pytest.raises(UsageError, match=message):
            use(loader)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": 1}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "below world_size, but they are 2 and 2"),
        ({"rank": -1, "world_size": 2}, "rank must be a whole number"),
        ({"batch_size": None}, "Pass batch_size"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"max_points": 100, "bucket": False}, "needs bucket=True"),
        ({"max_points": 100, "drop_last": True}, "cannot go with drop_last"),
        ({"drop_last": True, "rank": 0, "world_size": 64}, "leaves no step"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(trips, settings, message):
    with pytest.raises(UsageError, match=message):
        TrajectoryStream(trips, **{"batch_size": 16} | settings)
