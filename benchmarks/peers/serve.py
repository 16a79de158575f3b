"""A contender's own process. It stays alive between epochs, so that passes can interleave.

Arguments: the contender's module, and its task as JSON. Each line on stdin is a request (`store`,
`check` or `time`), and gets one line of JSON back.
"""

import importlib
import json
import os
import sys
import time
from typing import Any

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


def timed(feed: Feed, epoch: int) -> dict[str, Any]:
    wall, cpu = time.perf_counter(), time.process_time()
    rows = sum(len(batch.lengths) for batch in feed.epoch(epoch))
    return {"rows": rows, "wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    contender = importlib.import_module(sys.argv[1])
    task = Task(**json.loads(sys.argv[2]))
    feed = None
    for epoch, request in enumerate(map(str.strip, sys.stdin)):
        if request == "store":
            reply = contender.store(task)
        else:
            feed = feed or contender.feed(task)
            reply = {"check": check, "time": timed}[request](feed, epoch)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
