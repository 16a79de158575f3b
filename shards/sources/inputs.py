"""What a build reads: files, or one table in memory."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from trajfeed.shards.errors import DataError, UsageError
from trajfeed.shards.sources.files import File
from trajfeed.shards.sources.kinds import kind_of, read_files
from trajfeed.shards.sources.layouts import Layout
from trajfeed.shards.sources.listing import list_files
from trajfeed.shards.sources.names import NAMES, stem_of
from trajfeed.shards.sources.readers.columnar import read_memory
from trajfeed.shards.sources.rows import Job, Request
from trajfeed.shards.sources.text import wide_encoding
from trajfeed.shards.storage.location import Location
from trajfeed.shards.units import format_size

_COMPRESSION = 4  # about how much text shrinks


@dataclass(frozen=True)
class Inputs:
    files: list[File]
    layout: Layout | None
    passed_over: list[str]
    table: pa.Table | None = None

    def read(self, request: Request) -> Iterator[Job]:
        if self.table is not None:
            return read_memory(self.table, self.files[0], request)
        return read_files(self.files, request)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def fraction(self, done: int, rows: int) -> tuple[int, int | None]:
        """Progress after `done` bytes; in `rows` where the size of the text is not known."""
        first = self.files[0]
        is_known = done and first.plain_path == first.path
        return (min(done, self.size), self.size) if is_known else (rows, None)

    def share_out(self, request: Request, size: int) -> list["Inputs"]:
        """The files, in order, in shares of about `size` bytes. Large plain text is divided too."""
        shares: list[list[File]] = []
        room = 0
        for file in self.files:
            pieces = [file]
            if file.size > size and not request.encoding and _is_divisible(file):
                spans = (
                    (start, min(start + size, file.size)) for start in range(0, file.size, size)
                )
                pieces = [replace(file, span=span, size=span[1] - span[0]) for span in spans]
            for piece in pieces:
                if room <= 0 or piece.span:
                    shares.append([])
                    room = 0 if piece.span else size
                shares[-1].append(piece)
                room -= piece.size * (1 if piece.plain_path == piece.path else _COMPRESSION)
        return [Inputs(files, self.layout, []) for files in shares]

    def describe(self) -> str:
        first, others = self.files[0], len(self.files) - 1
        text = first.name + f" and {others:,} more file{'s' * (others > 1)}" * bool(others)
        return f"{text} ({format_size(self.size)})" if self.size else text


def find_inputs(inputs: Any, layout: Layout | None, options: Mapping[str, Any] | None) -> Inputs:
    if hasattr(inputs, "__arrow_c_stream__") or hasattr(inputs, "to_records"):
        table = _to_arrow(inputs)
        return Inputs([File(Location("."), "table", "the table", table.nbytes)], layout, [], table)
    many = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes | Mapping)
    urls = list(inputs) if many else [inputs]
    if not urls or not all(isinstance(url, str | os.PathLike) for url in urls):
        raise UsageError(
            "build takes paths or URLs, or one pandas, Polars or Arrow table. To store Trajectory "
            "objects, use write."
        )
    files, passed_over, layout = list_files([os.fspath(url) for url in urls], layout, options)
    return Inputs(files, layout, passed_over)


def _is_divisible(file: File) -> bool:
    """Whether a row can be taken to begin after any line feed."""
    if file.archive or file.plain_path != file.path or not kind_of(file).by_lines:
        return False
    with file.open() as stream:
        head = stream.read(1 << 20)
        is_plain = isinstance(stream, io.BufferedReader) and stream.seekable()
    lines = head.split(b"\n")[:-1]
    has_breaks_in_quotes = any(line.count(b'"') % 2 for line in lines)
    return is_plain and bool(lines) and not wide_encoding(head) and not has_breaks_in_quotes


def _to_arrow(frame: Any) -> pa.Table:
    if not hasattr(frame, "to_records"):
        try:
            return pa.table(frame)
        except pa.ArrowInvalid as error:
            raise UsageError(f"build takes a whole table, and this is not one: {error}") from None
    named = any(name is not None and name not in frame.columns for name in frame.index.names)
    is_time = frame.index.name is None and frame.index.dtype.kind in "mM"
    if is_time and not any(stem_of(str(name)) in NAMES["time"] for name in frame.columns):
        frame, named = frame.rename_axis("time"), True
    frame = frame.reset_index() if named else frame
    columns = []
    for name, values in frame.items():
        try:
            if str(values.dtype) == "geometry":  # GeoPandas
                _check_crs(name, values.crs)
                values = values.to_wkb()
            elif str(values.dtype).startswith("period"):
                values = values.dt.start_time
            elif values.dtype == object and any(
                getattr(v, "ndim", 0) == 2 for v in values.head(99)
            ):
                values = values.map(lambda pairs: np.asarray(pairs).tolist(), na_action="ignore")
            columns.append(pa.array(values, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # numbers among text, as read_csv leaves them
            columns.append(pa.array(values.map(str, na_action="ignore"), from_pandas=True))
    return pa.Table.from_arrays(columns, [str(name) for name in frame.columns])


def _check_crs(name: object, crs: Any) -> None:
    if crs is not None and not crs.equals("OGC:CRS84", ignore_axis_order=True):
        raise DataError(
            f"Column {name!r} has the CRS {crs.name}. Convert it with to_crs(4326), or save the "
            "table as GeoParquet to build it as planar."
        )
