"""Bringing a table to the columns of the rows before it."""

import contextlib

import numpy as np
import pyarrow as pa

from trajfeed.shards.model.columns import TIMESTAMP, from_arrow, to_arrow, wrap_numbers
from trajfeed.shards.model.schema import ColumnSpec, conform
from trajfeed.shards.model.vectors import unequal_vectors


def fit_columns(table: pa.Table, columns: tuple[ColumnSpec, ...]) -> pa.Table:
    """`table` with the columns of the rows before it, as far as that loses nothing.

    Whatever still differs is left for the caller to report.
    """
    if not columns or table.schema.equals(pa.schema([column.field for column in columns])):
        return table
    fitted = {}
    for column in columns:
        if column.name in table.column_names:
            fitted[column.name] = _cast(table[column.name].combine_chunks(), column)
        elif column.name == "time" or column.kind == "trajectory":
            fitted[column.name] = pa.nulls(len(table), column.field.type)
    others = {name: table[name] for name in table.column_names if name not in fitted}
    return conform(pa.table({**fitted, **others}))


def _cast(array: pa.Array, column: ColumnSpec) -> pa.Array:
    is_list = pa.types.is_list(array.type)
    values = array.flatten() if is_list else array
    if is_list != (column.kind == "point"):
        return array
    target = column.field.type.value_type if is_list else column.field.type
    if column.width or pa.types.is_fixed_size_list(values.type):
        values = _cast_vectors(values, column)
        return pa.ListArray.from_arrays(array.offsets, values) if is_list else values
    if values.type == pa.int64() and target == TIMESTAMP:  # as a batch holds it
        values = to_arrow("time", from_arrow(values))
        return pa.ListArray.from_arrays(array.offsets, values) if is_list else values
    numbers = all(pa.types.is_integer(t) or pa.types.is_floating(t) for t in (values.type, target))
    if values.type == target or not (numbers or values.null_count == len(values)):
        return array
    with contextlib.suppress(pa.ArrowException):
        if numbers:
            if pa.types.is_floating(values.type):  # in memory, NaN stands for a null integer
                values = pa.array(values.to_numpy(zero_copy_only=False), from_pandas=True)
            if not (cast := values.cast(target)).cast(values.type).equals(values):
                return array
        else:
            cast = pa.nulls(len(values), target)
        return pa.ListArray.from_arrays(array.offsets, cast) if is_list else cast
    return array


def _cast_vectors(values: pa.Array, column: ColumnSpec) -> pa.Array:
    if not (column.width and pa.types.is_fixed_size_list(values.type)):
        kind = column.field.type.value_type if column.kind == "point" else column.field.type
        return pa.nulls(len(values), kind) if values.null_count == len(values) else values
    if values.type.list_size != column.width:
        raise unequal_vectors(column.name, column.width, values.type.list_size)
    numbers = np.asarray(from_arrow(values))
    with np.errstate(all="ignore"):
        cast = numbers.astype(column.type)
        is_exact = np.array_equal(cast.astype(numbers.dtype), numbers, equal_nan=True)
    return wrap_numbers(cast) if is_exact and ((cast < 0) == (numbers < 0)).all() else values
