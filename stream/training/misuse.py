"""Refusing wrappers that would batch or shard the stream a second time.

A dataset is told nothing of the loader around it, so this looks at who is calling. Classes are
known by name, which needs none of their libraries imported.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from trajfeed.shards.errors import UsageError

_SHARDERS = {"DataLoaderDispatcher", "IterableDatasetShard"}
_CALLERS_SEARCHED = 40


def check_callers(stream: object, world_size: int) -> None:
    for caller in _callers():
        names = {kind.__name__ for kind in type(caller).__mro__}
        fetches_it = "_IterableDatasetFetcher" in names and caller.dataset is stream
        if fetches_it and caller.auto_collation:
            raise UsageError(
                "The stream yields whole batches, and this DataLoader would batch them again. "
                "Use DataLoader(stream, batch_size=None), or StreamLoader(stream)."
            )
        if world_size > 1 and names & _SHARDERS:
            raise UsageError(
                "The stream already gives each rank its share, and Accelerate would shard it "
                "again and lose data. Use a StreamLoader, which prepare() leaves alone."
            )


def _callers() -> Iterator[Any]:
    frame = inspect.currentframe()
    for _ in range(_CALLERS_SEARCHED):
        if frame is None or (frame := frame.f_back) is None:
            return
        if frame.f_code.co_varnames[:1] == ("self",):
            yield frame.f_locals.get("self")
