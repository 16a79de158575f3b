"""The table of sources, and which of them reads a file."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trajfeed.shards.sources import (
    columnar,
    delimited,
    gpx,
    json_document,
    json_lines,
    stored,
    webdataset,
)
from trajfeed.shards.sources.files import File, fetch_ahead
from trajfeed.shards.sources.rows import Job, Request, Source


class Kind(NamedTuple):
    read: Source
    suffixes: tuple[str, ...]
    begins: tuple[bytes, ...] = ()  # how a file of this kind begins, when its suffix says nothing
    by_lines: bool = False  # whether a cluster may share out one file, by ranges of its lines


KINDS = (
    Kind(delimited.read, (".csv", ".tsv", ".txt", ".dat", ".plt", ".psv", ".tab"), by_lines=True),
    Kind(json_lines.read, (".jsonl", ".ndjson", ".geojsonl", ".geojsons"), by_lines=True),
    Kind(json_document.read, (".json", ".geojson"), (b"{", b"[{", b"[\n")),
    Kind(gpx.read, (".gpx",), (b"<?xml", b"<gpx")),
    Kind(columnar.read_parquet, (".parquet", ".geoparquet", ".pq", ".parq"), (b"PAR1",)),
    Kind(columnar.read_arrow, (".arrow", ".feather", ".ipc", ".arrows"), (b"ARROW1", b"\xff" * 4)),
    Kind(webdataset.read, (".tar", ".tgz")),
)

SUFFIXES = {suffix: kind for kind in KINDS for suffix in kind.suffixes}
_STORED = Kind(stored.read, ())


def kind_of(file: File) -> Kind:
    if file.is_dataset:
        return _STORED
    if file.suffix in SUFFIXES:
        return SUFFIXES[file.suffix]
    with file.open() as stream:
        head = stream.read(64).removeprefix(b"\xef\xbb\xbf").lstrip()
    return next((kind for kind in KINDS if head.startswith(kind.begins)), KINDS[0])


def read_files(files: Sequence[File], request: Request) -> Iterator[Job]:
    """The jobs that parse `files`, in order."""
    for kind, run in itertools.groupby(fetch_ahead(files), kind_of):
        yield from kind.read(run, request)
