"""Parquet and Arrow files that others wrote, read as if they were our shards."""

from collections.abc import Set

import pyarrow as pa

from trajfeed.shards.formats.arrow import ArrowFormat
from trajfeed.shards.formats.contract import EncodedBlock, ForeignFormat
from trajfeed.shards.formats.parquet import ParquetFormat
from trajfeed.shards.model.schema import ALIASES, conform

FOREIGN_FORMATS: dict[str, ForeignFormat] = {"parquet": ParquetFormat(), "arrow": ArrowFormat()}


def decode_conformed(
    format: str, block: EncodedBlock, wanted: Set[str], time_unit: str
) -> pa.Table:
    """At least the `wanted` columns of an indexed block, under our names and in stored types."""
    present = FOREIGN_FORMATS[format].schema(block.footer).names
    names = [name for name in present if wanted & {name, *ALIASES.get(name, ())}]
    return conform(FOREIGN_FORMATS[format].decode_foreign(block, names), time_unit)
