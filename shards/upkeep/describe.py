"""What a dataset holds, from its manifest and block tables alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trajfeed.shards.catalog.histogram import EDGES
from trajfeed.shards.catalog.manifest import FORMAT_VERSION, Split
from trajfeed.shards.catalog.versions import list_versions, read_block_table, read_manifest
from trajfeed.shards.storage.address import Url
from trajfeed.shards.storage.location import Location
from trajfeed.shards.writing.summary import Bounds, join_bounds


def describe(
    url: Url, *, version: int | None = None, storage_options: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """What `trajfeed info --json` prints. The figures at the top level cover all splits.

    `lengths` lists [shortest, longest, trajectories] for each occupied bin. Bounds of `time` are
    microseconds since 1970.
    """
    location = Location(url, storage_options)
    manifest = read_manifest(location, version)
    splits = {name: _describe_split(location, split) for name, split in manifest.splits.items()}
    bounds: Bounds = {}
    for split in manifest.splits.values():
        bounds = join_bounds(bounds, split.bounds)
    totals = ("trajectories", "points", "bytes")
    return {
        "url": location.name,
        "version": manifest.version,
        "versions": list_versions(location),
        "format_version": FORMAT_VERSION,
        "created": manifest.created,
        **{name: sum(split[name] for split in splits.values()) for name in totals},
        "columns": [{"name": c.name, "kind": c.kind, "type": c.type} for c in manifest.columns],
        "bounds": {name: list(span) for name, span in bounds.items()},
        "splits": splits,
        "reports": list(manifest.reports),
    }


def _describe_split(location: Location, split: Split) -> dict[str, Any]:
    table = read_block_table(location, split)
    shortest = np.concatenate([[1], EDGES[:-1] + 1])
    bins = np.column_stack([shortest, EDGES, table.histogram])
    return {
        "trajectories": split.trajectories,
        "points": split.points,
        "bytes": sum(shard.size for shard in split.shards),
        "shards": len(split.shards),
        "blocks": len(table),
        "formats": sorted({shard.format for shard in split.shards}),
        "bounds": {name: list(span) for name, span in split.bounds.items()},
        "lengths": bins[table.histogram > 0].tolist(),
    }
