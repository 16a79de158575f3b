"""Deciding, before the build starts, how every row will be read."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from trajfeed.shards.errors import DataError, UsageError
from trajfeed.shards.guessing.clocks import choose_clock, times_of
from trajfeed.shards.guessing.roles import Chooser, Roles
from trajfeed.shards.guessing.settings import Cleaning, Reading, Splitting
from trajfeed.shards.guessing.spec import BuildSpec
from trajfeed.shards.guessing.where import Where, mentioned
from trajfeed.shards.model.schema import ALIASES, WELL_KNOWN
from trajfeed.shards.sources.layouts import LAYOUTS, Layout
from trajfeed.shards.sources.rows import Fact, Job, Request, Rows, Want, quote, simple
from trajfeed.shards.sources.values.lists import holds_lists, parse_lists
from trajfeed.shards.sources.values.numbers import is_text, matches, to_text
from trajfeed.shards.sources.values.types import Spelling, narrow, widest

Reader = Callable[[Request], Iterator[Job]]
"""Reads the whole input, from its start."""

_SAMPLE_BYTES = 1_000_000
_COORDINATES = ("lon", "lat", "x", "y")


def make_spec(
    read: Reader, layout: Layout | None, reading: Reading, cleaning: Cleaning, splitting: Splitting
) -> BuildSpec:
    """Look at the first rows, and further only where they leave something open."""
    named = (*reading.roles.values(), *reading.keep)
    request = Request(None, layout, reading.separator, reading.encoding, named, _SAMPLE_BYTES)
    sample = _sample(read, request)
    if layout is None and (layout := _recognise(sample, reading)):
        request = replace(request, layout=layout)
        sample = _sample(read, request) if layout.columns else sample

    def scan(names: Iterable[str]) -> Iterator[Rows]:
        wanted = tuple(_want(name, "any", layout, optional=True) for name in names)
        return (job() for job in read(replace(request, wanted=wanted)))

    chooser = Chooser(sample, reading, layout, scan)
    roles = chooser.choose()
    zone = reading.timezone or (layout and layout.timezone) or "UTC"
    spelling = Spelling(
        "UTC" if layout and layout.utc else zone, _has_decimal_commas(sample, roles)
    )
    numbers = {name: number for number, name in enumerate(sample.table.column_names, 1)}
    axes, crs = _choose_axes(sample, roles, reading, layout)
    spec = BuildSpec(
        request, roles, layout, cleaning, splitting, spelling, zone, axes, crs, numbers
    )
    if "time" in roles.columns:
        form = reading.time_format or (layout.time_format if layout else None)
        guessed = "time" not in reading.roles and not roles.by_point
        if clock := choose_clock(sample, roles, form, spelling.zone, scan, optional=guessed):
            spec.clock = clock
        else:
            del roles.columns["time"]
    spec.notes += chooser.notes
    _choose_extras(spec, sample, reading, chooser)
    _check_rules(spec)
    _describe(spec, sample)
    spec.request = replace(request, wanted=_wanted(spec))
    return spec


def widen_types(spec: BuildSpec, read: Reader) -> None:
    """Settle the types of the columns that pass through on the whole input, not on its start."""
    for job in read(spec.request):
        _observe_types(spec, job())


def _observe_types(spec: BuildSpec, rows: Rows) -> None:
    for name, kind in spec.types.items():
        values = rows.column(name)
        values = parse_lists(values)[1] if name in spec.lists else values
        if kind != pa.string():
            spec.types[name] = widest(kind, narrow(values, spec.spelling_of(rows)).type)


def _sample(read: Reader, request: Request) -> Rows:
    first = None
    for job in read(request):
        if len((rows := job()).numbers) and rows.table.num_columns:
            return rows
        first = first or (rows.bad[0] if rows.bad else None)
    nothing = "The input has no rows: its files are empty, or hold only headers or GPX waypoints."
    raise DataError(str(first) if first else nothing)


def _recognise(sample: Rows, reading: Reading) -> Layout | None:
    names = set(map(simple, sample.table.column_names))
    numbered = any(text.isdecimal() for text in reading.roles.values())
    for layout in LAYOUTS.values():
        if Fact.NO_HEADER not in sample.facts:
            if layout.header and names >= set(map(simple, layout.header)):
                return None if Fact.OURS in sample.facts else layout
        elif layout.first_row and sample.text and not numbered:
            lines = [sample.text(row).strip() for row in range(min(len(sample.table), 9))]
            fits = 2 * sum(bool(re.match(layout.first_row, line)) for line in lines) > len(lines)
            if fits and not layout.path:
                return layout
    return None


def _has_decimal_commas(sample: Rows, roles: Roles) -> bool:
    """Whether some coordinate has a comma that cannot be one between thousands."""
    columns = [sample.column(roles.columns[role]) for role in _COORDINATES if role in roles.columns]
    pattern = r"\s*-?(\d+,(\d\d?|\d{4,})|(0|\d{4,}),\d+)\s*"
    return any(is_text(values.type) and matches(values, pattern).any() for values in columns)


def _choose_axes(
    sample: Rows, roles: Roles, reading: Reading, layout: Layout | None
) -> tuple[str | None, str | None]:
    if "geometry" not in roles.columns:
        if reading.axes:
            raise UsageError(
                "--axes is for a geometry column. Use --lon and --lat, or --x and --y."
            )
        return "lonlat" if "lon" in roles.columns else "xy" if "x" in roles.columns else None, "any"
    if reading.axes:
        return reading.axes, "any"
    crs = sample.facts.get(Fact.CRS)
    if crs and crs.startswith("other"):
        raise DataError(
            f"{sample.files[0].name} has the CRS {crs.removeprefix('other ')}, which is neither "
            "WGS84 nor known to be planar. Reproject it, or pass --axes lonlat or --axes xy to "
            "take its coordinates as they are."
        )
    return "xy" if crs else (layout and layout.axes) or "lonlat", crs


def _choose_extras(spec: BuildSpec, sample: Rows, reading: Reading, chooser: Chooser) -> None:
    """The columns that --keep, --where and --split-by read, and their types."""
    roles = spec.roles
    for text in reading.keep:
        name = chooser.find("--keep", text)
        spec.keep[name if text.isdecimal() else text] = name
    if spec.splitting.column:
        spec.split_column = chooser.find("--split-by column:", spec.splitting.column)
    if (split := sample.facts.get(Fact.OURS)) is not None:
        if split in chooser.names and not spec.splitting.given:
            spec.split_column = split
        taken = {*roles.columns.values(), split, "id", "entity_id", "time"}
        spec.keep = spec.keep or {name: name for name in chooser.names if name not in taken}
    if not roles.by_point:
        candidates = {*roles.columns.values(), *spec.keep.values()}
        spec.lists = {name for name in candidates if holds_lists(sample.column(name))}
    for stored, name in spec.keep.items():
        is_free = stored in _COORDINATES and stored not in (spec.axes or "")
        per_point = roles.by_point or name in spec.lists
        if stored in (*WELL_KNOWN, *ALIASES) and not (is_free and per_point):
            raise UsageError(
                f"--keep {stored}: a dataset reserves that name. Spell it another way, such as "
                f"{stored.upper()}, which is then its name."
            )
        if stored.startswith("__") and not stored.endswith("__"):
            raise UsageError(f"--keep {stored}: leave out the underscores at its start.")
    passing = list(spec.keep.values())
    if spec.cleaning.where is not None:
        used = mentioned(spec.cleaning.where, chooser.names, roles.columns)
        spec.where = Where(spec.cleaning.where, used, chooser.names)
        parsed = {roles.columns.get(role) for role in _COORDINATES}
        passing += [name for name in spec.where.columns if name not in parsed]
    texts = set(map(simple, spec.layout.text if spec.layout else ()))
    spec.types = {name: pa.string() if simple(name) in texts else pa.null() for name in passing}
    _observe_types(spec, sample)


def _check_rules(spec: BuildSpec) -> None:
    cleaning, by, columns = spec.cleaning, spec.splitting.by, spec.roles.columns
    timed = [f"--segment {cut.kind}" for cut in cleaning.cuts if cut.kind != "points"]
    timed += ["--max-speed"] * bool(cleaning.max_speed)
    if (timed and not spec.has_times) or (by.endswith("time") and "time" not in columns):
        flag = timed[0] if timed else f"--split-by {by}"
        raise UsageError(f"{flag} needs times, and the points have none. Name them with --time.")
    if (cleaning.box or cleaning.max_speed) and not spec.axes:
        raise UsageError("--bbox and --max-speed need coordinates, and the input has none.")
    if cleaning.box and spec.axes == "xy" and cleaning.box[0] > cleaning.box[2]:
        raise UsageError("--bbox must be MIN_X,MIN_Y,MAX_X,MAX_Y.")
    has_entity = "entity" in columns or ("id" in columns and cleaning.cuts)
    if (cleaning.min_per_entity or by.startswith("entity")) and not has_entity:
        flag = "--min-per-entity" if cleaning.min_per_entity else f"--split-by {by}"
        raise UsageError(f"{flag} needs to know whose each trajectory is. Pass --entity.")


def _want(name: str, kind: str, layout: Layout | None, *, optional: bool) -> Want:
    spellings = (text.split("|") for text in (layout.roles.values() if layout else ()))
    aliases = next((names for names in spellings if simple(name) in map(simple, names)), [])
    return Want(name, kind, tuple(aliases), optional)  # type: ignore[arg-type]


def _wanted(spec: BuildSpec) -> tuple[Want, ...]:
    columns = spec.roles.columns
    kinds = dict.fromkeys([*spec.types, spec.roles.clock], "any") | {columns.get("time"): "time"}
    for role in ("geometry", *_COORDINATES):
        kinds.setdefault(columns.get(role), "number" if role in _COORDINATES else "any")
    text = [*(columns.get(role) for role in ("id", "entity", "loc")), *spec.roles.key]
    kinds |= dict.fromkeys([*text, spec.split_column], "text")
    needed = {columns.get(role) for role in ("geometry", *_COORDINATES)}
    return tuple(
        _want(name, "any" if name in spec.lists else kind, spec.layout, optional=name not in needed)
        for name, kind in kinds.items()
        if name is not None
    )


def _describe(spec: BuildSpec, sample: Rows) -> None:
    roles, columns = spec.roles, dict(spec.roles.columns)
    if roles.clock:
        columns["time"] += f",{roles.clock}"
    order = ("id", "entity", "time", *_COORDINATES, "geometry", "loc")
    flags = [f"--{role} {_shell(columns[role])}" for role in order if role in columns]
    flags += [f"--keep {_shell(','.join(spec.keep))}"] * bool(spec.keep)
    shape = f"a {'point' if roles.by_point else 'trajectory'} a row"
    spec.decisions["Read as"] = f"{sample.facts.get(Fact.READ_AS)}; {shape}"
    if spec.layout:
        spec.decisions["Layout"] = spec.layout.name
    spec.decisions["Columns"] = " ".join(flags)
    if spec.axes == "xy":
        crs = f" ({spec.crs.removeprefix('planar ')})" if spec.crs not in (None, "any") else ""
        spec.decisions["Positions"] = f"planar x and y{crs}, not degrees"
    elif spec.axes and "geometry" in columns:
        spec.decisions["Positions"] = f"degrees, {spec.axes[:3]} before {spec.axes[3:]}"
    spec.decisions["Times"] = "none; points keep their input order"
    if "time" in columns:
        spec.decisions["Times"] = _describe_times(spec, sample)
    if "id" in columns and columns["id"] in sample.table.column_names:
        ids = to_text(sample.column(columns["id"]))
        if len(ruined := ids.filter(matches(ids, r"\d[.,]\d+E\+\d\d"))):
            problem = f"ids such as {quote(ruined[0].as_py())} were rounded by a spreadsheet"
            if roles.by_point:
                raise DataError(
                    f"{sample.files[0].name}, column {columns['id']!r}: {problem}, so different "
                    "trajectories would be merged. Use the original file, or another --id."
                )
            spec.notes.append(f"The {problem}. The original file has the true ones.")


def _describe_times(spec: BuildSpec, sample: Rows) -> str:
    written, times = times_of(sample, spec.roles, spec.clock)
    known = np.flatnonzero(times > np.iinfo(np.int64).min)
    text = f"in {spec.clock.zone} unless they name a zone"
    if len(known):
        shown = str(np.datetime64(int(times[known[0]]), "us")).removesuffix(".000000")
        first = quote(to_text(written[known[0] :][:1])[0].as_py())
        text = f"{first} is {shown.replace('T', ' ')} UTC"
        text += f"; local times are in {spec.clock.zone}" * (spec.clock.zone != "UTC")
    if not spec.roles.by_point and spec.roles.columns["time"] not in spec.lists:
        interval = spec.layout and spec.layout.interval
        text += f"; then a point every {interval} s" if interval else "; kept as start_time"
    return text


def _shell(name: str) -> str:
    return name if re.fullmatch(r"[\w.,:-]+", name) else repr(name)
