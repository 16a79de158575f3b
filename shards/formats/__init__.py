"""Shard formats. A new one is a file with a `ShardFormat`, and a line in this table."""

from trajfeed.shards.formats.arrow import ArrowFormat
from trajfeed.shards.formats.contract import ShardFormat
from trajfeed.shards.formats.parquet import ParquetFormat
from trajfeed.shards.formats.tar import TarFormat

FORMATS: dict[str, ShardFormat] = {
    "parquet": ParquetFormat(),
    "arrow": ArrowFormat(),
    "tar": TarFormat(),
}
