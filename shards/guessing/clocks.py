"""Deciding how the input writes its times."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from trajfeed.shards.errors import UsageError
from trajfeed.shards.guessing.spec import Roles
from trajfeed.shards.guessing.time_parts import classify, is_time_of_day, kind_by_name
from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.time_units import UNITS, guess_unit, unit_in_name
from trajfeed.shards.sources.rows import Rows, Scan, quote, simple
from trajfeed.shards.sources.values.lists import holds_lists, parse_lists
from trajfeed.shards.sources.values.numbers import (
    matches,
    parse_numbers,
    thousands_mark,
    to_text,
    without_blanks,
)
from trajfeed.shards.sources.values.time_parts import TEXT, joined_text, parse_parts
from trajfeed.shards.sources.values.times import Clock, order_of_dates, parse_times

_DAY = r"(19|20)\d\d(0[1-9]|1[012])([012]\d|3[01])"
_COMPACT = {
    "%Y%m%d%H%M%S": _DAY + r"[012]\d[0-5]\d[0-5]\d",
    "%Y%m%d%H%M": _DAY + r"[012]\d[0-5]\d",
    "%Y%m%d%H": _DAY + r"[012]\d",
    "%Y%m%d": _DAY,
}
# Digits that are seldom a count of seconds, in a column that is named like a date.
_DATE_DIGITS = {
    "%Y%j": r"(19|20)\d\d[0-3]\d\d",
    "%Y%m": r"(19|20)\d\d(0[1-9]|1[012])",
    "%y%m%d": r"\d{6}",
    "%d%m%y": r"\d{6}",
    "%m%d%y": r"\d{6}",
    "%d%m%Y": r"\d{4}(19|20)\d\d",
    "%m%d%Y": r"\d{4}(19|20)\d\d",
    "%y%m%d%H%M%S": r"\d{12}",
    "%Y": r"(19|20)\d\d",
}
_CLOCKS = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_YEAR_1980 = 3.15e14


def first_times(rows: Rows, roles: Roles, clock: Clock) -> tuple[pa.Array, Ints]:
    """The first times in `rows`, as written and as parsed."""
    columns = [values[:1000] for values in _columns(rows, roles, roles.all_of("time"))]
    return joined_text(columns), parse_parts(columns, clock)[0]


def choose_clock(
    sample: Rows, roles: Roles, form: str | None, zone: str, scan: Scan, *, optional: bool
) -> Clock | None:
    """The way to read the times. None if they are `optional` and the input has none after all."""
    names = roles.all_of("time")
    clock = Clock(form, zone, parts=classify(sample, names, form) if len(names) > 1 else ())
    if clock.parts:
        names = tuple(name for name, kind in zip(names, clock.parts, strict=True) if kind == TEXT)
    if not names:
        return clock

    def written(rows: Rows) -> pa.Array:
        return joined_text(_columns(rows, roles, names))

    text = _present(written(sample))
    if not len(text):
        text = next(filter(len, (_present(written(rows)) for rows in scan(names))), text)
    if not len(text) and optional:
        return None
    if not len(text) or pa.types.is_temporal(written(sample).type):
        return clock
    clock = replace(clock, thousands=thousands_mark(text[:10_000]) or "")
    if form:
        return clock
    place = f"{sample.files[0].name}, column {names[0]!r}"
    if matches(text, r"\d\d?[-/.]\d\d?[-/.]\d{4}.*").any():
        order = None
        for rows in scan(names):
            order = order_of_dates(written(rows)) or order
            if order not in (None, "ambiguous"):
                return replace(clock, format=order)
        if order:
            raise UsageError(
                f"{place}: day and month are ambiguous in {quote(text[0].as_py())}, and no date in "
                "the input settles it. Pass --time-format day-first or --time-format month-first."
            )
    for compact, pattern in _COMPACT.items():
        if matches(text, pattern).mean() > 0.99:
            return replace(clock, format=compact)
    numbers = _numbers(text, clock)
    if 2 * len(numbers) <= min(len(text), 10_000):
        if matches(text, r"\d\d?:\d\d.*").all() and (fits := _fitting(text, _CLOCKS)):
            raise UsageError(
                f"{place}: {quote(text[0].as_py())} is a time of day with no date. Add the date's "
                f"column to the time if there is one, or else pass "
                f"--time-format {shlex.quote(fits[0])} to read it alone."
            )
        return clock
    if matches(text, r"\d[.,]\d{1,5}E\+\d\d").any():
        raise UsageError(
            f"{place}: a spreadsheet has rounded times such as {quote(text[0].as_py())}. Use the "
            "original file, or accept them with --time-format s, ms, us or ns."
        )
    unit = guess_unit(numbers, names[0]) or "s"
    if unit == unit_in_name(names[0]) != "d":
        return replace(clock, format=unit)
    if numbers.min() > 25_569 and numbers.max() < 60_000:
        raise UsageError(
            f"{place}: {quote(text[0].as_py())} could be a spreadsheet's count of days, or "
            f"{'days since 1970' if unit == 'd' else 'seconds'}. Pass --time-format excel or "
            f"--time-format {unit}."
        )
    return replace(clock, usual_unit=unit)


def doubt_about_unit(sample: Rows, roles: Roles, clock: Clock) -> str | None:
    """Why a column of numbers, which would fall in the 1970s, may be no count of its unit."""
    names = roles.all_of("time")
    values = _columns(sample, roles, names)[0]
    if len(names) > 1 or pa.types.is_temporal(values.type) or clock.format not in (None, "ms"):
        return None
    text = _present(values)[:10_000]
    numbers, unit = _numbers(text, clock), clock.format or clock.usual_unit
    if 2 * len(numbers) <= len(text) or np.median(np.abs(numbers)) * UNITS[unit] > _YEAR_1980:
        return None
    start = f"Column {names[0]!r} has numbers such as {quote(text[0].as_py())}"
    start += f", which as a count of {'seconds' if unit == 's' else unit} fall in the 1970s"
    if clock.format:
        is_seconds = numbers.min() > 1e9 and numbers.max() < 2.2e9
        return (
            f"{start}. They look like Unix seconds: pass --time-format s." if is_seconds else None
        )
    is_date = bool(re.search("(?<!up)date|day$|^year|yy|^dt$", simple(names[0])))
    patterns = [form for form, digits in _DATE_DIGITS.items() if matches(text, digits).all()]
    patterns = _fitting(text, [p for p in patterns if is_date or p in ("%Y%j", "%y%m%d%H%M%S")])
    if not is_date and patterns == ["%Y%j"] and np.ptp(numbers // 1000) == 0:
        patterns = []  # a counter passes through such numbers, but never skips a year's end
    patterns += _fitting(text, _clock_patterns(names[0], text, numbers))
    if patterns:
        flags = " or ".join(f"--time-format {form}" for form in patterns)
        return f"{start}, but their digits read as a date or a time of day. Pass {flags}."
    if not is_date or unit != "s":
        return None
    size = np.median(np.abs(numbers))
    recent = [other for other in ("d", "h", "min") if 6e14 <= size * UNITS[other] < 2.5e15]
    flags = f"--time-format {recent[0]}" if recent else "--time-format s, or d for days"
    return f"{start}, though it is named like a date. Give their unit: {flags}."


def _clock_patterns(name: str, text: pa.Array, numbers: Array) -> list[str]:
    """The pattern of HHMMSS or HHMM, if the numbers fit it by more than chance."""
    distinct = np.unique(numbers)
    for kind, pattern, width in (("hhmm", "%H%M", 4), ("hhmmss", "%H%M%S", 6)):
        if not is_time_of_day(distinct, kind):
            continue
        hours, rest = np.divmod(distinct * (100 if kind == "hhmm" else 1), 10_000)
        counted = (hours * 3600 + rest // 100 * 60 + rest % 100) / (60 if kind == "hhmm" else 1)
        steps, true_steps = np.diff(distinct), np.diff(counted)
        # A clock goes from 59 to 100 in a usual step, and a count passes the numbers between.
        stretches = steps / true_steps
        usual = true_steps <= 2 * np.median(true_steps) if len(steps) else steps > 0
        skips = np.any(usual & (stretches > 1.3 * stretches.min(initial=np.inf)))
        avoids = len(np.unique(distinct % 100 // 1)) >= 15 and len(np.unique(distinct // 100)) >= 5
        is_long = np.median(distinct) >= 10_000 if kind == "hhmmss" else len(distinct) >= 20
        is_padded = matches(text, rf"\d{{{width}}}(\.\d+)?").all() and matches(text, "0.*").any()
        if kind == kind_by_name(name) or is_padded or (is_long and (skips or avoids)):
            return [pattern, pattern + ".%f"]
    return []


def _fitting(text: pa.Array, patterns: Iterable[str]) -> list[str]:
    return [form for form in patterns if not parse_times(text[:10_000], Clock(form))[1]]


def _numbers(text: pa.Array, clock: Clock) -> Array:
    numbers = parse_numbers(text[:10_000], True, clock.thousands)[0]
    return numbers[~np.isnan(numbers)]


def _columns(rows: Rows, roles: Roles, names: Sequence[str]) -> list[pa.Array]:
    columns = [rows.column(name) for name in names]
    if len(columns) == 1 and not roles.by_point and holds_lists(columns[0]):
        return [parse_lists(columns[0])[1]]
    return columns


def _present(values: pa.Array) -> pa.Array:
    return without_blanks(to_text(values)).drop_null()
