"""A contender's own process. It stays alive between epochs, so that passes can interleave.

Arguments: the contender's module, and its task as JSON. Each line on stdin is a request (`store`,
`check`, `start` or `time SECONDS`), and gets one line of JSON back.
"""

import importlib
import itertools
import json
import os
import sys
import time
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from benchmarks.apart import peak_memory
from benchmarks.peers.contract import Feed, Task, fingerprints


def check(feed: Feed, epoch: int) -> dict[str, Any]:
    """Runs an epoch, and tells what it held."""
    rows: list[int] = []
    tokens = area = 0
    for batch in feed.epoch(epoch):
        contents = feed.contents(batch)
        rows += fingerprints(contents.values)
        tokens += contents.src_tokens
        area += contents.src_area
    return {"rows": rows, "src_tokens": tokens, "src_area": area}


def timed(feed: Feed, epochs: Iterator[int], seconds: float) -> dict[str, Any]:
    """Runs whole epochs until that long has passed, since a quick one alone is mostly noise."""
    wall, cpu, counts = time.perf_counter(), time.process_time(), []
    while not counts or time.perf_counter() - wall < seconds:
        counts.append(sum(len(batch.lengths) for batch in feed.epoch(next(epochs))))
    return {"rows": counts, "wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def start(contender: ModuleType, task: Task) -> dict[str, Any]:
    """The clock at the imports' end and at the first batch, and the peak memory of an epoch."""
    imported, memory = time.time(), peak_memory()
    batches = iter(contender.feed(task).epoch(0))
    rows = len(next(batches).lengths)
    first = time.time()
    rows += sum(len(batch.lengths) for batch in batches)
    return {
        "rows": rows,
        "imported": imported,
        "first": first,
        "memory_imported": memory,
        "memory": peak_memory(),
    }


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    contender = importlib.import_module(sys.argv[1])
    task = Task(**json.loads(sys.argv[2]))
    feed, epochs = None, itertools.count()
    for request, *arguments in map(str.split, sys.stdin):
        if request == "store":
            reply = contender.store(task)
        elif request == "start":
            reply = start(contender, task)
        elif request == "check":
            reply = check(feed := contender.feed(task), next(epochs))
        else:
            reply = timed(feed, epochs, float(arguments[0]))
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
