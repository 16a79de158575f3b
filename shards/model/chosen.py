"""Point columns of which some points are chosen. Each is copied only if someone reads it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from trajfeed.shards.model.columns import Column, Ints


class _Chosen(NamedTuple):
    column: "Column | _Chosen"
    points: Ints

    def copy(self) -> Column:
        column, points = self
        while isinstance(column, _Chosen):
            points, column = column.points.take(points), column.column
        return column.take(points, axis=0) if isinstance(column, np.ndarray) else column[points]


class _Columns(dict[str, Any]):
    """Whichever way a value is asked for, it comes as a column. `copy` leaves them unread."""

    def __getitem__(self, name: str) -> Any:
        column = super().__getitem__(name)
        if type(column) is _Chosen:
            column = self[name] = column.copy()
        return column

    def __iter__(self) -> Iterator[str]:  # with its own, dict(self) goes through __getitem__
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def items(self) -> Any:
        return dict(self).items()

    def values(self) -> Any:
        return dict(self).values()

    def copy(self) -> "_Columns":
        return _Columns(super().items())


def choose_points(columns: dict[str, Column], points: Ints) -> dict[str, Column]:
    """`columns` at the flat positions `points`."""
    return _Columns((name, _Chosen(column, points)) for name, column in dict.items(columns))
