"""Parquet and Arrow files that others wrote, read as if they were our shards."""

from collections.abc import Sequence

import pyarrow as pa

from trajfeed.shards.formats.arrow import ArrowFormat
from trajfeed.shards.formats.contract import EncodedBlock, ForeignFormat
from trajfeed.shards.formats.parquet import ParquetFormat
from trajfeed.shards.model.schema import ALIASES, ColumnSpec, conform
from trajfeed.shards.model.trajectory import position_columns

FOREIGN_FORMATS: dict[str, ForeignFormat] = {"parquet": ParquetFormat(), "arrow": ArrowFormat()}


def decode_conformed(
    format: str, block: EncodedBlock, columns: Sequence[ColumnSpec], time_unit: str
) -> pa.Table:
    """At least `columns` of a block of an indexed file, under our names and in stored types."""
    present = FOREIGN_FORMATS[format].schema(block.footer).names
    # The position is always read: it gives the lengths of rows whose other lists are null.
    wanted = {column.name for column in columns} | set(position_columns(present) or ("seq",))
    names = [name for name in present if wanted & {name, *ALIASES.get(name, ())}]
    return conform(FOREIGN_FORMATS[format].decode_foreign(block, names), time_unit)
