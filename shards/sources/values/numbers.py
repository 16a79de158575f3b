"""Numbers and plain text, from columns of any type."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trajfeed.shards.model.columns import Array, view_numbers
from trajfeed.shards.sources.rows import quote

Faults: TypeAlias = dict[int, str]
"""Why each value that could not be parsed was not, by its place."""

NULLS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "null", "NULL", "None", "\\N"]
"""What stands for a missing number or time. In an id, these are text like any other."""

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def try_cast(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """`values` as `kind`, or None if any of them is not one."""
    try:
        values[:8].cast(kind)  # Arrow words an error for every value before it gives up
        return values.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def matches(values: pa.Array, pattern: str) -> Array:
    """Whether each text is wholly matched by `pattern`. A null is not."""
    found = pc.match_substring_regex(values, f"^(?:{pattern})$")
    return view_numbers(found.fill_null(False))


def without_blanks(values: pa.Array) -> pa.Array:
    """Text without the spaces around it, and null where it stands for a missing value."""
    values = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return pc.if_else(pc.is_in(values, pa.array(NULLS)), None, values)


def to_text(values: pa.Array, *, trim: bool = True) -> pa.Array:
    """Ids or locations of any type as text. With `trim`, an empty one is null."""
    if pa.types.is_floating(values.type):  # integers, once pandas has seen a gap among them
        values = pc.if_else(pc.is_nan(values), None, values)
        whole = try_cast(values, pa.int64())
        values = values if whole is None else whole
    text = try_cast(values, pa.string())
    if text is None:
        spelled = [v.hex() if isinstance(v, bytes) else v and str(v) for v in values.to_pylist()]
        text = pa.array(spelled, pa.string())
    if not trim or not is_text(values.type):
        return text
    text = pc.utf8_trim_whitespace(text)
    lengths = pc.binary_length(text)
    return pc.if_else(pc.equal(lengths, 0), None, text) if pc.min(lengths).as_py() == 0 else text


def with_points(text: pa.Array, decimal_comma: bool) -> pa.Array:
    """Numbers as people type them, spelled as programs do."""
    text = pc.replace_substring(text, "−", "-")
    return pc.replace_substring(text, ",", ".", max_replacements=1) if decimal_comma else text


def parse_numbers(values: pa.Array, decimal_comma: bool) -> tuple[Array, Faults]:
    """Finite float64 numbers, with NaN for those that are missing or faulty."""
    faults = {}
    if pa.types.is_decimal(values.type):  # Arrow's own conversion can be a bit off
        values = values.cast(pa.string())
    readable = is_text(values.type) or is_number(values.type) or pa.types.is_null(values.type)
    numbers = try_cast(values, pa.float64()) if readable else None
    if numbers is None:
        written = without_blanks(to_text(values))
        text = with_points(written, decimal_comma)
        good = matches(text, NUMBER)
        numbers = pc.if_else(good, text, None).cast(pa.float64())
        wrong = np.flatnonzero(~good & view_numbers(text.is_valid()))
        for place, value in zip(wrong.tolist(), written.take(wrong).to_pylist(), strict=True):
            faults[place] = f"{quote(value)} is not a number."
    result = view_numbers(numbers.fill_null(np.nan) if numbers.null_count else numbers)
    if (infinite := np.isinf(result)).any():
        faults |= dict.fromkeys(np.flatnonzero(infinite).tolist(), "the number is infinite.")
        result = np.where(infinite, np.nan, result)
    return result, faults
