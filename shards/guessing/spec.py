"""How every row of a build is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from trajfeed.shards.guessing.roles import Roles
from trajfeed.shards.guessing.settings import Cleaning, Splitting
from trajfeed.shards.guessing.where import Where
from trajfeed.shards.sources.layouts import Layout
from trajfeed.shards.sources.rows import Fact, Request, Rows
from trajfeed.shards.sources.values.times import Clock
from trajfeed.shards.sources.values.types import Spelling


@dataclass
class BuildSpec:
    """Everything that turns a chunk of rows into trajectories, the same on every worker."""

    request: Request
    roles: Roles
    layout: Layout | None
    cleaning: Cleaning
    splitting: Splitting
    spelling: Spelling
    zone: str  # of `day`
    axes: str | None  # the names of the stored coordinates, in the order that the input has them
    crs: str | None  # what the first file declares; "any" if the user has settled it
    numbers: Mapping[str, int]  # each column's number, for messages
    clock: Clock = field(default_factory=Clock)
    keep: dict[str, str] = field(default_factory=dict)  # stored name to the input's
    lists: set[str] = field(default_factory=set)  # the columns that hold a list in each row
    types: dict[str, pa.DataType] = field(default_factory=dict)  # of columns that pass through
    split_column: str | None = None
    where: Where | None = None
    decisions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def has_times(self) -> bool:
        """Whether points have times."""
        time = self.roles.columns.get("time")
        spaced = bool(self.layout and self.layout.interval)
        return time is not None and (self.roles.by_point or spaced or time in self.lists)

    def spelling_of(self, rows: Rows) -> Spelling:
        comma = self.spelling.decimal_comma or rows.facts.get(Fact.SEPARATOR) == ";"
        return replace(self.spelling, decimal_comma=comma, typed=Fact.TYPED in rows.facts)
