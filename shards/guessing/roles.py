"""Which column is the id, the time, the position. Where a guess could be wrong, this stops."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from trajfeed.shards.errors import DataError, UsageError
from trajfeed.shards.guessing.ids import has_one_entity, possible_ids, unique_columns
from trajfeed.shards.guessing.settings import Reading
from trajfeed.shards.sources.layouts import LAYOUTS, Layout
from trajfeed.shards.sources.names import KNOWN, NAMES, PLACE_IDS, TRAJECTORY_IDS, TRIP_IDS, stem_of
from trajfeed.shards.sources.rows import FILE_COLUMN, Fact, Rows, Scan, Want, list_names, simple
from trajfeed.shards.sources.values.geometry import parse_geometry
from trajfeed.shards.sources.values.lists import holds_lists, parse_lists
from trajfeed.shards.sources.values.numbers import (
    NUMBER,
    is_number,
    matches,
    to_text,
    without_blanks,
)

_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([AaPp][Mm]|Z)?"
_STAMP = rf"{_DATE}([T ].*)?|.*[A-Za-z]{{3}}.* \d\d?:\d\d.*|\d\d?[- ][A-Za-z]{{3}}[- ]\d{{4}}"
_UNIX = r"\d{9,}(\.\d+)?"
_UNIX_NOW = r"1[2-9]\d{8}(\d{3})?(\.\d+)?"
_TIMELY = r"time|(?<!up)date|^frame|^elapsed|^sec(ond)?s?$"
_MOST_TRIED = 500
_POSITIONS = ("lon", "lat", "x", "y", "geometry")


@dataclass
class Roles:
    """The input's columns, by the flag that would name each."""

    columns: dict[str, str] = field(default_factory=dict)
    clock: str | None = None  # the time of day, where "time" holds only the date
    by_point: bool = True  # a row is a point, not a trajectory
    key: tuple[str, ...] = ()  # the columns that tell one trajectory's points from another's


class Chooser:
    """Settles the roles on a `sample` of rows: flags first, then the layout, then a guess."""

    def __init__(self, sample: Rows, reading: Reading, layout: Layout | None, scan: Scan):
        self._sample, self._reading, self._layout, self._scan = sample, reading, layout, scan
        self._file = sample.files[0].name
        self._own = sample.table.column_names
        self.names = list(dict.fromkeys([*self._own, *sample.files[0].labels]))
        self._timeless = reading.roles.get("time") == "none" and "none" not in self.names
        self.notes: list[str] = []  # for the report
        self._roles = Roles()
        self._columns = self._roles.columns

    def find(self, flag: str, text: str) -> str:
        """The column that the user means by `text`: a name, or a number from 1."""
        place = Want(text).find(self.names, self._file) if simple(text) else None
        if place is not None:
            return self.names[place]
        if text.isdecimal() and 1 <= int(text) <= len(self._own):
            return str(self._own[int(text) - 1])
        if text == FILE_COLUMN:
            return text
        close = difflib.get_close_matches(text, self.names, 1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise UsageError(
            f"{flag} {text}: {self._file} has no such column.{hint} Its columns, numbered from 1, "
            f"are {list_names(self.names)}."
        )

    def choose(self) -> Roles:
        for role, text in self._reading.roles.items():
            self._assign(role, text, partial(self.find, f"--{role}"))
        if Fact.OURS in self._sample.facts:
            self._adopt_ours()
        elif self._layout:
            self._adopt_layout(self._layout)
        self._choose_position()
        if Fact.OURS not in self._sample.facts:
            self._choose_time()
            (self._choose_point_ids if self._roles.by_point else self._choose_row_ids)()
        return self._roles

    def _assign(self, role: str, text: str, find: Callable[[str], str]) -> None:
        if role == "time" and self._timeless:
            return
        if role == "time" and "," in text and text not in self.names:
            text, _, clock = text.partition(",")
            self._roles.clock = find(clock)
        self._columns[role] = find(text)

    def _adopt_ours(self) -> None:
        planar = "lon" not in self.names or "x" in self._columns
        for role in ("id", "entity", "time", "loc", *(("x", "y") if planar else ("lon", "lat"))):
            if (name := "entity_id" if role == "entity" else role) in self.names:
                self._assign(role, self._columns.get(role, name), str)

    def _adopt_layout(self, layout: Layout) -> None:
        def find(role: str, text: str) -> str:
            first, *aliases = text.split("|")
            place = Want(first, aliases=tuple(aliases)).find(self.names, self._file)
            if place is not None:
                return self.names[place]
            if layout.columns and len(usual := self._free(NAMES[role])) == 1:
                return usual[0]  # someone has added a header to a file that came without
            raise DataError(
                f"{self._file} has no column {first!r}, which --layout {layout.name} needs. Its "
                f"columns are {list_names(self.names)}."
            )

        given = self._columns.keys() & set(_POSITIONS)
        for role, text in layout.roles.items():
            replaced = role in _POSITIONS and not given <= layout.roles.keys()
            if role in self._columns or replaced:
                continue
            if f"<{text}>" in (layout.path or "") and text not in self.names:  # a renamed file
                self._columns["id"] = self._columns.get("id", FILE_COLUMN)
            else:
                self._assign(role, text, partial(find, role))

    def _free(self, words: frozenset[str]) -> list[str]:
        taken = {*self._columns.values(), self._roles.clock}
        return [name for name in self.names if stem_of(name) in words and name not in taken]

    def _settle(self, role: str, candidates: list[str]) -> None:
        if role not in self._columns and len(candidates) > 1:
            raise UsageError(
                f"{self._file}: several columns could be the {role}: {list_names(candidates)}. "
                f"Choose one, as in --{role} {candidates[0]}."
            )
        if candidates:
            self._columns.setdefault(role, candidates[0])

    def _choose_position(self) -> None:
        columns, declared = self._columns, self._sample.facts.get(Fact.GEOMETRY)
        if declared and declared in self.names and not columns.keys() & set(_POSITIONS):
            columns["geometry"] = declared
        if not columns.keys() & set(_POSITIONS):
            shapes = [name for name in self._free(NAMES["geometry"]) if self._is_geometry(name)]
            lines = [name for name in shapes if self._has_lines(name)]
            self._settle("geometry", lines)
        for pair in (("lon", "lat"), ("x", "y")):
            started = columns.keys() & set(pair)
            others = (columns.keys() & set(_POSITIONS)) - started
            if not others and (started or all(self._free(NAMES[role]) for role in pair)):
                for role, partner in (pair, pair[::-1]):
                    self._settle(role, self._free(NAMES[role]))
                    if role not in columns:
                        raise UsageError(f"--{partner} needs --{role} too.")
        if not columns.keys() & set(_POSITIONS) and Fact.NO_HEADER not in self._sample.facts:
            self._settle("geometry", [n for n in self._free_names() if self._is_geometry(n)])
        placed = [columns[role] for role in _POSITIONS if role in columns]
        locations = self._free(NAMES["loc"])
        if not placed and not self._free(NAMES["lon"] | NAMES["lat"] | NAMES["x"] | NAMES["y"]):
            sequences = [name for name in self._free(frozenset(["seq"])) if self._is_list(name)]
            self._settle("loc", locations or sequences or self._free(PLACE_IDS))
        if not placed and "loc" not in columns:
            raise self._no_position()
        first = (placed or [columns["loc"]])[0]
        lists = self._has_lines(first) if "geometry" in columns else self._is_list(first)
        self._roles.by_point = not lists
        if placed and len(locations) == 1 and self._is_list(locations[0]) == lists:
            self._settle("loc", locations)

    def _free_names(self) -> list[str]:
        """The columns without a role. Of very many, only the first are judged by their values."""
        names = [n for i, n in enumerate(self.names) if i < _MOST_TRIED or stem_of(n) in KNOWN]
        return [name for name in names if name not in self._columns.values()]

    def _no_position(self) -> UsageError:
        flags = "--lon and --lat, --x and --y, --geometry or --loc"
        if Fact.NO_HEADER not in self._sample.facts:
            return UsageError(
                f"{self._file}: no position was found among the columns {list_names(self.names)}. "
                f"Name it with {flags}."
            )
        fitting = [name for name, row in LAYOUTS.items() if len(row.columns) == len(self._own)]
        layouts = f", or pass --layout if it is {' or '.join(fitting)}" if fitting else ""
        first = list_names([str(self._sample.column(name)[0]) for name in self._own])
        return UsageError(
            f"{self._file} has no header, and its first row is {first}. Name the columns by "
            f"number, from 1, with --id, --time and {flags}{layouts}."
        )

    def _is_list(self, name: str) -> bool:
        return holds_lists(self._sample.column(name))

    def _is_geometry(self, name: str) -> bool:
        values = self._sample.column(name)[:200]
        if is_number(values.type) or pa.types.is_temporal(values.type):
            return False
        shapes = parse_geometry(values, any_srid=True)
        known = stem_of(name) in NAMES["geometry"]
        if not len(shapes.x):  # only empty lists, which could as well be of locations
            return known and len(shapes.rows) > 0 and not shapes.faults
        return known or len(shapes.rows) > len(shapes.faults)

    def _has_lines(self, name: str) -> bool:
        shapes = parse_geometry(self._sample.column(name), any_srid=True)
        return shapes.lines > 0 or not len(shapes.rows)

    def _mostly(self, name: str, pattern: str) -> bool:
        values = self._sample.column(name)[:200]
        text = without_blanks(to_text(parse_lists(values)[1] if self._is_list(name) else values))
        return bool(2 * matches(text, pattern).sum() > len(text) - text.null_count)

    def _is_date(self, name: str) -> bool:
        # pandas keeps a date as its midnight.
        is_typed = simple(name) == "date" and pa.types.is_timestamp(self._sample.column(name).type)
        return self._mostly(name, _DATE + r" 00:00:00[.0]*" * is_typed)

    def _choose_time(self) -> None:
        if "time" in self._columns or self._timeless:
            return
        lists = not self._roles.by_point
        free = [name for name in self._free_names() if self._is_list(name) == lists]
        stamps = [name for name in free if self._mostly(name, _STAMP)]
        timely = [name for name in free if re.search(_TIMELY, simple(name))]
        named = [name for name in free if stem_of(name) in NAMES["time"]]
        for name in timely:
            if name not in named and (name in stamps or self._mostly(name, f"{_UNIX}|{_CLOCK}")):
                named.append(name)
        others = [name for name in free if stem_of(name) not in KNOWN and name[-2:].lower() != "id"]
        dates = [name for name in named or stamps if self._is_date(name)]
        clocks = [name for name in free if self._mostly(name, _CLOCK)]
        rest = [name for name in named or stamps if name not in dates + clocks]
        if len(dates) == len(clocks) == 1 and not rest:
            self._settle("time", dates)
            self._roles.clock = clocks[0]
        elif named or stamps:  # a whole time outranks a column that only repeats its date
            is_whole = any(name in stamps or self._mostly(name, _UNIX) for name in rest)
            self._settle("time", rest if is_whole else named or stamps)
        elif unsure := [n for n in others if self._mostly(n, NUMBER if n in timely else _UNIX_NOW)]:
            raise UsageError(
                f"{self._file}: {list_names(unsure)} may or may not be the time. Pass --time "
                f"{unsure[0]}, with its unit in --time-format, or --time none to keep input order."
            )

    def _choose_row_ids(self) -> None:
        def scalars(words: frozenset[str]) -> list[str]:
            return [name for name in self._free(words) if not self._is_list(name)]

        for name in self._free(NAMES["entity"] | TRAJECTORY_IDS | TRIP_IDS):
            is_nested_id = "." in name and self._is_list(name) and "id" not in self._columns
            if is_nested_id and len(pc.unique(parse_lists(self._sample.column(name)[:1])[1])) > 1:
                raise DataError(
                    f"{self._file}: one row holds the points of several trajectories, as {name!r} "
                    "shows. Save the points as rows of their own, such as JSON Lines."
                )
        if "id" not in self._columns:
            named = scalars(TRAJECTORY_IDS) or scalars(TRIP_IDS)
            self._settle("id", named or scalars(NAMES["id"]))
        entities = scalars(NAMES["entity"])
        self._settle("entity", [name for name in entities if name == "entity_id"] or entities)

    def _choose_point_ids(self) -> None:
        columns = self._columns
        trips, entities = self._free(NAMES["id"]), self._free(NAMES["entity"])
        key = [columns[role] for role in ("entity", "id") if role in columns]
        if "id" in self._reading.roles and "entity" not in self._reading.roles:
            key = [columns["id"]]
        if not key and self._own[:2] in (["trajectory", "id"], ["trajectory", "entity_id"]):
            key = ["trajectory"]  # as `export` writes it
            columns |= {r: n for r, n in (("id", "id"), ("entity", "entity_id")) if n in self._own}
        elif "id" not in columns and not self._layout:
            key += self._guess_ids(trips, [] if key else entities)
        elif "entity" not in columns and "id" in columns:
            if stem_of(columns["id"]) in NAMES["entity"]:
                columns["entity"] = columns["id"]
            elif len(entities) == 1 and has_one_entity(self._sample, columns["id"], entities[0]):
                columns["entity"] = entities[0]
            elif len(entities) == 1:
                self.notes.append(
                    f"Points with one id but different values of {entities[0]!r} share a "
                    f"trajectory. To part them, add --entity {entities[0]}."
                )
        if "id" not in columns and "entity" in columns:
            columns["id"] = columns["entity"]
        self._roles.key = tuple(dict.fromkeys(key))

    def _guess_ids(self, trips: list[str], entities: list[str]) -> list[str]:
        columns = self._columns
        unique = unique_columns(self._sample, trips + entities, self._scan)
        found = [name for name in trips + entities if name not in unique]
        if (
            not found
            and len(unique) == 1
            and len(self._sample.table) < 5
            and not columns.get("entity")
        ):
            found = unique  # too few rows to tell
        sure = [name for name in found if stem_of(name) in TRAJECTORY_IDS]
        owners = [name for name in found if name in entities]
        if len(found) == 2 and len(owners) == 1 and (sure or {*found} == {"id", "entity_id"}):
            columns["entity"] = owners[0]
            columns["id"] = next(name for name in found if name not in owners)
        elif len(found) > 1:
            first = next((name for name in found if name not in owners), found[0])
            both = f" --entity {owners[0]}" if owners and first not in owners else ""
            raise UsageError(
                f"{self._file}: several columns could be the trajectory id: {list_names(found)}. "
                f"Choose one, as in --id {first}{both}.{_not_ids(unique)}"
            )
        elif found:
            columns["entity" if owners else "id"] = found[0]
        elif "entity" not in columns:
            others = possible_ids(self._sample, self._free_names(), self._scan)
            if others or unique:
                choices = f" It could be {list_names(others)}." if others else ""
                raise UsageError(
                    f"{self._file}: no column is clearly the trajectory id.{_not_ids(unique)}"
                    f"{choices} Name it with --id, or pass --id {FILE_COLUMN} for one trajectory "
                    "a file."
                )
            columns["id"] = FILE_COLUMN
            return [FILE_COLUMN]
        return found


def _not_ids(unique: list[str]) -> str:
    return f" {list_names(unique)} differs in every row, so it is not one." if unique else ""
