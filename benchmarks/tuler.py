"""The TULER job, for trajfeed and TrajDL: `python -m benchmarks.tuler`.

One shuffled epoch of sequences of about 15 string locations out of 50,000, to padded tokens and
user labels in batches of 256, on one core.
"""

from pathlib import Path

import numpy as np

from benchmarks import measure
from benchmarks.measure import Figures
from benchmarks.peers.contest import Contender, Job, contest, table
from benchmarks.peers.contract import fingerprints
from benchmarks.trips import made_once, trip_count
from trajfeed.shards.synthetic import check_ins

OURS = [
    Contender("trajfeed", "trajfeed_tuler", variant="parquet"),
    Contender("trajfeed, Arrow shards", "trajfeed_tuler", variant="arrow"),
]
PEERS = [Contender("TrajDL", "trajdl_tuler", "trajdl", share=0.25)]


def run(scale: float, passes: int, work: Path, *, peers: bool = True) -> Figures:
    job = make_job(trip_count(scale), work)
    figures = contest(job, OURS + PEERS if peers else OURS, 1, passes)
    return {"machine": measure.machine(), "passes": passes, "one_core": figures}


def make_job(count: int, work: Path) -> Job:
    """Saves the check-ins, whose names are numbers. A row must hold its user and its locations."""

    def save(path: Path) -> None:
        sequences = check_ins(count)
        lists = sequences["loc"].combine_chunks()
        locations, users = lists.flatten().cast("int64"), sequences["entity_id"].cast("int64")
        np.savez(path, locations=locations, users=users, offsets=lists.offsets)

    source = made_once(work / "data" / f"tuler-{count}.npz", save)
    with np.load(source) as arrays:
        places = np.split(arrays["locations"], arrays["offsets"][1:-1])
        rows = zip(arrays["users"], places, strict=True)
    return Job(source, [fingerprints(np.array([[user, *row]]))[0] for user, row in rows], work)


def show(figures: Figures) -> str:
    return table(figures["one_core"])


def main() -> None:
    measure.command(run, show)


if __name__ == "__main__":
    main()
