"""Reading the columns that a transform needs, and adding those that it derives."""

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import (
    TrajectoryBatch,
    column_of,
    notes_of,
    point_columns_of,
    replace,
    trajectory_columns_of,
)
from trajfeed.shards.model.columns import Array, Strings


def numbers_of(batch: TrajectoryBatch, name: str, user: str) -> Array:
    """The point or trajectory column `name`, which the transform `user` needs as numbers."""
    column = column_of(batch, name)
    if isinstance(column, Strings):
        raise UsageError(f"{user} needs numbers, but the column {name!r} holds strings.")
    return column


def times_of(batch: TrajectoryBatch, user: str) -> Array:
    """The point column `time`, in microseconds."""
    if "time" in trajectory_columns_of(batch):
        raise UsageError(f"{user} needs a 'time' for each point, but there is one a trajectory.")
    return numbers_of(batch, "time", user)


def checked_into(name: object, user: str) -> str:
    """The name of the column that the transform `user` is to add."""
    if not isinstance(name, str):
        raise UsageError(f"into must be a column's name, not {name!r}.")
    if name == "time":
        raise UsageError(f"'time' always holds microseconds. Give {user} another into=.")
    return name


def with_column(
    batch: TrajectoryBatch, name: str, values: Array, *, per_point: bool = True, note: object = None
) -> TrajectoryBatch:
    """`batch` with `values` in place of any column `name`. `note` is a token column's tokenizer."""
    points, rows = dict(point_columns_of(batch)), dict(trajectory_columns_of(batch))
    (rows if per_point else points).pop(name, None)
    (points if per_point else rows)[name] = values
    notes = {key: value for key, value in notes_of(batch).items() if key != name}
    if note is not None:
        notes[name] = note
    return replace(batch, points=points, rows=rows, notes=notes)
