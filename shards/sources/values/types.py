"""The type of a column that only passes through: the narrowest that loses nothing."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trajfeed.shards.model.columns import to_arrow
from trajfeed.shards.sources.values.numbers import (
    NUMBER,
    is_text,
    matches,
    to_text,
    try_cast,
    with_points,
    without_blanks,
)
from trajfeed.shards.sources.values.times import UNITS, Clock, parse_times

_CODE = r"[-+]?0\d.*|\+\d+|\d+[eE]\d{3,}"  # 007, +4930123 and 4e1234 are not numbers
_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*"


@dataclass(frozen=True)
class Spelling:
    """How a file writes its values."""

    zone: str = "UTC"
    decimal_comma: bool = False
    typed: bool = False  # its text is text, as in Parquet


def narrow(values: pa.Array, spelling: Spelling) -> pa.Array:
    """`values` in a type that shards store. Text becomes numbers, booleans or times if all is."""
    kind = values.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return to_arrow("time", parse_times(values, Clock(zone=spelling.zone))[0])
    if pa.types.is_duration(kind):  # in seconds
        ticks = values.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, UNITS["s"] / UNITS[kind.unit])
    if pa.types.is_decimal(kind):
        return values.cast(pa.string()).cast(pa.float64())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind in (pa.bool_(), pa.null()):
        return values
    if spelling.typed or not is_text(kind):
        return to_text(values, trim=False)
    text = without_blanks(values)
    present = len(text) - text.null_count
    if not present:
        return pa.nulls(len(text))
    first = text.drop_null()[:1]
    if matches(first, _ISO)[0] and matches(text, _ISO).sum() == present:
        times, faults = parse_times(text, Clock(zone=spelling.zone))
        return to_text(values) if faults else to_arrow("time", times)
    if matches(first, "(?i:true|false)")[0] and matches(text, "(?i:true|false)").sum() == present:
        return text.cast(pa.bool_())
    text = with_points(text, spelling.decimal_comma)
    if matches(text, NUMBER).sum() < present or matches(text, _CODE).any():
        return to_text(values)
    if (integers := try_cast(text, pa.int64())) is not None:
        return integers
    return to_text(values) if matches(text, r"-?\d{16,}").any() else text.cast(pa.float64())


def widest(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """The type that holds the values of both."""
    if first == second or pa.null() in (first, second):
        return second if first == pa.null() else first
    if all(pa.types.is_signed_integer(kind) for kind in (first, second)):
        return pa.int64()
    numeric = all(pa.types.is_integer(k) or pa.types.is_floating(k) for k in (first, second))
    return pa.float64() if numeric else pa.string()


def convert(values: pa.Array, kind: pa.DataType, spelling: Spelling) -> pa.Array | None:
    """`values` as `kind`, or None if they need a wider type."""
    if kind == pa.string():
        return to_text(values, trim=not spelling.typed)
    narrowed = narrow(values, spelling)
    return try_cast(narrowed, kind) if widest(kind, narrowed.type) == kind else None
