"""One chunk of raw rows to trajectories, or to pieces of them, with every row accounted for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trajfeed.shards.building.arrow_batch import GROUP, ROW, SPLIT, ArrowBatch, group_rows
from trajfeed.shards.building.report import Tally
from trajfeed.shards.errors import DataError
from trajfeed.shards.guessing.clocks import written_times
from trajfeed.shards.guessing.spec import BuildSpec
from trajfeed.shards.model.columns import NO_TIME, Array, Ints, to_arrow, view_numbers, wrap_numbers
from trajfeed.shards.model.ragged import offsets_of
from trajfeed.shards.sources.limits import MAX_POINTS
from trajfeed.shards.sources.rows import FILE_COLUMN, BadRow, Fact, Rows
from trajfeed.shards.sources.values.geometry import parse_geometry
from trajfeed.shards.sources.values.lists import parse_lists
from trajfeed.shards.sources.values.numbers import Faults, is_text, parse_numbers, to_text
from trajfeed.shards.sources.values.times import parse_times
from trajfeed.shards.sources.values.types import convert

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
    chunk = _Chunk(rows, spec)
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
        self.parsed: dict[str, pa.Array] = {}  # by the input's names, for --where

    def trajectories(self, first_row: int) -> ArrowBatch:
        points, placed = self._positions()
        misplaced = set(self.faults)
        points |= self._point_columns()
        owners = self._trajectory_columns()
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
        offsets, items, faults = parse_lists(values)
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
            places = self._text(self._per_point(self.columns["loc"], self._column("loc")))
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

    def _coordinate(self, role: str) -> Array:
        name = self.columns[role]
        comma = self.spelling.decimal_comma or role in ("lon", "lat")  # degrees have no thousands
        numbers, faults = parse_numbers(self._per_point(name, self._column(role)), comma)
        self._blame(name, faults, self.offsets)
        return numbers

    def _geometry(self) -> tuple[Array, Array]:
        name, crs = self.columns["geometry"], self.rows.facts.get(Fact.CRS)
        if self.spec.crs not in ("any", crs):
            first, this = ((c or " WGS84").partition(" ")[2] for c in (self.spec.crs, crs))
            raise DataError(
                f"{self.rows.files[0].name} has the CRS {this}, but the input began in {first}. "
                "Reproject it, or pass --axes to take all coordinates as they are."
            )
        shapes = parse_geometry(self._column("geometry"), any_srid=self.spec.crs is not None)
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
        points = {}
        if self.spec.has_times:
            points["time"] = wrap_numbers(self._point_times())
        if self.spec.axes and (name := self.columns.get("loc")):
            points["loc"] = self._text(self._per_point(name, self._column("loc")))
        for stored, name in self.spec.keep.items():
            if self.by_point or name in self.spec.lists:
                points[stored] = self._passing(name, self._per_point(name, self.rows.column(name)))
        return points

    @cached_property
    def _times(self) -> Ints:
        """A time for each point if the input has them, or else for each row."""
        name, written = self.columns["time"], written_times(self.rows, self.spec.roles)
        listed = name in self.spec.lists
        times, faults = parse_times(
            self._per_point(name, written) if listed else written, self.spec.clock
        )
        self._blame(self.spec.roles.clock or name, faults, self.offsets if listed else None)
        return times

    def _point_times(self) -> Ints:
        if self.offsets is None or self.columns["time"] in self.spec.lists:
            return self._times
        assert self.spec.layout
        lengths = np.diff(self.offsets)
        starts = np.repeat(self._times, lengths)
        steps = np.arange(self.offsets[-1]) - np.repeat(self.offsets[:-1], lengths)
        later = starts + steps * (self.spec.layout.interval or 0) * 1_000_000
        return np.where(starts == NO_TIME, NO_TIME, later)

    def _passing(self, name: str, values: pa.Array) -> pa.Array:
        converted = convert(values, self.spec.types[name], self.spelling)
        if converted is None:
            raise TypeChangedError(f"{self.rows.files[0].name}: column {name!r} changes its type.")
        return converted.cast(pa.string()) if converted.type == pa.null() else converted

    def _id(self, name: str) -> pa.Array:
        if name not in self.parsed:
            ids = self._text(self.rows.column(name))
            if self.spec.layout and self.spec.layout.float_ids:
                numbers, faults = parse_numbers(ids, decimal_comma=True)
                ids = ids if faults else to_text(wrap_numbers(numbers))
            self.parsed[name] = ids
        return self.parsed[name]

    def _required(self, name: str, what: str) -> pa.Array:
        values = self._id(name)
        if values.null_count or (self.spelling.typed and what == "split"):
            blank = pc.equal(values, "").fill_null(True)
            rows = np.flatnonzero(view_numbers(blank)).tolist()
            self._blame(name, dict.fromkeys(rows, f"the row has no {what}."))
        return values

    def _trajectory_columns(self) -> dict[str, pa.Array]:
        spec, roles = self.spec, {"id": "id", "entity_id": "entity"}
        owners = {k: self._id(self.columns[r]) for k, r in roles.items() if r in self.columns}
        if "id" in owners and spec.cleaning.cuts:
            owners.setdefault("entity_id", owners["id"])
        if "time" in self.columns and not spec.has_times:
            owners["start_time"] = to_arrow("time", self._times)
        for stored, name in spec.keep.items():
            if not self.by_point and name not in spec.lists:
                owners[stored] = self._passing(name, self.rows.column(name))
        if spec.split_column:
            owners[SPLIT] = self._required(spec.split_column, "split")
        if self.by_point:
            key = [
                self._required(name, "id") if name == self.columns.get("id") else self._id(name)
                for name in spec.roles.key
            ]
            if (spec.layout and spec.layout.ids_per_file) or self._is_one_per_file():
                key.append(self.rows.by_file([file.name for file in self.rows.files]))
            owners[GROUP] = _join_key([*key, owners[SPLIT]] if spec.split_column else key)
        return owners

    def _is_one_per_file(self) -> bool:
        names = self.rows.table.column_names
        return self.spec.roles.key == (FILE_COLUMN,) and FILE_COLUMN not in names

    def _apply_where(self, points: dict[str, pa.Array]) -> Array:
        """Which rows go on. A row that cannot be parsed is left out only by a clear "false"."""
        if self.spec.where is None or not self.count:
            return np.ones(self.count, bool)
        coordinates = {self.columns.get(role): values for role, values in points.items()}
        values, times = {}, {}
        for name in self.spec.where.columns:
            raw = self.rows.column(name)
            if name in self.spec.lists:
                values[name] = raw
                continue
            if name == self.columns.get("time") and not self.spec.roles.clock:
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
