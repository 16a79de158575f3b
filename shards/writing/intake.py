"""Taking in a program's trajectories: as tables, checked, and all with the same columns."""

import contextlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import pyarrow as pa

from trajfeed.shards.errors import DataError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.columns import TIMESTAMP, from_arrow, to_arrow
from trajfeed.shards.model.convert import batch_to_table, in_runs, items_to_table
from trajfeed.shards.model.schema import ColumnSpec, conform, guess_time_unit
from trajfeed.shards.writing.survey import Survey

_PIECE_BYTES = 16_000_000
_BYTES_A_TABLE = 4000


def tables_of(items: Any) -> Iterator[tuple[pa.Table, str]]:
    """Anything that `write` takes, as small tables, each with the unit of its numeric times."""
    unit = None
    for table in _coalesced(_tables(items)):
        if "ts_seq" in table.column_names:  # TrajDL leaves its unit open
            unit = unit or guess_time_unit(table)
        yield table, unit or "us"


def admit(table: pa.Table, survey: Survey, time_unit: str) -> pa.Table:
    """`table` as it is stored beside the rows that `survey` has seen."""
    table = fit_columns(conform(table, time_unit), survey.columns)
    lengths = survey.inspect(table)
    if not lengths.all():
        raise DataError(
            f"Trajectory {survey.admitted + int(lengths.argmin())} (counting from 0) has no "
            "points. Leave empty ones out, or use build, which drops and counts them."
        )
    survey.admitted += len(table)
    return table


def _tables(items: Any) -> Iterator[pa.Table]:
    if hasattr(items, "tables"):
        items = items.tables()
    if (
        _is_arrow(items)
        or isinstance(items, str | TrajectoryBatch)
        or not isinstance(items, Iterable)
    ):
        items = [items]
    for is_arrow, run in groupby(items, _is_arrow):
        for part in run if is_arrow else in_runs(run):
            table = _as_table(part)
            step = max(1, len(table) * _PIECE_BYTES // max(table.nbytes, 1))
            yield from (table.slice(start, step) for start in range(0, len(table), step))


def _as_table(part: Any) -> pa.Table:
    if isinstance(part, TrajectoryBatch):
        return batch_to_table(part)
    try:
        if isinstance(part, list):
            return items_to_table(part)
        if not hasattr(part, "iloc"):
            return pa.table(part)
        if "seq" in part:  # Arrow takes lists of pairs, but not (n, 2) arrays
            part = part.assign(seq=[s.tolist() if hasattr(s, "tolist") else s for s in part["seq"]])
        return pa.Table.from_pandas(part, preserve_index=any(part.index.names))
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(f"A column must hold values of one kind: {error}") from None


def _coalesced(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Tiny tables joined, since each costs time and memory beyond its bytes."""
    for _, run in groupby(tables, lambda table: table.schema):
        pending, size = [], 0
        for table in run:
            pending.append(table)
            size += table.nbytes + _BYTES_A_TABLE
            if size >= _PIECE_BYTES // 8:
                yield pa.concat_tables(pending)
                pending, size = [], 0
        if pending:
            yield pa.concat_tables(pending)


def _is_arrow(item: object) -> bool:
    """An Arrow table or record batch, or a pandas or Polars table."""
    return hasattr(item, "__arrow_c_stream__") and len(getattr(item, "shape", ())) == 2


def fit_columns(table: pa.Table, columns: tuple[ColumnSpec, ...]) -> pa.Table:
    """`table` with the columns of the rows before it, as far as that loses nothing.

    Whatever still differs is left for the survey to report.
    """
    if not columns or table.schema.equals(pa.schema([column.field for column in columns])):
        return table
    fitted = {}
    for column in columns:
        if column.name in table.column_names:
            fitted[column.name] = _cast(table[column.name].combine_chunks(), column)
        elif column.name == "time" or column.kind == "trajectory":
            fitted[column.name] = pa.nulls(len(table), column.field.type)
    return conform(
        pa.table({**fitted, **{n: table[n] for n in table.column_names if n not in fitted}})
    )


def _cast(array: pa.Array, column: ColumnSpec) -> pa.Array:
    is_list = pa.types.is_list(array.type)
    values = array.flatten() if is_list else array
    if is_list != (column.kind == "point"):
        return array
    target = column.field.type.value_type if is_list else column.field.type
    if values.type == pa.int64() and target == TIMESTAMP:  # as a batch holds it
        values = to_arrow("time", from_arrow(values))
        return pa.ListArray.from_arrays(array.offsets, values) if is_list else values
    numbers = all(pa.types.is_integer(t) or pa.types.is_floating(t) for t in (values.type, target))
    if values.type == target or not (numbers or values.null_count == len(values)):
        return array
    with contextlib.suppress(pa.ArrowException):
        if numbers:  # in memory, NaN stands for a null integer
            values = pa.array(values.to_numpy(zero_copy_only=False), from_pandas=True)
            if not (cast := values.cast(target)).cast(values.type).equals(values):
                return array
        else:
            cast = pa.nulls(len(values), target)
        return pa.ListArray.from_arrays(array.offsets, cast) if is_list else cast
    return array
