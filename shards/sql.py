"""DuckDB, set up so that it downloads nothing and that users' text stays text."""

from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa


def connect(
    *, folder: Path | None = None, memory: int | None = None, threads: int = 1, zone: str = "UTC"
) -> duckdb.DuckDBPyConnection:
    """A database in memory. With a `folder`, it spills there; without, it touches no file."""
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "threads": threads,
        "temp_directory": str(folder or ""),
        "python_enable_replacements": False,
    }
    if memory:
        settings["memory_limit"] = f"{memory}B"
    connection = duckdb.connect(config=settings)
    connection.execute("SET enable_progress_bar = false")
    # ICU knows a fixed offset only as GMT+08:00.
    connection.execute(f"SET TimeZone = {literal('GMT' + zone if zone[0] in '+-' else zone)}")
    if folder is None:
        connection.execute("SET enable_external_access = false")
    return connection


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def evaluate(connection: duckdb.DuckDBPyConnection, expression: str, table: pa.Table) -> pa.Array:
    """The value of one SQL `expression` for each row of `table`."""
    query = connection.from_arrow(table).select(duckdb.SQLExpression(expression))
    return query.to_arrow_table().column(0).combine_chunks()
