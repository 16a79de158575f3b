"""Grouping and ordering beyond memory, on DuckDB.

DuckDB sorts runs of points, not single points: a chunk's points are gathered by trajectory as it
is parsed, which usually leaves a tenth of the rows to compare. Ties keep their order of
arrival, so the result does not depend on threads or memory.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from trajfeed.shards import sql
from trajfeed.shards.building.arrow_batch import ArrowBatch, changes
from trajfeed.shards.building.spool import Spool
from trajfeed.shards.errors import DataError, StorageError, UsageError
from trajfeed.shards.model.columns import wrap_numbers
from trajfeed.shards.model.ragged import offsets_of
from trajfeed.shards.progress import Progress, silent
from trajfeed.shards.sources.limits import MAX_POINTS
from trajfeed.shards.sources.rows import quote

_MERGE_ROWS = 122_880  # each thread of DuckDB's sort holds this many rows, whatever their size
_SHORT_RUN = 3
_TABLE_POINTS = 250_000
_LEAST_MEMORY = 100_000_000  # what one of DuckDB's threads needs
_ARRIVAL, _BEGINS = "__arrival", "__begins"


@dataclass(frozen=True)
class Workspace:
    """The scratch folder, memory and threads of one process."""

    folder: Path
    memory: int
    threads: int

    @property
    def _share(self) -> tuple[int, int]:
        """DuckDB's memory and threads."""
        memory = max(self.memory * 3 // 10, _LEAST_MEMORY)
        return memory, min(self.threads, memory // _LEAST_MEMORY)

    @property
    def run_bytes(self) -> int:
        """How many bytes of points a row may have, for DuckDB to sort such rows on disk."""
        memory, threads = self._share
        return min(memory // threads // _MERGE_ROWS // 4, 4096)

    @contextlib.contextmanager
    def database(self) -> Iterator[duckdb.DuckDBPyConnection]:
        memory, threads = self._share
        folder = self.folder / f"duckdb-{os.urandom(4).hex()}"
        try:
            with sql.connect(folder=folder, memory=memory, threads=threads) as connection:
                yield connection
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            cause = str(error).splitlines()[0]
            if "No space left" in cause or "max_temp_directory_size" in str(error):
                raise StorageError(
                    f"The scratch folder {self.folder.parent} is full. Set TMPDIR to a larger disk."
                ) from None
            if "Out of Memory" in cause:
                raise UsageError(f"--memory-limit is too low for this input: {cause}") from None
            raise


def sort_by(
    tables: Iterable[ArrowBatch],
    key: str,
    space: Workspace,
    *,
    merge: bool,
    stage: str = "Sorting",
    progress: Progress = silent,
) -> Iterator[ArrowBatch]:
    """The trajectories in order of their column `key`. Those with one key share a table.

    With `merge`, they are also joined into one, which has the columns of the first.
    """
    spool, names, points = Spool(space.folder), [], 0
    tables = filter(len, tables)
    for table in _gathered(tables, key, space.memory // 8) if merge else tables:
        runs = _into_runs(table, spool.rows, space.run_bytes).to_table()
        names, points = runs.column_names, points + table.size
        # SQL names ignore letter case, and the user's may differ in nothing else.
        spool.add(runs.rename_columns([f"c{number}" for number in range(len(names))]))
    if not names:
        return
    progress(stage, 0, points)
    done = 0
    with space.database() as connection:
        order = f"c{names.index(key)}, c{names.index(_ARRIVAL)}"
        reader = connection.from_arrow(spool).order(order).to_arrow_reader(16_384)
        batches = (_restored(batch, spool.schema, names) for batch in reader)
        for whole in _whole_keys(batches, key, merge):
            begins = changes(whole.rows[key]) if merge else whole.numbers(_BEGINS)
            whole = whole.regroup(whole.offsets[:-1][begins])
            del whole.rows[_ARRIVAL], whole.rows[_BEGINS]
            if whole.lengths.max() > MAX_POINTS:
                raise _too_long(whole, int(whole.lengths.argmax()))
            done += whole.size
            progress(stage, done, points)
            yield whole
    spool.discard()


def _gathered(tables: Iterable[ArrowBatch], key: str, memory: int) -> Iterator[ArrowBatch]:
    """The same points in longer runs, where the input is so interleaved that runs are short."""
    held: list[ArrowBatch] = []
    size = 0
    for table in chain(tables, [None]):
        is_short = table is not None and table.size < _SHORT_RUN * len(table)
        if held and (size > memory or not is_short):
            joined, held, size = ArrowBatch.join(held), [], 0
            yield joined.gather(joined.rows[key])
        if table is not None and is_short:
            held.append(table)
            size += sum(v.nbytes for v in (*table.points.values(), *table.rows.values()))
        elif table is not None:
            yield table


def _into_runs(table: ArrowBatch, first: int, run_bytes: int) -> ArrowBatch:
    point_bytes = sum(values.nbytes for values in table.points.values()) // table.size
    points = max(run_bytes // (point_bytes + 1), 1)
    counts = -(-table.lengths // points)
    steps = np.arange(counts.sum()) - np.repeat(offsets_of(counts)[:-1], counts)
    if len(steps) > len(table):
        table = table.regroup(np.repeat(table.offsets[:-1], counts) + steps * points)
    arrival = np.arange(first, first + len(steps))
    return table.with_rows({_ARRIVAL: wrap_numbers(arrival), _BEGINS: wrap_numbers(steps == 0)})


def _restored(batch: pa.RecordBatch, schema: pa.Schema, names: list[str]) -> ArrowBatch:
    return ArrowBatch.from_table(batch.cast(schema).rename_columns(names))


def _whole_keys(batches: Iterator[ArrowBatch], key: str, merge: bool) -> Iterator[ArrowBatch]:
    """The same runs, in tables that end only where the key changes."""
    held: list[ArrowBatch] = []
    size = last_size = 0  # the points held, and those of them that have the last key
    for batch in batches:
        starts = changes(batch.rows[key])
        starts[0] = not held or held[-1].rows[key][-1] != batch.rows[key][0]
        last = int(np.flatnonzero(starts)[-1]) if starts.any() else None
        last_size = batch.size + (last_size if last is None else -int(batch.offsets[last]))
        if merge and last_size > MAX_POINTS:  # before it fills the memory
            raise _too_long(batch, len(batch) - 1)
        if last is not None and (held or last) and size + batch.size >= _TABLE_POINTS:
            yield ArrowBatch.join([*held, batch.slice(0, last)])
            held, size, batch = [], 0, batch.slice(last, len(batch))
        held.append(batch)
        size += batch.size
    yield ArrowBatch.join(held)


def _too_long(table: ArrowBatch, row: int) -> DataError:
    name = quote(table.rows["id"][row].as_py()) if "id" in table.rows else "without an id"
    return DataError(
        f"The trajectory {name} has more than the limit of {MAX_POINTS:,} points. "
        "Check that --id names the right column."
    )
