"""Deciding how the input writes its times."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trajfeed.shards.errors import UsageError
from trajfeed.shards.guessing.roles import Roles
from trajfeed.shards.model.columns import Ints
from trajfeed.shards.sources.rows import Rows, Scan, quote
from trajfeed.shards.sources.values.lists import holds_lists, parse_lists
from trajfeed.shards.sources.values.numbers import matches, parse_numbers, to_text, without_blanks
from trajfeed.shards.sources.values.times import UNITS, Clock, order_of_dates, parse_times

_DAY = r"(19|20)\d\d(0[1-9]|1[012])([012]\d|3[01])"
_COMPACT = {
    "%Y%m%d%H%M%S": _DAY + r"[012]\d[0-5]\d[0-5]\d",
    "%Y%m%d%H%M": _DAY + r"[012]\d[0-5]\d",
    "%Y%m%d%H": _DAY + r"[012]\d",
    "%Y%m%d": _DAY,
}
_UNIT_NAMES = {
    "s": ("s", "sec", "secs", "seconds"),
    "ms": ("ms", "msec", "millis", "milliseconds"),
    "us": ("us", "µs", "usec", "micros", "microseconds"),
    "ns": ("ns", "nsec", "nanos", "nanoseconds"),
}


def written_times(rows: Rows, roles: Roles) -> pa.Array:
    """The column of times, with its time of day joined to it if that has a column of its own."""
    values = rows.column(roles.columns["time"])
    if roles.clock is None:
        return values
    if pa.types.is_timestamp(values.type):  # pandas keeps a date as its midnight
        values = values.cast(pa.date32())
    date, clock = (to_text(column) for column in (values, rows.column(roles.clock)))
    return pc.binary_join_element_wise(date, clock, " ")


def times_of(rows: Rows, roles: Roles, clock: Clock) -> tuple[pa.Array, Ints]:
    """The first times in `rows`, as written and as parsed."""
    values = _flat(rows, roles)[:1000]
    return values, parse_times(values, clock)[0]


def choose_clock(
    sample: Rows, roles: Roles, form: str | None, zone: str, scan: Scan, *, optional: bool
) -> Clock | None:
    """The way to read the times. None if they are `optional` and the input has none after all."""
    clock, names = Clock(form, zone), [roles.columns["time"], *filter(None, [roles.clock])]
    text = _present(sample, roles)
    if not len(text):
        text = next(filter(len, (_present(rows, roles) for rows in scan(names))), text)
    if not len(text) and optional:
        return None
    if form or not len(text) or pa.types.is_temporal(_flat(sample, roles).type):
        return clock
    place = f"{sample.files[0].name}, column {names[0]!r}"
    if matches(text, r"\d\d?[-/.]\d\d?[-/.]\d{4}.*").any():
        order = None
        for rows in scan(names):
            order = order_of_dates(_flat(rows, roles)) or order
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
    numbers = parse_numbers(text[:10_000], decimal_comma=True)[0]
    if 2 * len(numbers := numbers[~np.isnan(numbers)]) <= min(len(text), 10_000):
        return clock
    if matches(text, r"\d[.,]\d{1,5}E\+\d\d").any():
        raise UsageError(
            f"{place}: a spreadsheet has rounded times such as {quote(text[0].as_py())}. Use the "
            "original file, or accept them with --time-format s, ms, us or ns."
        )
    if stated := _stated_unit(names[0]):
        return replace(clock, format=stated)
    if numbers.min() > 25_569 and numbers.max() < 60_000:
        raise UsageError(
            f"{place}: {quote(text[0].as_py())} could be a spreadsheet's count of days, or "
            "seconds. Pass --time-format excel or --time-format s."
        )
    size = np.median(np.abs(numbers))
    unit = next((unit for unit, micros in UNITS.items() if size * micros < 2e16), "ns")
    return replace(clock, usual_unit=unit)


def _stated_unit(name: str) -> str | None:
    """The unit that ends a column's name, as in "time (ms)", "time_us" or "timestampNs"."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return next((u for u, names in _UNIT_NAMES.items() if words[1:] and words[-1] in names), None)


def _flat(rows: Rows, roles: Roles) -> pa.Array:
    values = written_times(rows, roles)
    return parse_lists(values)[1] if not roles.by_point and holds_lists(values) else values


def _present(rows: Rows, roles: Roles) -> pa.Array:
    return without_blanks(to_text(_flat(rows, roles))).drop_null()
