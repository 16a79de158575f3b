"""The kinds of file that `export` writes. Each takes tables with one trajectory a row."""

import json
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from trajfeed.shards.catalog.names import EXPORT_MARK
from trajfeed.shards.errors import UsageError
from trajfeed.shards.exporting.cells import FORMULA, PLAIN_NUMBER, as_text_cell
from trajfeed.shards.model.columns import wrap_numbers

Writer = Callable[[Iterable[pa.Table], pa.NativeFile, str], None]
"""Takes the tables, the open file, and the name of the column that holds the split, if any."""


def write_csv(tables: Iterable[pa.Table], file: pa.NativeFile, split_column: str) -> None:
    """A point a row. `trajectory` numbers the trajectories, whose ids may repeat or be missing."""
    done = 0
    for table in tables:
        lists = [field.name for field in table.schema if pa.types.is_list(field.type)]
        owners = pc.list_parent_indices(table[lists[0]].combine_chunks())
        numbers = wrap_numbers(np.arange(done, done + len(table))).take(owners)
        columns = {unused_name("trajectory", table.column_names): numbers}
        for name in table.column_names:
            if name not in lists:
                columns[name] = _for_csv(table[name].combine_chunks()).take(owners)
        columns |= {name: _for_csv(table[name].combine_chunks().flatten()) for name in lists}
        if not done:
            file.write((",".join(map(_header_cell, columns)) + "\n").encode())
        pyarrow.csv.write_csv(
            pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=False)
        )
        done += len(table)


def write_parquet(tables: Iterable[pa.Table], file: pa.NativeFile, split_column: str) -> None:
    """A trajectory a row, in the stored types, and marked so that `build` keeps every column."""
    writer = None
    for table in tables:
        if writer is None:
            schema = table.schema.with_metadata({EXPORT_MARK: split_column})
            writer = pq.ParquetWriter(file, schema, compression="zstd")
        writer.write_table(table)
    if writer:
        writer.close()


def write_geojson(tables: Iterable[pa.Table], file: pa.NativeFile, split_column: str) -> None:
    """A feature a trajectory, with the other point columns as lists among its properties."""
    separator = b""
    file.write(b'{"type":"FeatureCollection","features":[\n')
    for table in tables:
        if not {"lon", "lat"} <= set(table.column_names):
            raise UsageError(
                "GeoJSON holds longitudes and latitudes, and this dataset has none. Export it as "
                "CSV or Parquet."
            )
        columns = {name: _for_json(table[name].combine_chunks()) for name in table.column_names}
        for values in zip(*columns.values(), strict=True):
            properties = dict(zip(columns, values, strict=True))
            points = list(zip(properties.pop("lon"), properties.pop("lat"), strict=True))
            # A LineString must have two positions.
            kind, shape = ("LineString", points) if len(points) > 1 else ("Point", points[0])
            geometry = {"type": kind, "coordinates": shape}
            feature = {"type": "Feature", "geometry": geometry, "properties": properties}
            text = json.dumps(feature, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
            file.write(separator + text.encode())
            separator = b",\n"
    file.write(b"\n]}\n")


WRITERS: dict[str, Writer] = {"csv": write_csv, "parquet": write_parquet, "geojson": write_geojson}


def unused_name(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _iso(times: pa.Array) -> pa.Array:
    text = times.cast(pa.timestamp("us")).cast(pa.string())
    text = pc.replace_substring(pc.replace_substring(text, ".000000", ""), " ", "T")
    return pc.binary_join_element_wise(text, "Z", "")


def _for_csv(values: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(values.type):
        return _iso(values)
    if values.type != pa.string():
        return values
    runs = pc.and_not(
        pc.match_substring_regex(values, f"^(?:{FORMULA})"),
        pc.match_substring_regex(values, f"^{PLAIN_NUMBER}$"),
    )
    return pc.if_else(runs, pc.binary_join_element_wise("'", values, ""), values)


def _header_cell(name: str) -> str:
    name = as_text_cell(name)
    return '"' + name.replace('"', '""') + '"' if set(name) & set(',;"\r\n\t') else name


def _for_json(values: pa.Array) -> list[Any]:
    if pa.types.is_list(values.type):
        items, offsets = _for_json(values.flatten()), values.offsets.to_pylist()
        return [items[a - offsets[0] : b - offsets[0]] for a, b in pairwise(offsets)]
    if pa.types.is_timestamp(values.type):
        values = _iso(values)
    elif pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_finite(values), values, None)
    return list(values.to_pylist())
