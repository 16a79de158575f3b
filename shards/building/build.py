"""`build`: raw files, or a table, to a dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

from trajfeed.shards.building.report import BuildReport
from trajfeed.shards.errors import UsageError
from trajfeed.shards.progress import Progress, silent
from trajfeed.shards.storage.address import Url
from trajfeed.shards.writing.settings import WriteSettings

Column = str | int | None


def build(
    inputs: Any,
    url: Url,
    *,
    layout: str | None = None,
    id: Column = None,
    entity: Column = None,
    time: Column = None,
    lon: Column = None,
    lat: Column = None,
    x: Column = None,
    y: Column = None,
    geometry: Column = None,
    loc: Column = None,
    keep: str | Sequence[str | int] | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    axes: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    rejects: Url | None = None,
    where: str | None = None,
    dedupe: bool = False,
    bbox: Sequence[float] | str | None = None,
    bbox_drop: str = "point",
    max_speed: float | None = None,
    segment: str | Sequence[str] | None = None,
    min_length: int | None = None,
    max_length: int | None = None,
    min_per_entity: int | None = None,
    split: str | Mapping[str, float | str] | None = None,
    split_by: str | None = None,
    format: str = "parquet",
    shuffle: bool = True,
    seed: int = 0,
    append: bool = False,
    overwrite: bool = False,
    block_points: int = WriteSettings.block_points,
    shard_points: int = WriteSettings.shard_points,
    memory_limit: int | str = "1GB",
    engine: str = "local",
    storage_options: Mapping[str, Any] | None = None,
    progress: Progress = silent,
) -> BuildReport:
    """Read `inputs` and publish their trajectories as a dataset at `url`.

    `inputs` is a path, folder, glob or URL, a list of those, or a pandas, Polars or Arrow table.
    The keywords are the flags of `trajfeed build`; columns are given by name, or by number from 1.
    Whatever is not given is guessed, and the returned report says how. Where a guess could be
    wrong, UsageError names the keyword that settles it; a row that cannot be parsed raises
    DataError. Either way, `url` is left as it was.
    """
    # These bring in DuckDB, which a program that only reads datasets should not wait for.
    from trajfeed.shards.building.builder import Builder
    from trajfeed.shards.guessing.settings import Cleaning, Reading, Splitting

    if engine not in ("local", "ray"):
        raise UsageError(f"There is no --engine {engine!r}. Choose from: local, ray.")
    if rejects is not None and not skip_bad_rows:
        raise UsageError("--rejects needs --skip-bad-rows.")
    named = {"id": id, "entity": entity, "time": time, "geometry": geometry, "loc": loc}
    named |= {"lon": lon, "lat": lat, "x": x, "y": y}
    roles = {role: str(column) for role, column in named.items() if column is not None}
    kept = str(keep).split(",") if isinstance(keep, str | int) else () if keep is None else keep
    extras = tuple(filter(None, (str(column).strip() for column in kept)))
    lengths = min_length, max_length, min_per_entity
    builder = Builder(
        Reading(roles, extras, layout, time_format, timezone, axes, separator, encoding),
        Cleaning(where, dedupe, bbox, bbox_drop, max_speed, segment or (), *lengths),
        Splitting(split, split_by),
        WriteSettings(
            format, shuffle, seed, append, overwrite, block_points, shard_points, memory_limit
        ),
        engine,
        skip_bad_rows,
        rejects,
        storage_options,
        progress,
    )
    return builder.run(inputs, url)
