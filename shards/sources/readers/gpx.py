"""GPX: one row for each track segment and each route. Waypoints are places, and are not read."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from xml.parsers import expat

from trajfeed.shards.errors import DataError
from trajfeed.shards.sources.files import File
from trajfeed.shards.sources.limits import MAX_NESTING, MAX_POINTS, MAX_ROW_BYTES
from trajfeed.shards.sources.readers.records import Record, in_chunks
from trajfeed.shards.sources.rows import Fact, Job, Request
from trajfeed.shards.sources.text import read_text

_FACTS = {Fact.READ_AS: "GPX"}
_NO_ZONE = re.compile(r"[\d-]+[T ][\d:.]+")
_POINTS = {"trkpt": "trkseg", "rtept": "rte"}


def read(files: Iterable[File], request: Request) -> Iterator[Job]:
    for file in files:
        yield from in_chunks(_segments(file, request), file, request, "line", _FACTS)


def _segments(file: File, request: Request) -> Iterator[tuple[int, Record, int]]:
    reader = _Reader(file)
    started, size = False, 0
    try:
        for data, used in read_text(file, request.encoding or _declared_encoding(file), 1 << 20):
            data, started, size = data if started else data.lstrip(), True, size + used
            reader.feed(data)
            for line, record in reader.done:
                yield line, record, size
                size = 0
            reader.done.clear()
        if started:
            reader.parser.Parse(b"", True)
    except expat.ExpatError as error:
        raise DataError(
            f"{file.name}, line {error.lineno}, character {error.offset + 1}: this is not valid "
            f"XML ({expat.ErrorString(error.code)}). Mend the file, or export it again."
        ) from None


def _declared_encoding(file: File) -> str | None:
    """The encoding in the XML declaration, unless the bytes themselves tell it better."""
    with file.open() as stream:
        head = stream.read(200)
    match = re.match(rb"\s*<\?xml[^>]*encoding=[\"']([\w.-]+)", head)
    if not match or re.match(rb"(?i)utf|iso-8859-1$|us-ascii", match[1]):
        return None
    try:
        b"<".decode(match[1].decode(), "ignore")
    except (LookupError, UnicodeError):
        raise DataError(
            f"{file.name} declares the unknown encoding {match[1].decode()}. Pass --encoding."
        ) from None
    return match[1].decode()


class _Reader:
    """Collects segments as the XML goes by. Each child of a point becomes a list column."""

    def __init__(self, file: File) -> None:
        self.done: list[tuple[int, Record]] = []
        self.parser = expat.ParserCreate("utf-8")
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self.parser.EntityDeclHandler = self._refuse_entity
        self._file = file
        self._open: list[str] = []
        self._text: list[str] = []
        self.parser.CharacterDataHandler = self._text.append
        self._track: dict[str, str] = {}  # the name, type and so on of the track or route
        self._segments: list[tuple[int, list[dict[str, str | None]]]] = []
        self._point: dict[str, str | None] | None = None
        self._count = self._quiet = 0

    def feed(self, data: bytes) -> None:
        self._quiet += len(data)
        self.parser.Parse(data, False)
        if self._quiet > MAX_ROW_BYTES:
            raise self._fault("one element is longer than the limit for a row")

    def _fault(self, reason: str) -> DataError:
        return DataError(f"{self._file.name}, line {self.parser.CurrentLineNumber}: {reason}.")

    def _refuse_entity(self, name: str, *_: Any) -> None:
        raise self._fault(f"the XML entity {name!r} is declared, and entities are never expanded")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if not self._open and tag != "gpx":
            raise self._fault(f"the file is XML, but not GPX: it begins with <{tag}>")
        if len(self._open) >= MAX_NESTING:
            raise self._fault(f"the XML is nested deeper than the limit of {MAX_NESTING} levels")
        if tag in _POINTS:
            if self._open[-1] != _POINTS[tag] or not self._segments:
                raise self._fault(f"<{tag}> must lie directly within <{_POINTS[tag]}>")
            self._point = {"lon": attributes.get("lon"), "lat": attributes.get("lat")}
            self._segments[-1][1].append(self._point)
            if len(self._segments[-1][1]) > MAX_POINTS:
                raise self._fault(f"the segment has more than the limit of {MAX_POINTS:,} points")
        elif tag in ("trkseg", "rte"):
            self._segments.append((self.parser.CurrentLineNumber, []))
        self._open.append(tag)
        self._text.clear()
        self._quiet = 0

    def _end(self, _: str) -> None:
        tag, text = self._open.pop(), "".join(self._text).strip()
        self._text.clear()
        if tag in _POINTS:
            self._point = None
        elif self._point is not None:
            if tag == "time" and _NO_ZONE.fullmatch(text):
                text += "Z"  # GPX defines its times as UTC
            if text:
                self._point.setdefault(tag if tag != "name" else "point_name", text)
        elif tag in ("trk", "rte", "gpx"):
            self._finish()
        elif (
            text and self._open[-1] in ("trk", "rte") and tag in ("name", "type", "desc", "number")
        ):
            self._track[tag] = text

    def _finish(self) -> None:
        for line, points in self._segments:
            names = dict.fromkeys(["lon", "lat", "time", *(name for p in points for name in p)])
            columns = {name: [point.get(name) for point in points] for name in names}
            record = {**columns, **self._track, "id": f"{self._file.stem}#{self._count}"}
            self.done.append((line, record))
            self._count += 1
        self._segments, self._track = [], {}
