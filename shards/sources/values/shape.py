"""One geometry in any spelling: JSON, GeoJSON, WKT, or WKB as bytes or in hexadecimal."""

import json
import re
import struct
from typing import Any

import numpy as np

from trajfeed.shards.model.columns import Array
from trajfeed.shards.sources.values.json_text import parse_json
from trajfeed.shards.sources.values.numbers import NULLS, NUMBER

_KINDS = {1: "POINT", 2: "LINESTRING", 5: "MULTILINESTRING"}
_OTHERS = "only points, lines and multi-lines are trajectories"
_WKT = re.compile(r"(?:SRID=(\d+);\s*)?([A-Z]+?)\s*(?:ZM|Z|M)?\s*(EMPTY|\(.*\))", re.DOTALL)
_WKT_PARTS = re.compile(r"\s*+(?:\([^()]*+\)|EMPTY)\s*+(?:,\s*+(?:\([^()]*+\)|EMPTY)\s*+)*+")
_NUMBER = re.compile(f"(?>{NUMBER})|NAN", re.ASCII)


def parse_shape(value: Any, any_srid: bool) -> tuple[list[Array], bool]:
    """The parts of a geometry as (n, 2) arrays, and whether it is no more than a single point.

    Raises ValueError, with a reason fit for a message.
    """
    if isinstance(value, str):
        text = value.strip()
        if text in NULLS:
            return [], True
        if text.startswith(("[", "{")):
            if text.startswith("[(") and "[" not in text[1:]:  # as Python writes pairs
                text = text.replace("(", "[").replace(")", "]")
            try:
                value = parse_json(text)
            except json.JSONDecodeError as error:
                raise ValueError(f"{error.msg.lower()} at character {error.pos + 1}") from None
        elif re.match("0[01][0-9A-Fa-f]{8}", text):
            value = bytes.fromhex(text)
        else:
            return _from_wkt(text.upper(), any_srid)
    if isinstance(value, bytes):
        try:
            parts, kind, end = _from_wkb(value, 0, any_srid)
        except (struct.error, IndexError):
            raise ValueError("the WKB is cut short") from None
        if end != len(value):
            raise ValueError("bytes are left over after the WKB")
        return parts, kind == "POINT"
    return _from_json(value)


def _from_json(value: Any) -> tuple[list[Array], bool]:
    if value is None:
        return [], True
    kind = "LINESTRING"
    if isinstance(value, dict):
        kind, value = str(value.get("type")).upper(), value.get("coordinates")
    if kind not in _KINDS.values():
        raise ValueError(_OTHERS)
    if not isinstance(value, list):
        raise ValueError("expected a list of [lon, lat] pairs")
    if kind == "POINT":
        return [_pairs([value] if value else [])], True
    return [_pairs(part) for part in (value if kind == "MULTILINESTRING" else [value])], False


def _pairs(points: Any) -> Array:
    for point in points if isinstance(points, list) else [None]:
        if not (isinstance(point, list) and 2 <= len(point) <= 4):
            raise ValueError("each point must be a list such as [lon, lat]")
        if not (type(point[0]) in _COORDINATES and type(point[1]) in _COORDINATES):
            raise ValueError("coordinates must be numbers")
    try:
        return np.array([point[:2] for point in points], np.float64).reshape(-1, 2)
    except OverflowError:
        raise ValueError("a coordinate is too large") from None


_COORDINATES = (float, int, type(None))


def _from_wkt(text: str, any_srid: bool) -> tuple[list[Array], bool]:
    if not (match := _WKT.fullmatch(text)):
        raise ValueError("expected JSON pairs, WKT or WKB")
    srid, kind, body = match.groups()
    _check(kind, int(srid or 0), any_srid)
    if kind == "MULTILINESTRING" and body != "EMPTY":
        body = body[1:-1]
    if not _WKT_PARTS.fullmatch(body):
        raise ValueError("its parentheses do not match")
    parts = []
    for part in re.findall(r"\(([^()]*)\)", body):
        points = [point.split() for point in part.split(",")]
        size = len(points[0])
        if not all(2 <= len(p) == size <= 4 and all(map(_NUMBER.fullmatch, p)) for p in points):
            raise ValueError("each point must be two to four numbers")
        parts.append(np.array([point[:2] for point in points], np.float64))
    if (kind != "MULTILINESTRING" and len(parts) > 1) or (kind == "POINT" and "," in body):
        raise ValueError(f"it has too many parts for a {kind}")
    return parts, kind == "POINT"


def _from_wkb(
    data: bytes, at: int, any_srid: bool, *, nested: bool = False
) -> tuple[list[Array], str, int]:
    """The parts and the kind of the geometry that begins `at`, and where it ends."""
    if data[at] > 1:
        raise ValueError("it does not begin like WKB")
    order = "<" if data[at] else ">"
    (code,) = struct.unpack_from(order + "I", data, at + 1)
    at, srid = at + 5, 0
    if code & 0x20000000:  # PostGIS keeps an SRID, Z and M in the top bits; ISO adds thousands
        (srid,), at = struct.unpack_from(order + "I", data, at), at + 4
    thousands, number = divmod(code & 0x1FFFFFFF, 1000)
    kind = _KINDS.get(number, "") if thousands < 4 and (number == 2 or not nested) else ""
    _check(kind, srid, any_srid)
    size = 2 + (code >> 30).bit_count() + thousands.bit_count()
    count = 1
    if kind != "POINT":
        (count,), at = struct.unpack_from(order + "I", data, at), at + 4
    if kind == "MULTILINESTRING":
        parts = []
        for _ in range(count):
            part, _, at = _from_wkb(data, at, any_srid, nested=True)
            parts += part
        return parts, kind, at
    if (end := at + 8 * size * count) > len(data):
        raise IndexError(end)
    points = np.frombuffer(data, order + "f8", size * count, at).reshape(count, size)
    return [points[:, :2].astype(np.float64)], kind, end


def _check(kind: str, srid: int, any_srid: bool) -> None:
    if kind not in _KINDS.values():
        raise ValueError(_OTHERS)
    if srid not in (0, 4326) and not any_srid:
        raise ValueError(f"its CRS is EPSG:{srid}, not WGS84. Pass --axes xy if that is planar")
