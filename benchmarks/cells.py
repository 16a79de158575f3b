"""The t2vec job on each system of cells, beside the grid: `python -m benchmarks.cells`.

One shuffled epoch of taxi trips from Parquet, in batches of 256, on one core. Each pass starts from
a tokenizer that has just been loaded, so it pays for its tables, and for all that it asks of H3.
"""

import time
from functools import partial
from pathlib import Path

from benchmarks import measure
from benchmarks.measure import Figures, ratio, spread, summary
from benchmarks.trips import trip_count, trips_dataset
from trajfeed import stream as s
from trajfeed.shards import Dataset, open_dataset
from trajfeed.shards.synthetic import PORTO_BOX


def run(scale: float, passes: int, work: Path) -> Figures:
    trips = open_dataset(trips_dataset(work, trip_count(scale)), columns=["lon", "lat"])
    grid = s.GridTokenizer.build(trips, bbox=PORTO_BOX, cell_size=100)
    tokenizers: dict[str, s.CellTokenizer] = {
        "Grid, 100 units": grid,
        "H3, resolution 9": s.H3Tokenizer.build(trips, resolution=9),
        "Geohash, precision 7": s.GeohashTokenizer.build(trips, precision=7),
        "Quadtree, the grid's size": s.QuadtreeTokenizer.build(trips, max_size=len(grid.cells)),
    }
    jobs = {name: partial(_epoch, trips, each, work) for name, each in tokenizers.items()}
    with measure.pinned(1):
        rates = measure.interleave(jobs, passes)
    return {
        "machine": measure.machine(),
        "trajectories": len(trips),
        "systems": {
            name: {
                "cells": len(tokenizer.cells),
                "rate": summary(rates[name]),
                "over_grid": ratio(rates[name], rates["Grid, 100 units"]),
            }
            for name, tokenizer in tokenizers.items()
        },
    }


def _epoch(trips: Dataset, tokenizer: s.CellTokenizer, work: Path) -> float:
    """Trajectories a second of CPU time."""
    tokenizer.save(work / "cells.json")
    collate = s.T2VecCollate(type(tokenizer).load(work / "cells.json"))
    start = time.process_time()
    loader = s.StreamLoader(s.TrajectoryStream(trips, batch_size=256, collate=collate))
    return sum(int(batch.batch_size) for batch in loader) / (time.process_time() - start)


def show(figures: Figures) -> str:
    lines = [f"{'':28}{'cells':>8}  {'trajectories a second':36}over the grid"]
    for name, found in figures["systems"].items():
        rate, share = spread(found["rate"]), spread(found["over_grid"], ".2f")
        lines.append(f"{name:28}{found['cells']:8,}  {rate:36}{share}")
    return "\n".join(lines)


def main() -> None:
    measure.command(run, show)


if __name__ == "__main__":
    main()
