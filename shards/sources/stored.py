"""A dataset of our own, read to convert or re-shard it."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from trajfeed.shards.catalog.versions import read_manifest
from trajfeed.shards.dataset import open_dataset
from trajfeed.shards.sources.columnar import read_tables
from trajfeed.shards.sources.files import File
from trajfeed.shards.sources.rows import Fact, Job, Request

SPLIT_COLUMN = "stored split"
"""Where a row says which split it came from. No flag would give a stored column this name."""


def read(files: Iterable[File], request: Request) -> Iterator[Job]:
    facts = {Fact.READ_AS: "a trajfeed dataset", Fact.OURS: SPLIT_COLUMN}
    for file in files:
        yield from read_tables(_tables(file), file, request, facts)


def _tables(file: File) -> Iterator[pa.Table]:
    url, options = file.location.address.full(), file.location.options
    manifest = read_manifest(file.location)
    for split in manifest.splits:
        dataset = open_dataset(url, split, version=manifest.version, storage_options=options)
        for table in dataset.tables():
            yield table.append_column(SPLIT_COLUMN, pa.repeat(split, len(table)))
