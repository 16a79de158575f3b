"""The t2vec job, for trajfeed and its peers: `python -m benchmarks.t2vec`.

One shuffled epoch of taxi trips from local disk, in batches of 256: read, downsample, distort,
tokenize source and target, and pad. The first run installs the peers, which takes a few minutes.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import measure
from benchmarks.measure import Figures
from benchmarks.peers.contest import Contender, Job, contest, table
from benchmarks.peers.contract import BOS, EOS, fingerprints
from benchmarks.peers.vectorised import Grid
from benchmarks.trips import made_once, trip_count
from trajfeed.shards.model.ragged import offsets_of
from trajfeed.shards.synthetic import PORTO_BOX, taxi_lengths, taxi_trips

OURS = [
    Contender("trajfeed", "trajfeed_t2vec", variant="parquet"),
    Contender("trajfeed, Arrow shards", "trajfeed_t2vec", variant="arrow"),
]
YARDSTICKS = [
    Contender("Read limit", "read_limit"),
    Contender("NumPy baseline", "numpy_t2vec", shuffles=False),
]
PEERS = [
    Contender("LitData", "litdata_t2vec", "litdata"),
    Contender("Hugging Face datasets", "datasets_t2vec", "datasets"),
    Contender("MosaicML Streaming", "streaming_t2vec", "streaming", share=0.25),
    Contender("WebDataset", "webdataset_t2vec", "webdataset", share=0.25),
    Contender("TrajDL", "trajdl_t2vec", "trajdl", share=0.1),
]


def run(scale: float, passes: int, work: Path, *, peers: bool = True) -> Figures:
    job = make_job(trip_count(scale), work)
    rivals = PEERS if peers else []
    figures = {
        "machine": measure.machine(),
        "passes": passes,
        "one_core": contest(job, OURS + YARDSTICKS + rivals, 1, passes),
    }
    if measure.usable_cores() >= 2:
        ours, *theirs = (replace(contender, workers=2) for contender in [OURS[0], *rivals])
        alone = replace(OURS[0], name="trajfeed, no workers")
        figures["two_cores"] = contest(job, [ours, alone, *theirs], 2, passes)
    return figures


def make_job(count: int, work: Path) -> Job:
    """Saves the trips and their vocabulary, and works out each trip's `target` cells."""
    grid = Grid(PORTO_BOX)

    def save(path: Path) -> None:
        trips = taxi_trips(count)
        points = np.stack([trips[axis].combine_chunks().flatten() for axis in ("lon", "lat")], 1)
        cells, counts = np.unique(grid.cells(*grid.project(points)), return_counts=True)
        cells = cells[np.argsort(-counts, kind="stable")]
        offsets = offsets_of(taxi_lengths(count))
        np.savez(path, points=points, offsets=offsets, box=PORTO_BOX, cells=cells)

    source = made_once(work / "data" / f"t2vec-{count}.npz", save)
    with np.load(source) as arrays:
        trips = np.split(grid.cells(*grid.project(arrays["points"])), arrays["offsets"][1:-1])
    targets = ([BOS, cells[0], *cells[1:][cells[1:] != cells[:-1]], EOS] for cells in trips)
    return Job(source, [fingerprints(np.array([target]))[0] for target in targets], work)


def show(figures: Figures) -> str:
    titles = {"one_core": "One core, no workers", "two_cores": "Two cores, two workers"}
    parts = [f"{title}\n\n{table(figures[key])}" for key, title in titles.items() if key in figures]
    return "\n\n".join(parts)


def main() -> None:
    measure.command(run, show)


if __name__ == "__main__":
    main()
