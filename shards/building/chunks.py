"""One chunk of raw rows to trajectories, or to pieces of them, with every row accounted for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trajfeed.shards.building.arrow_batch import (
    AGAIN,
    GROUP,
    ORDER,
    ROW,
    SPLIT,
    ArrowBatch,
    group_rows,
)
from trajfeed.shards.building.report import Tally
from trajfeed.shards.errors import DataError
from trajfeed.shards.guessing.spec import BuildSpec
from trajfeed.shards.model.columns import NO_TIME, Array, Ints, to_arrow, view_numbers, wrap_numbers
from trajfeed.shards.model.ragged import offsets_of
from trajfeed.shards.sources.garbled import check_decoded
from trajfeed.shards.sources.limits import MAX_POINTS
from trajfeed.shards.sources.names import divisor_of
from trajfeed.shards.sources.rows import FILE_COLUMN, BadRow, Fact, Rows
from trajfeed.shards.sources.text import LATIN_1
from trajfeed.shards.sources.values.crs import WGS84, kind_of_crs, name_of_crs
from trajfeed.shards.sources.values.geometry import parse_geometry
from trajfeed.shards.sources.values.lists import is_list, parse_lists, unpack
from trajfeed.shards.sources.values.numbers import (
    Faults,
    is_text,
    matches,
    parse_degrees,
    parse_numbers,
    to_text,
)
from trajfeed.shards.sources.values.time_parts import parse_parts
from trajfeed.shards.sources.values.times import parse_times
from trajfeed.shards.sources.values.types import (
    Spelling,
    convert,
    force,
    numeric_codes,
    without_codes,
)
from trajfeed.shards.sources.values.zones import SECOND

ROW_BITS = 26
"""A row's place in the input is its chunk's number, and then this many bits."""


class TypeChangedError(DataError):
    """A column that passes through needs a wider type than the input's start suggested."""


@dataclass
class Parsed:
    trajectories: ArrowBatch
    tally: Tally
    bad: list[BadRow]
    size: int  # input bytes


def parse(rows: Rows, number: int, spec: BuildSpec, skip_bad_rows: bool) -> Parsed:
    """Chunk `number` of the input. Point rows give a piece for each trajectory that they are in."""
    chunk = _Chunk(spec.roles.respell(rows), spec)
    trajectories = chunk.trajectories(number << ROW_BITS)
    faulty = sorted(chunk.faults)[: None if skip_bad_rows else 1]
    bad = rows.bad + [rows.reject(row, *chunk.faults[row]) for row in faulty]
    files = {file.name: place for place, file in enumerate(rows.files)} if bad else {}
    bad.sort(key=lambda row: (files[row.file], row.number))
    if bad and not skip_bad_rows:
        raise DataError(f"{bad[0]} To set such rows aside and go on, pass --skip-bad-rows.")
    chunk.tally.rows_read = len(rows.numbers) + len(rows.bad)
    chunk.tally.rows["bad_row"] = len(bad)
    return Parsed(trajectories, chunk.tally, bad, rows.size)


def group_keys(rows: Rows, spec: BuildSpec) -> pa.Array:
    """For each point row, a text that is the same for the rows of one trajectory."""
    return _Chunk(rows, spec).keys()


class _Chunk:
    """Parses column by column. A point row is treated as a trajectory of one point."""

    def __init__(self, rows: Rows, spec: BuildSpec) -> None:
        self.rows, self.spec, self.columns = rows, spec, spec.roles.columns
        self.count, self.by_point = len(rows.numbers), spec.roles.by_point
        self.spelling = spec.spelling_of(rows)
        self.tally = Tally()
        self.faults: dict[int, tuple[str, str]] = {}
        self.offsets: Ints | None = None  # where each row's points begin, unless each has one
        self.parts: tuple[Ints, Ints] | None = None  # the row and the offset of each part
        self.ids: dict[str, pa.Array] = {}  # by the input's names

    def trajectories(self, first_row: int) -> ArrowBatch:
        points, placed = self._positions()
        misplaced = set(self.faults)
        points |= self._point_columns()
        owners = self._trajectory_columns()
        self._check_text()
        wanted = self._apply_where(points)
        has_point = (
            placed if self.offsets is None else np.diff(offsets_of(placed)[self.offsets]) > 0
        )
        # A row without a position is not worth stopping for, whatever else it lacks.
        self.faults = {
            row: fault
            for row, fault in self.faults.items()
            if wanted[row] and (has_point[row] or row in misplaced)
        }
        wanted[list(self.faults)] = False
        lacking = wanted & ~has_point
        if self.offsets is None:
            self.tally.rows["no_position"] = self.tally.points["no_position"] = int(lacking.sum())
            return self._pieces(points, owners, wanted & has_point, first_row)
        lengths = np.diff(self.offsets)
        self.tally.rows["empty"] = int((lacking & (lengths == 0)).sum())
        self.tally.rows["no_position"] = int((lacking & (lengths > 0)).sum())
        wanted_points = np.repeat(wanted, lengths)
        self.tally.points["no_position"] = int((wanted_points & ~placed).sum())
        part_rows, offsets = self.parts or (np.arange(self.count), self.offsets)
        owners = {name: values.take(wrap_numbers(part_rows)) for name, values in owners.items()}
        whole = ArrowBatch(offsets, points, {**owners, ROW: wrap_numbers(first_row + part_rows)})
        whole = whole.keep_points(wanted_points & placed)
        return whole.keep(whole.lengths > 0)

    def _blame(self, column: str, faults: Faults, offsets: Ints | None = None) -> None:
        """Record `faults`, whose places are rows, or else items of the lists at `offsets`."""
        places = np.array(list(faults), np.int64)
        rows = places if offsets is None else np.searchsorted(offsets, places, "right") - 1
        for row, (place, reason) in zip(rows.tolist(), faults.items(), strict=True):
            if offsets is not None and not self.by_point:
                reason = f"at point {place - offsets[row] + 1}, {reason}"
            self.faults.setdefault(row, (column, reason))

    def _per_point(self, name: str, values: pa.Array) -> pa.Array:
        """A column's value for each point. The first list column read sets the rows' lengths."""
        if self.by_point:
            return values
        is_vectors = name in self.spec.vectors
        offsets, items, faults = (*unpack(values), {}) if is_vectors else parse_lists(values)
        self._blame(name, faults)
        if self.offsets is None:
            self.offsets = offsets
        if np.array_equal(offsets, self.offsets):
            return items
        own, lengths = np.diff(offsets), np.diff(self.offsets)
        wrong = np.flatnonzero((own != lengths) & (own > 0)).tolist()
        self._blame(name, {r: f"it has {own[r]} values for {lengths[r]} points." for r in wrong})
        places = np.repeat(offsets[:-1] - self.offsets[:-1], lengths) + np.arange(self.offsets[-1])
        return items.take(pa.array(places, mask=np.repeat(own != lengths, lengths)))

    def _positions(self) -> tuple[dict[str, pa.Array], Array]:
        """The point columns that say where, and whether each point has a position."""
        axes = self.spec.axes
        if axes is None:
            places = self._locations()
            return {"loc": places}, view_numbers(places.is_valid())
        names = ("x", "y") if axes == "xy" else ("lon", "lat")
        if "geometry" in self.columns:
            first, second = self._geometry()[:: -1 if axes == "latlon" else 1]
        else:
            first, second = (self._coordinate(name) for name in names)
        values = dict(zip(names, (first, second), strict=True))
        placed = ~(np.isnan(first) | np.isnan(second))
        unknown = self.spec.layout.unknown if self.spec.layout else {}
        if unknown and unknown.keys() <= values.keys():
            placed &= ~np.logical_and.reduce([values[name] == v for name, v in unknown.items()])
        for name in names if self.spec.missing else ():
            for code in numeric_codes(self.spec.codes(name)):  # one 0 is a place, such as Greenwich
                placed &= values[name] != code if code else (first != 0) | (second != 0)
        if axes != "xy":
            self._check_degrees(first, second, placed)
        if self.offsets is not None:
            huge = np.flatnonzero(np.diff(self.offsets) > MAX_POINTS).tolist()
            reason = f"it has more than the limit of {MAX_POINTS:,} points."
            self._blame(self.columns.get("geometry", names[0]), dict.fromkeys(huge, reason))
        return {name: wrap_numbers(numbers) for name, numbers in values.items()}, placed

    def _column(self, role: str) -> pa.Array:
        return self.rows.column(self.columns[role])

    def _text(self, values: pa.Array) -> pa.Array:
        return to_text(values, trim=not self.spelling.typed)

    def _locations(self) -> pa.Array:
        name = self.columns["loc"]
        places = self._text(self._per_point(name, self._column("loc")))
        return without_codes(places, self.spec.missing.get(name, ()))

    def _coordinate(self, role: str) -> Array:
        name = self.columns[role]
        values, spelling = self._per_point(name, self._column(role)), self._spelling(name)
        values = without_codes(values, [c for c in self.spec.codes(role) if not numeric_codes([c])])
        if role in ("lon", "lat") and divisor_of(name) == 1:
            numbers, faults = parse_degrees(values, "EW" if role == "lon" else "NS")
        else:
            numbers, faults = parse_numbers(values, spelling.decimal_comma, spelling.thousands)
        self._blame(name, faults, self.offsets)
        if letters := self.spec.roles.hemispheres.get(role):
            is_negative = matches(to_text(self.rows.column(letters)), "[SWsw]")
            numbers = np.where(is_negative, -np.abs(numbers), numbers)
        return numbers / divisor_of(name) if divisor_of(name) > 1 else numbers

    def _geometry(self) -> tuple[Array, Array]:
        name, first = self.columns["geometry"], self.spec.crs
        crs = self.rows.facts.get(Fact.CRS + name, WGS84)
        if first not in (None, crs) and {kind_of_crs(first or ""), kind_of_crs(crs)} != {
            "geographic"
        }:
            raise DataError(
                f"{self.rows.files[0].name} has the CRS {name_of_crs(crs)}, but the input began in "
                f"{name_of_crs(first or '')}. Reproject it, or pass --axes to take all coordinates "
                "as they are."
            )
        shapes = parse_geometry(self._column("geometry"), any_srid=first != WGS84)
        self._blame(name, shapes.faults)
        offsets = shapes.offsets[np.searchsorted(shapes.rows, np.arange(self.count + 1))]
        infinite = np.flatnonzero(np.isinf(shapes.x) | np.isinf(shapes.y)).tolist()
        self._blame(name, dict.fromkeys(infinite, "a coordinate is infinite."), offsets)
        if not self.by_point:
            self.offsets, self.parts = offsets, (shapes.rows, shapes.offsets)
            return shapes.x, shapes.y
        lengths = np.diff(offsets)
        reason = "it holds a line, but the rows before it hold points."
        self._blame(name, dict.fromkeys(np.flatnonzero(lengths > 1).tolist(), reason))
        places = np.where(lengths == 1, offsets[:-1], -1)
        return np.append(shapes.x, np.nan)[places], np.append(shapes.y, np.nan)[places]

    def _check_degrees(self, lon: Array, lat: Array, placed: Array) -> None:
        far = np.flatnonzero(placed & ((np.abs(lat) > 90) | (np.abs(lon) > 360))).tolist()
        if not far:
            return
        if geometry := self.columns.get("geometry"):
            other = "latlon" if self.spec.axes == "lonlat" else "lonlat"
            swap, planar = f"--axes {other}", "--axes xy"
        else:
            first, second = (self.spec.numbers.get(self.columns[r]) for r in ("lon", "lat"))
            swap, planar = f"--lon {second} --lat {first}", f"--x {first} --y {second}"
        for at in far:
            role, value, bound = (
                ("lat", lat[at], 90) if abs(lat[at]) > 90 else ("lon", lon[at], 360)
            )
            hint = f"If the coordinates are not degrees, pass {planar}."
            if abs(lon[at]) <= 90 and abs(lat[at]) <= 360:
                hint = f"If the columns are swapped, pass {swap}."
            word = "latitude" if role == "lat" else "longitude"
            reason = f"{word} {value} is beyond ±{bound}. {hint}"
            self._blame(geometry or self.columns[role], {at: reason}, self.offsets)

    def _point_columns(self) -> dict[str, pa.Array]:
        spec, points = self.spec, {}
        if spec.has_times:
            points["time"] = wrap_numbers(self._point_times())
            if spec.has_summer_time and (self.by_point or self.columns["time"] in spec.lists):
                again = self._local_times[1]
                again = np.zeros(len(points["time"]), np.int64) if again is None else again
                points[AGAIN] = wrap_numbers((again // SECOND).astype(np.int32))
        if spec.axes and "loc" in self.columns:
            points["loc"] = self._locations()
        points |= {
            k: self._kept(k, name) for k, name in spec.keep.items() if spec.is_per_point(name)
        }
        for name, clock in (spec.order or {}).items():
            if clock is None:
                points[ORDER + name] = self._passing(name, self.rows.column(name))
            elif clock != spec.clock or (name,) != spec.roles.all_of("time"):
                times, faults = parse_times(self.rows.column(name), clock)
                self._blame(name, faults)
                points[ORDER + name] = to_arrow("time", times)
        return points

    @cached_property
    def _local_times(self) -> tuple[Ints, Ints | None]:
        """A time for each point if the input has them, or else for each row; see `in_utc`."""
        names = self.spec.roles.all_of("time")
        listed = names[0] in self.spec.lists
        columns = [self.rows.column(name) for name in names]
        columns = [self._per_point(names[0], columns[0])] if listed else columns
        if len(names) == 1 and self.spec.missing:
            columns = [without_codes(columns[0], self.spec.codes(names[0]))]
        elif self.spec.missing:
            columns = [
                without_codes(v, self.spec.missing.get(n, ()))
                for n, v in zip(names, columns, strict=True)
            ]
        times, again, faults = parse_parts(columns, self.spec.clock)
        self._blame(",".join(names), faults, self.offsets if listed else None)
        return times, again

    @property
    def _times(self) -> Ints:
        return self._local_times[0]

    def _point_times(self) -> Ints:
        if self.offsets is None or self.columns["time"] in self.spec.lists:
            return self._times
        assert self.spec.layout
        lengths = np.diff(self.offsets)
        starts = np.repeat(self._times, lengths)
        steps = np.arange(self.offsets[-1]) - np.repeat(self.offsets[:-1], lengths)
        later = starts + steps * (self.spec.layout.interval or 0) * 1_000_000
        return np.where(starts == NO_TIME, NO_TIME, later)

    def _spelling(self, name: str) -> Spelling:
        return self.spec.spelling_of(self.rows, name)

    def _kept(self, stored: str, name: str) -> pa.Array:
        values, width = self.rows.column(name), self.spec.vectors.get(name)
        offsets = self.offsets if name in self.spec.lists else None
        if name in self.spec.lists:
            values = self._per_point(name, values)
        if width:
            bounds, values, faults = parse_lists(values)
            if faults or not np.isin(sizes := np.diff(bounds), (0, width)).all():
                if name in self.spec.types:
                    raise self._type_changed(name)
                faults |= dict.fromkeys(
                    np.flatnonzero(~np.isin(sizes := np.diff(bounds), (0, width))).tolist(),
                    f"it is not a list of {width} numbers.",
                )
                self._blame(name, faults, offsets)
            places = (bounds[:-1, None] + np.arange(width)).ravel()
            values = values.take(pa.array(places, mask=np.repeat(sizes != width, width)))
        if kind := self.spec.forced.get(stored):
            values, faults = force(
                without_codes(values, self.spec.codes(name)), kind, self._spelling(name)
            )
            self._blame(name, {at // (width or 1): why for at, why in faults.items()}, offsets)
        else:
            values = self._passing(name, values)
        if width and values.type == pa.string():
            values = pa.nulls(len(values), pa.float64())
        return pa.FixedSizeListArray.from_arrays(values, width) if width else values

    def _passing(self, name: str, values: pa.Array) -> pa.Array:
        values = without_codes(values, self.spec.codes(name))
        converted = convert(values, self.spec.types[name], self._spelling(name))
        if converted is None:
            raise self._type_changed(name)
        return converted.cast(pa.string()) if converted.type == pa.null() else converted

    def _type_changed(self, name: str) -> TypeChangedError:
        return TypeChangedError(f"{self.rows.files[0].name}: column {name!r} changes its type.")

    def _id(self, name: str) -> pa.Array:
        if name not in self.ids:
            ids = self._text(self.rows.column(name))
            if self.spec.layout and self.spec.layout.float_ids and name in self.spec.numbers:
                numbers, faults = parse_numbers(ids, decimal_comma=True)
                ids = ids if faults else to_text(wrap_numbers(numbers))
            self.ids[name] = ids
        return self.ids[name]

    def _joined_id(self, role: str) -> pa.Array:
        """The id that several columns make is missing only if all are."""
        first, *others = (self._id(name) for name in self.spec.roles.all_of(role))
        if not others:
            return first
        joined = pc.binary_join_element_wise(first, *others, "/", null_handling="replace")
        return pc.if_else(pc.coalesce(first, *others).is_null(), None, joined)

    def _require(self, name: str, values: pa.Array, what: str) -> pa.Array:
        if values.null_count or (self.spelling.typed and what == "split"):
            blank = pc.equal(values, "").fill_null(True)
            rows = np.flatnonzero(view_numbers(blank)).tolist()
            self._blame(name, dict.fromkeys(rows, f"the row has no {what}."))
        return values

    def _trajectory_columns(self) -> dict[str, pa.Array]:
        spec, roles = self.spec, {"id": "id", "entity_id": "entity"}
        owners = {k: self._joined_id(role) for k, role in roles.items() if role in self.columns}
        if "id" in owners and spec.cleaning.cuts:
            owners.setdefault("entity_id", owners["id"])
        if "time" in self.columns and not spec.has_times:
            owners["start_time"] = to_arrow("time", self._times)
        owners |= {k: self._kept(k, n) for k, n in spec.keep.items() if not spec.is_per_point(n)}
        if spec.split_column:
            owners[SPLIT] = self._require(spec.split_column, self._id(spec.split_column), "split")
        if self.by_point:
            if (name := self.columns.get("id")) in spec.roles.key:
                self._require(name, self._id(name) if spec.layout else owners["id"], "id")
            owners[GROUP] = self.keys()
        return owners

    def keys(self) -> pa.Array:
        spec = self.spec
        key = [self._id(name) for name in spec.roles.key]
        is_one_per_file = spec.roles.key == (FILE_COLUMN,) and FILE_COLUMN not in spec.numbers
        if (spec.layout and spec.layout.ids_per_file) or is_one_per_file:
            key.append(self.rows.by_file([file.name for file in self.rows.files]))
        return _join_key([*key, self._id(spec.split_column)] if spec.split_column else key)

    def _check_text(self) -> None:
        """Text that will be stored must not have come from bytes of another encoding."""
        spec, named = self.spec, self.spec.reading.encoding
        if not named and not any(file.guessed for file in self.rows.files):
            return
        for name in dict.fromkeys([*self.ids, *spec.roles.all_of("loc"), *spec.types]):
            values, offsets = self.rows.column(name), None
            if is_list(values.type):
                offsets, values = unpack(values)
            if name in self.rows.table.column_names and is_text(values.type):
                faults, example = check_decoded(values, offsets, self.rows, name, named)
                self._blame(name, faults, offsets)
                self.tally.add_examples(LATIN_1, example)

    def _apply_where(self, points: dict[str, pa.Array]) -> Array:
        """Which rows go on. A row that cannot be parsed is left out only by a clear "false"."""
        if self.spec.where is None or not self.count:
            return np.ones(self.count, bool)
        coordinates = {self.columns.get(role): values for role, values in points.items()}
        values, times = {}, {}
        for name in self.spec.where.columns:
            raw = self.rows.column(name)
            if name in self.spec.lists or name in self.spec.vectors:
                values[name] = raw
                continue
            if name == self.columns.get("time") and "time" not in self.spec.roles.several:
                times[name] = to_arrow("time", self._times)
            if name in times and self._is_written_out(raw):
                values[name] = times.pop(name)
            elif name in self.spec.types:
                values[name] = self._passing(name, raw)
                if self.spec.types[name] == pa.null():  # only later rows can tell its type
                    values[name] = pa.nulls(self.count)
            else:
                values[name] = pa.array(view_numbers(coordinates[name]), from_pandas=True)
        verdict = self.spec.where.test(values, times, self.spec.zone)
        wanted = view_numbers(verdict.fill_null(False)).copy()
        faulty = list(self.faults)
        wanted[faulty] = view_numbers(verdict.fill_null(True))[faulty]
        self.tally.rows["where"] = int((~wanted).sum())
        return wanted

    def _is_written_out(self, times: pa.Array) -> bool:
        """Whether the times are dates, which --where sees as timestamps, rather than numbers."""
        kind = self.spec.types[self.columns["time"]]
        return is_text(kind) or pa.types.is_timestamp(kind) or pa.types.is_temporal(times.type)

    def _pieces(
        self, points: dict[str, pa.Array], owners: dict[str, pa.Array], wanted: Array, first: int
    ) -> ArrowBatch:
        """The `wanted` rows gathered by trajectory, each in input order."""
        rows, offsets = group_rows(owners[GROUP], np.flatnonzero(wanted))
        order, starts = wrap_numbers(rows), rows[offsets[:-1]]
        owners = {name: values.take(wrap_numbers(starts)) for name, values in owners.items()}
        points = {name: values.take(order) for name, values in points.items()}
        return ArrowBatch(offsets, points, {**owners, ROW: wrap_numbers(first + starts)})


def _join_key(columns: list[pa.Array]) -> pa.Array:
    """One text for each combination of values."""
    if len(columns) == 1:
        return columns[0].fill_null("")
    return pc.binary_join_element_wise(*columns, "\0\x1f", null_handling="replace")
