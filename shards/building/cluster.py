"""The engine for a Ray cluster: the local engine's stages, with two Ray Data shuffles between.

    files ─parse─▶ by trajectory ─form─▶ (labels, on the driver) ─assign─▶ by shard ─store─▶

A row of a Ray dataset is a parcel: many trajectories as Arrow IPC bytes, with the bucket that
they go to and their turn within it. So Ray sorts thousands of rows, not billions. The buckets
follow from the input's size alone, so the result does not depend on the cluster.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trajfeed.shards.building.arrow_batch import GROUP, ROW, ArrowBatch, hash_texts, mix
from trajfeed.shards.building.chunks import ROW_BITS
from trajfeed.shards.building.ray_session import TaskResults, ray, ray_session
from trajfeed.shards.building.rejects import Rejects
from trajfeed.shards.building.report import Tally
from trajfeed.shards.building.sorting import Workspace
from trajfeed.shards.building.splits import Summaries, assign, needs_labels, summarise
from trajfeed.shards.building.stages import Outcome, form, is_grouped, parse_all, store
from trajfeed.shards.errors import TrajfeedError, UsageError
from trajfeed.shards.guessing.spec import BuildSpec
from trajfeed.shards.model.columns import Array
from trajfeed.shards.model.keys import key_of
from trajfeed.shards.progress import Progress
from trajfeed.shards.sources.inputs import Inputs
from trajfeed.shards.writing.split_writer import Target

TASK_BYTES = 128_000_000
"""About how much input one task reads, and so how much one bucket holds."""

_TURN_BITS = 19  # a task's chunks, or a bucket's tables
_PARCEL = pa.schema(
    {"bucket": pa.int64(), "turn": pa.int64(), "data": pa.large_binary(), "note": pa.large_binary()}
)
_Parcels = Iterator[tuple[int, int, ArrowBatch, pa.Table | None]]


def run(
    inputs: Inputs,
    spec: BuildSpec,
    target: Target,
    space: Workspace,
    rejects: Rejects | None,
    progress: Progress,
) -> Outcome:
    if inputs.table is not None:
        raise UsageError("The Ray engine reads files. For a table in memory, use engine='local'.")
    shares = inputs.share_out(spec.request, TASK_BYTES)
    with ray_session():
        results = TaskResults()
        work = _Work(spec, target, space.memory, len(shares), bool(rejects), results)
        tasks = ray.data.range(len(shares), override_num_blocks=len(shares))
        read = partial(work.guarded, partial(work.read, ray.put(shares)), "Reading")
        reading = tasks.map_batches(read, batch_size=1, batch_format="pyarrow")
        parsed = results.wait_for(reading.materialize, "Reading", len(shares), progress)
        outcome, summaries = Outcome(), Summaries(spec, space)
        formed = work.by_bucket(parsed, work.form, "Grouping", progress)
        del parsed
        starts = {}
        for batch in _batches(formed.select_columns(["turn", "note"])):
            for turn, note in zip(batch["turn"].to_pylist(), batch["note"], strict=True):
                if turn >= 0:
                    starts[turn] = len(summaries)
                    summaries.add(_decode(note.as_buffer()))
        if len(summaries):
            labels = ray.put((starts, summaries.labels() if needs_labels(spec) else None))
            label = partial(work.guarded, partial(work.label, labels), "Splitting")
            labelling = formed.map_batches(label, batch_size=None, batch_format="pyarrow")
            labelled = results.wait_for(labelling.materialize, "Splitting", len(starts), progress)
            del formed, labelling
            work.by_bucket(labelled, work.store, "Writing", progress)
        for tally, bad, written in results.entries():
            outcome.tally.add(tally)
            outcome.written += written
            if rejects and bad:
                rejects.add(bad)
    outcome.repeated_ids = summaries.repeated_ids()
    return outcome


@dataclass(frozen=True)
class _Work:
    """What the workers do. A task that Ray runs twice writes the same entry of the results."""

    spec: BuildSpec
    target: Target
    memory: int
    buckets: int
    skip_bad_rows: bool
    results: TaskResults

    def by_bucket(
        self,
        parcels: Any,
        step: Callable[[pa.Table, str], _Parcels],
        stage: str,
        progress: Progress,
    ) -> Any:
        def each(group: pa.Table) -> pa.Table:
            return self.guarded(step, stage, group)

        groups = parcels.groupby("bucket").map_groups(each, batch_format="pyarrow")
        return self.results.wait_for(groups.materialize, stage, self.buckets, progress)

    def guarded(
        self, step: Callable[[pa.Table, str], _Parcels], stage: str, batch: pa.Table
    ) -> pa.Table:
        """Run a step. An expected failure goes to the driver as it is, not as a Ray traceback."""
        rows: list[tuple[int, int, bytes, bytes]] = []
        try:
            if len(batch) and not self.results.has_failed():
                for bucket, turn, table, note in step(batch, stage):
                    rows.append((bucket, turn, _encode(table.to_table()), _encode(note)))
        except TrajfeedError as error:
            self.results.fail(batch.column(0)[0].as_py(), error)
        rows = rows or [(0, -1, b"", b"")]  # an empty block has no columns to sort by
        return pa.table(list(map(list, zip(*rows, strict=True))), schema=_PARCEL)

    @contextlib.contextmanager
    def _space(self) -> Iterator[Workspace]:
        with tempfile.TemporaryDirectory(prefix="trajfeed-build-") as folder:
            yield Workspace(Path(folder), self.memory, 1)

    def read(self, shares: Any, batch: pa.Table, stage: str) -> _Parcels:
        for task in batch["id"].to_pylist():
            tally, bad, first = Tally(), [], task << _TURN_BITS
            jobs = ray.get(shares)[task].read(self.spec.request)
            chunks = parse_all(jobs, self.spec, self.skip_bad_rows, 1, first)
            tables = []
            for parsed in chunks:
                tally.add(parsed.tally)
                bad += parsed.bad
                tables += [parsed.trajectories] * bool(len(parsed.trajectories))
            for turn, table in enumerate(_joined(tables), first):
                keys = hash_texts(table.rows[GROUP]) if is_grouped(self.spec) else None
                places = np.full(len(table), task) if keys is None else keys % self.buckets
                yield from _scatter(table, places, turn)
            self.results.record(stage, task, tally, bad)

    def form(self, group: pa.Table, stage: str) -> _Parcels:
        tally, bucket = Tally(), group["bucket"][0].as_py()
        with self._space() as space:
            tables = form((table for _, table in _opened(group)), self.spec, space, tally)
            for turn, table in enumerate(tables, bucket << _TURN_BITS):
                yield bucket, turn, table, summarise(table, self.spec, self.target.settings.seed)
        self.results.record(stage, bucket, tally)

    def label(self, decided: Any, batch: pa.Table, stage: str) -> _Parcels:
        (starts, labels), settings = ray.get(decided), self.target.settings
        for turn, table in _opened(batch):
            tally = Tally()
            own = None if labels is None else labels[starts[turn] : starts[turn] + len(table)]
            table = assign(table, own, self.spec, settings.seed, tally)
            places: Array = table.numbers(ROW) >> ROW_BITS + _TURN_BITS  # the task that read it
            if settings.shuffle:
                keys = np.full(len(table), key_of(settings.seed, turn))
                places = mix(keys, np.arange(len(table))) % self.buckets
            yield from _scatter(table, places, turn)
            self.results.record(stage, turn, tally)

    def store(self, group: pa.Table, stage: str) -> _Parcels:
        tally, bucket = Tally(), group["bucket"][0].as_py()
        with self._space() as space:
            written = store((t for _, t in _opened(group)), self.spec, self.target, space, tally)
        self.results.record(stage, bucket, tally, written=written)
        yield from ()


def _batches(dataset: Any) -> Iterator[pa.Table]:
    return filter(len, dataset.iter_batches(batch_size=None, batch_format="pyarrow"))


def _joined(tables: list[ArrowBatch], points: int = 4_000_000) -> Iterator[ArrowBatch]:
    """Fewer, larger tables: each is cut into a parcel for every bucket."""
    while tables:
        run, size = [], 0
        while tables and size < points:
            run.append(tables.pop(0))
            size += run[-1].size
        yield ArrowBatch.join(run)


def _scatter(table: ArrowBatch, buckets: Array, turn: int) -> _Parcels:
    order = np.argsort(buckets, kind="stable")
    names, starts = np.unique(buckets[order], return_index=True)
    for bucket, rows in zip(names.tolist(), np.split(order, starts[1:]), strict=False):
        yield bucket, turn, table.take(rows), None


def _opened(parcels: pa.Table) -> Iterable[tuple[int, ArrowBatch]]:
    for turn, place in sorted((t, i) for i, t in enumerate(parcels["turn"].to_pylist()) if t >= 0):
        yield turn, ArrowBatch.from_table(_decode(parcels["data"][place].as_buffer()))


def _encode(table: pa.Table | None) -> bytes:
    sink = pa.BufferOutputStream()
    if table is not None:
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
    return bytes(sink.getvalue())


def _decode(data: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(data.to_pybytes()).read_all()  # a copy, for its alignment
