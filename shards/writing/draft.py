"""A version in the making. Nobody sees it until its manifest is created, last of all."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from types import TracebackType
from typing import Any, Self

import pyarrow as pa

from trajfeed.shards.catalog.block_table import SCHEMA, BlockTable, encode_block_table
from trajfeed.shards.catalog.bounds import join_bounds
from trajfeed.shards.catalog.claims import stake_claim
from trajfeed.shards.catalog.listing import list_built_files, remove_empty_folders
from trajfeed.shards.catalog.manifest import Manifest, Split, decode_manifest
from trajfeed.shards.catalog.names import (
    FOLDER,
    block_table_name,
    build_of,
    claim_name,
    manifest_name,
    new_build,
)
from trajfeed.shards.catalog.versions import list_versions, read_block_table, read_manifest
from trajfeed.shards.errors import ConflictError, DataError, StorageError, TrajfeedError, UsageError
from trajfeed.shards.model.schema import ColumnSpec
from trajfeed.shards.storage.address import Url
from trajfeed.shards.storage.checksum import Extent, checksum
from trajfeed.shards.storage.location import Location
from trajfeed.shards.writing.settings import WriteSettings
from trajfeed.shards.writing.split_writer import Target
from trajfeed.shards.writing.summary import SplitSummary, join_columns


class Draft:
    """Refuses an output that is in the way at once; on a failure, removes the files it wrote.

    `base` is the manifest that is appended to, if any. `beside_other_files` allows a folder that
    holds files of other kinds.
    """

    def __init__(
        self,
        url: Url,
        settings: WriteSettings,
        storage_options: Mapping[str, Any] | None = None,
        *,
        beside_other_files: bool = False,
    ) -> None:
        self._location = location = Location(url, storage_options)
        if location.address.is_http:
            raise UsageError(f"{location.name} is read-only. Write to a folder or to s3://.")
        if "//" in location.address.path:
            raise UsageError(f"{location.name} has an empty folder name. Remove the double slash.")
        self._made_folder = location.is_local and not os.path.lexists(location.path)
        self._latest = max(list_versions(location), default=0)
        self._check_output(settings.append or settings.overwrite, beside_other_files)
        self.base = (
            read_manifest(location, self._latest) if self._latest and settings.append else None
        )
        self.target = Target(
            location, new_build(), settings, self.base.columns if self.base else ()
        )
        self._may_be_published = False

    def __enter__(self) -> Self:
        try:  # also shows, before hours of work, that the output can be written
            stake_claim(self._location, self.target.build)
        except BaseException:
            self.__exit__(None, None, None)
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        with contextlib.suppress(TrajfeedError, OSError):  # gc removes what is left
            if self._may_be_published:
                self._location.remove(claim_name(self.target.build))
            else:
                self._discard()

    def publish(
        self, written: Sequence[SplitSummary], report: Mapping[str, Any] | None = None
    ) -> Manifest:
        """Publish the next version: the base, if appending, and then `written` in order."""
        if not (written := [summary for summary in written if summary.blocks]):
            raise DataError(
                f"There are no trajectories to write, so {self._location.name} is unchanged."
            )
        self._check_not_overtaken()
        columns: tuple[ColumnSpec, ...] = self.target.columns
        for summary in written:
            columns = join_columns(columns, summary.columns)
        splits = dict(self.base.splits) if self.base else {}
        for number, name in enumerate(dict.fromkeys(summary.split for summary in written)):
            summaries = [summary for summary in written if summary.split == name]
            splits[name] = self._extend(splits.get(name), summaries, number)
        roots = {shard.root for split in splits.values() for shard in split.shards if shard.root}
        reports = (*(self.base.reports if self.base else ()), *([dict(report)] if report else ()))
        created = datetime.now(UTC).isoformat(timespec="seconds")
        manifest = Manifest(
            self._latest + 1, created, columns, tuple(sorted(roots)), splits, reports
        )
        self._check_still_there(written)
        self._create(manifest)
        return manifest

    def _check_output(self, may_exist: bool, beside_other_files: bool) -> None:
        location = self._location
        entries = location.list()
        if "" in entries:
            raise ConflictError(
                f"{location.name} already exists, as a file. Choose another output."
            )
        if self._latest and not may_exist:
            raise ConflictError(
                f"{location.name} already exists and holds a dataset. Pass --append to add to it, "
                "or --overwrite to replace it (in Python: append=True, overwrite=True)."
            )
        if may_exist or beside_other_files:
            return
        for name, entry in entries.items():
            inside = [name] if entry else [f"{name}/{file}" for file in location.list(name)]
            if name != FOLDER and name[0] != "." and any(build_of(f) is None for f in inside):
                raise ConflictError(
                    f"{location.name} already exists and holds other files, such as {name}. Choose "
                    "another output, or pass --overwrite to write beside them; none is removed."
                )

    def _extend(self, base: Split | None, summaries: Sequence[SplitSummary], number: int) -> Split:
        shards, bounds = (list(base.shards), base.bounds) if base else ([], {})
        tables = [read_block_table(self._location, base).to_arrow()] if base else []
        for summary in summaries:
            rows = [{**row, "shard": row["shard"] + len(shards)} for row in summary.blocks]
            tables.append(pa.Table.from_pylist(rows, SCHEMA))
            shards += summary.shards
            bounds = join_bounds(bounds, summary.bounds)
        table = pa.concat_tables(tables)
        name, data = block_table_name(self.target.build, number), encode_block_table(table)
        BlockTable(data)  # raises what a reader would
        self._location.write(name, data)
        trajectories, points = (int(table[c].to_numpy().sum()) for c in ("trajectories", "points"))
        extent = Extent(0, len(data), checksum(data))
        return Split(trajectories, points, bounds, name, extent, tuple(shards))

    def _check_still_there(self, written: Sequence[SplitSummary]) -> None:
        shards = [shard for summary in written for shard in summary.shards if not shard.time_unit]
        present = list_built_files(self._location) if shards else {}
        for shard in shards:
            if shard.path not in present:
                raise StorageError(
                    f"{self._location.describe(shard.path)} vanished during the build, so nothing "
                    "was published. Was gc run with too small an age? With Ray, can every node "
                    "see this output?"
                )

    def _check_not_overtaken(self) -> None:
        """Creation alone would not refuse a version that was published and then collected."""
        if max(list_versions(self._location), default=0) != self._latest:
            raise self._overtaken()

    def _create(self, manifest: Manifest) -> None:
        data = manifest.encode()
        try:
            decode_manifest(data)
        except DataError as error:
            raise DataError(
                f"Nothing was published, as no reader would accept it: {error}."
            ) from None
        self._may_be_published = True  # from here on, even a failed request may have worked
        try:
            self._location.write(manifest_name(manifest.version), data, exclusive=True)
        except ConflictError:
            self._may_be_published = False
            raise self._overtaken() from None

    def _overtaken(self) -> ConflictError:
        return ConflictError(
            f"Another writer published version {self._latest + 1} of {self._location.name} "
            "first, so this build was discarded. Run it again."
        )

    def _discard(self) -> None:
        files = [f for f in list_built_files(self._location) if build_of(f) == self.target.build]
        for name in files:
            self._location.remove(name)
        remove_empty_folders(self._location, [*files, claim_name(self.target.build)])
        if self._made_folder:
            os.rmdir(self._location.path)
