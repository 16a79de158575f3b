"""Shuffling more rows than memory holds.

Rows are ordered by a hash of their arrival number. Sorted runs spill to disk, and are merged one
range of hashes at a time, so the order does not depend on how much memory there was.
"""

import os
import tempfile
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from trajfeed.shards.model.columns import wrap_numbers
from trajfeed.shards.model.keys import Keys, draw_each, key_of

_PIECE_BYTES = 4_000_000


class Shuffle:
    """Holds about `memory` bytes of rows, and gives them back in small tables."""

    def __init__(self, seed: int, memory: int) -> None:
        self._key = key_of(seed)
        self._memory = max(memory // 2, 1)  # joining the held rows copies them
        self._held: list[pa.Table] = []
        self._held_bytes = self._total_bytes = self._spilled_rows = 0
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._runs: list[str] = []

    def add(self, table: pa.Table) -> None:
        self._held.append(table)
        self._held_bytes += table.nbytes
        self._total_bytes += table.nbytes
        if self._held_bytes > self._memory:
            self._spill()

    def drain(self) -> Iterator[pa.Table]:
        try:
            if not self._runs:
                yield from _in_order(*self._take_held()) if self._held else ()
                return
            self._spill()
            ranges = min(-(-self._total_bytes // self._memory), self._spilled_rows)
            for number in range(ranges):
                low, high = (number << 64) // ranges, ((number + 1) << 64) // ranges - 1
                parts = [_read_range(run, low, high) for run in self._runs]
                keys = np.concatenate([keys for _, keys in parts])
                table = pa.concat_tables([table for table, _ in parts]).combine_chunks()
                del parts
                yield from _in_order(table, keys)
        finally:
            self.close()

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()

    def _take_held(self) -> tuple[pa.Table, Keys]:
        table = pa.concat_tables(self._held).combine_chunks()
        self._held, self._held_bytes = [], 0
        first = self._spilled_rows
        return table, draw_each(self._key, np.arange(first, first + len(table)))

    def _spill(self) -> None:
        if not self._held:
            return
        table, keys = self._take_held()
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="trajfeed-shuffle-")
        run = os.path.join(self._folder.name, str(len(self._runs)))
        np.save(f"{run}.npy", np.sort(keys))
        with pa.OSFile(run, "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
            for piece in _in_order(table, keys):
                writer.write_table(piece)
        self._runs.append(run)
        self._spilled_rows += len(table)


def _in_order(table: pa.Table, keys: Keys) -> Iterator[pa.Table]:
    order = np.argsort(keys)
    step = max(1, len(table) * _PIECE_BYTES // max(table.nbytes, 1))
    for start in range(0, len(table), step):
        yield table.take(wrap_numbers(order[start : start + step]))


def _read_range(run: str, low: int, high: int) -> tuple[pa.Table, Keys]:
    """The rows of a run whose keys are in [low, high], copied so that the file is unmapped."""
    keys = np.load(f"{run}.npy", mmap_mode="r")
    start = int(np.searchsorted(keys, np.uint64(low)))
    end = int(np.searchsorted(keys, np.uint64(high), "right"))
    with pa.memory_map(run) as file:
        rows = pa.ipc.open_file(file).read_all().slice(start, end - start)
        return rows.take(wrap_numbers(np.arange(end - start))), np.array(keys[start:end])
