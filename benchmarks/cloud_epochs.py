"""Times epochs of the t2vec job in a process of its own, which may be the released commit's.

Its argument is the tokenizer's file. Each line on stdin is a dataset's URL and storage options as
JSON, and gets back the trajectories a second of one epoch on an empty cache.
"""

import json
import sys
import tempfile
from typing import Any

from benchmarks import measure
from trajfeed.shards import open_dataset
from trajfeed.stream import GridTokenizer, StreamLoader, T2VecCollate, TrajectoryStream


def cold_rate(url: str, options: Any, collate: T2VecCollate) -> float:
    with tempfile.TemporaryDirectory() as cache:
        dataset = open_dataset(url, storage_options=options, cache_dir=cache)
        loader = StreamLoader(TrajectoryStream(dataset, batch_size=256, collate=collate))
        return measure.rate(lambda: sum(len(batch.index) for batch in loader))


if __name__ == "__main__":
    collate = T2VecCollate(GridTokenizer.load(sys.argv[1]))
    for line in sys.stdin:
        print(cold_rate(*json.loads(line), collate), flush=True)
