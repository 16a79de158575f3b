import os

import pytest

from tests.stream.training.batches import ROWS
from trajfeed.shards import write
from trajfeed.shards.synthetic import taxi_trips

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")  # no test needs the hub


@pytest.fixture(scope="session")
def trips(tmp_path_factory):
    """The URL of `ROWS` trips of skewed lengths, in many blocks and a few shards."""
    url = str(tmp_path_factory.mktemp("trips") / "trips")
    write(taxi_trips(ROWS), url, block_points=600, shard_points=8_000)
    return url
