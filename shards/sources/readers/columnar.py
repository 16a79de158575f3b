"""Parquet (GeoParquet too), Arrow IPC, and tables that are already in memory."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trajfeed.shards.catalog.names import EXPORT_MARK
from trajfeed.shards.errors import DataError
from trajfeed.shards.sources.files import File
from trajfeed.shards.sources.rows import Fact, Job, Request, Rows, ready
from trajfeed.shards.sources.values.lists import is_list, unpack

_PLAIN = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_PLAIN[pa.float16()] = pa.float32()
_WGS84 = ("OGC:CRS84", "OGC:CRS84h", "EPSG:4326", "EPSG:4979")


def read_parquet(files: Iterable[File], request: Request) -> Iterator[Job]:
    for file in files:
        with file.open(seekable=True) as stream:
            parquet = pq.ParquetFile(_native(file, stream), buffer_size=1 << 20, pre_buffer=False)
            schema = parquet.schema_arrow
            facts = {Fact.READ_AS: "Parquet", **_geo_types(parquet), **_facts(schema, file)}
            names = _spread(schema.empty_table(), facts).column_names
            needed = [names[place] for place in request.select(names, file).values()]
            roots = [n for n in schema.names if any(f"{w}.".startswith(f"{n}.") for w in needed)]
            groups = (parquet.metadata.row_group(i) for i in range(parquet.num_row_groups))
            values = sum(
                max(group.column(i).num_values for i in range(group.num_columns))
                for group in groups
            )
            total = parquet.metadata.num_rows
            step = max(1, request.chunk_bytes // 32 * total // max(values, 1))
            batches = parquet.iter_batches(step, columns=roots, use_threads=False)
            yield from read_tables(batches, file, request, facts, total)


def read_arrow(files: Iterable[File], request: Request) -> Iterator[Job]:
    for file in files:
        with file.open(seekable=True) as stream:
            is_file = stream.peek(6)[:6] == b"ARROW1"  # type: ignore[attr-defined]
            options = pa.ipc.IpcReadOptions(use_threads=False)
            if is_file:
                reader = pa.ipc.open_file(_native(file, stream), options=options)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = reader = pa.ipc.open_stream(stream, options=options)
            facts = {Fact.READ_AS: "Arrow IPC", **_facts(reader.schema, file)}
            yield from read_tables(map(_checked, batches), file, request, facts)


def read_tables(
    tables: Iterable[pa.Table | pa.RecordBatch],
    file: File,
    request: Request,
    facts: Mapping[str, str],
    total: int = 0,
) -> Iterator[Job]:
    """Jobs for the consecutive `tables` of a file, which has `total` rows if that is known."""
    done, facts = 0, {**facts, Fact.TYPED: ""}
    for whole in tables:
        whole = _spread(pa.table(whole), facts)
        places = request.select(whole.column_names, file)
        table = pa.table({name: whole.column(place) for name, place in places.items()})
        step = max(1, len(whole) * request.chunk_bytes // max(table.nbytes, 1))
        for start in range(0, len(whole), step):
            count = min(step, len(whole) - start)
            numbers = np.arange(done + 1, done + count + 1)
            size = file.size * count // total if total else 0
            rows = Rows(table.slice(start, count), [file], numbers, "row", size=size, facts=facts)
            yield ready(rows)
            done += count


def read_memory(table: pa.Table, file: File, request: Request) -> Iterator[Job]:
    facts = {Fact.READ_AS: "a table in memory", **_facts(table.schema, file)}
    return read_tables([table], file, request, facts, len(table))


def _checked(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # IPC buffers are used as they are, so damage must not get further
    return batch


def _native(file: File, stream: IO[bytes]) -> Any:
    """What Arrow reads fastest: the path, where the file is plain and local."""
    is_plain = file.location.is_local and not file.archive and file.plain_path == file.path
    return pa.OSFile(file.path) if is_plain else stream


def _spread(table: pa.Table, facts: Mapping[str, str]) -> pa.Table:
    """`table` with structs and lists of structs as a column for each field, such as `points.x`."""
    names: list[str] = []
    columns: list[pa.Array] = []
    for name, values in zip(table.column_names, table.columns, strict=True):
        if (plain := _plain(values.type)) != values.type:
            values = values.cast(plain)
        fields = {name: values}
        if name == facts.get(Fact.GEOMETRY):
            pass
        elif pa.types.is_struct(values.type):
            fields = _spread(pa.table({name: values}).flatten(), facts)
            fields = dict(zip(fields.column_names, fields.columns, strict=True))
        elif is_list(values.type) and pa.types.is_struct(values.type.value_type):
            offsets, items = unpack(values.combine_chunks())
            fields = {
                f"{name}.{field.name}": pa.LargeListArray.from_arrays(offsets, inner)
                for field, inner in zip(items.type, items.flatten(), strict=True)
            }
        names += fields
        columns += fields.values()
    return pa.Table.from_arrays(columns, names)


def _plain(kind: pa.DataType) -> pa.DataType:
    """`kind` without the variants that Arrow's own functions, or DuckDB, do not take."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _plain(kind.value_type), kind.ordered)
    if is_list(kind) and (item := _plain(kind.value_type)) != kind.value_type:
        return pa.large_list(item)
    return _PLAIN.get(kind, kind)


def _facts(schema: pa.Schema, file: File) -> dict[str, str]:
    metadata = schema.metadata or {}
    if EXPORT_MARK in metadata:
        return {Fact.OURS: metadata[EXPORT_MARK].decode(errors="replace")}
    if b"geo" not in metadata:
        return {}
    try:
        geo = json.loads(metadata[b"geo"])
        name = geo["primary_column"]
        column = geo["columns"][name]
        facts = {Fact.READ_AS: "GeoParquet", Fact.GEOMETRY: name}
        if str(column.get("encoding")).lower() in ("polygon", "multipolygon", "multipoint"):
            raise DataError(f"{file.name} holds {column['encoding']}s, not lines or points.")
        return facts | _crs(column.get("crs", "OGC:CRS84"))
    except (LookupError, TypeError, AttributeError, RecursionError, json.JSONDecodeError) as error:
        raise DataError(f"{file.name} has damaged GeoParquet metadata: {error!r}") from None


def _geo_types(parquet: pq.ParquetFile) -> dict[str, str]:
    """The facts of a column that has Parquet's own geometry type."""
    for column in parquet.schema:
        logical = json.loads(column.logical_type.to_json())
        if logical["Type"] in ("Geometry", "Geography"):
            crs = logical.get("crs") or "OGC:CRS84"
            is_json = isinstance(crs, str) and crs.startswith("{")
            return {Fact.GEOMETRY: column.name, **_crs(json.loads(crs) if is_json else crs)}
    return {}


def _crs(crs: Any) -> dict[str, str]:
    """The fact for a CRS given by name or as PROJJSON."""
    if not isinstance(crs, dict):
        return {} if crs in _WGS84 else {Fact.CRS: f"other {crs or 'unknown'}"}
    code = "{authority}:{code}".format(**crs["id"]) if "id" in crs else ""
    planar = crs.get("type") in ("ProjectedCRS", "EngineeringCRS")
    if code in _WGS84 or (not planar and crs.get("name") in ("WGS 84", "WGS 84 (CRS84)")):
        return {}
    return {Fact.CRS: f"{'planar' if planar else 'other'} {crs.get('name', '')} {code}".strip()}
