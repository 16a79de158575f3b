"""What a filter costs: `python -m benchmarks.views`.

The t2vec job over a view of half the rows, beside the plain dataset; how fast the scan is that
makes a view; and the memory that streaming takes when a view keeps one row in a thousand.
"""

from functools import partial
from pathlib import Path

from benchmarks import measure
from benchmarks.apart import in_own_process, peak_memory
from benchmarks.measure import Figures
from benchmarks.trips import made_once, trip_count, trips_dataset, trips_tokenizer
from trajfeed.shards import Dataset, open_dataset, write
from trajfeed.shards.synthetic import taxi_trips
from trajfeed.stream import GridTokenizer, StreamLoader, T2VecCollate, TrajectoryStream

HALF, ONE_IN_A_THOUSAND = "hash(id) % 2 = 0", "index % 1000 = 0"
COPIES = 10  # for the memory: enough that holding the blocks of one window would show


def run(scale: float, passes: int, work: Path) -> Figures:
    count = trip_count(scale)
    tokenizer = trips_tokenizer(work, count)
    rates = {
        format: _rates(trips_dataset(work, count, format), tokenizer, passes)
        for format in ("parquet", "arrow")
    }
    large = made_once(
        work / "data" / f"trips-{count}-{COPIES}-times",
        lambda path: write([taxi_trips(count)] * COPIES, path, shuffle=False),
    )
    peaks = {
        name: in_own_process(_peak, large, where, tokenizer)
        for name, where in {"plain": None, "sparse": ONE_IN_A_THOUSAND}.items()
    }
    return {
        "machine": measure.machine(),
        "passes": passes,
        "half": rates,
        "peak_bytes": {**peaks, "ratio": peaks["sparse"] / peaks["plain"], "rows": COPIES * count},
    }


def _loader(data: Dataset, tokenizer: GridTokenizer) -> StreamLoader:
    return StreamLoader(TrajectoryStream(data, batch_size=256, collate=T2VecCollate(tokenizer)))


def _epoch(loader: StreamLoader) -> int:
    return sum(len(batch.index) for batch in loader)


def _rates(url: Path, tokenizer: GridTokenizer, passes: int) -> Figures:
    """Trajectories a second, on one core: delivered by each stream, and scanned with no cache."""
    data = open_dataset(url, cache_size=0)

    def scan() -> int:
        data.filter(length=(20, 500))
        return len(data)

    work = {
        "plain": partial(_epoch, _loader(data, tokenizer)),
        "view": partial(_epoch, _loader(data.filter(HALF), tokenizer)),
        "scan": scan,
    }
    with measure.pinned(1):
        found = measure.interleave({n: partial(measure.rate, w) for n, w in work.items()}, passes)
    return {
        **{name: measure.summary(values) for name, values in found.items()},
        "ratio": measure.ratio(found["view"], found["plain"]),
        "scan_ratio": measure.ratio(found["scan"], found["plain"]),
    }


def _peak(url: Path, where: str | None, tokenizer: GridTokenizer) -> int:
    """Over the scan, if there is one, and an epoch."""
    data = open_dataset(url, cache_size=0)
    _epoch(_loader(data.filter(where) if where else data, tokenizer))
    return peak_memory()


def show(figures: Figures) -> str:
    lines = [
        f"{format}: a view of half the rows streams {measure.spread(rates['view'])} trajectories "
        f"a second, {measure.spread(rates['ratio'], '.2f')} of the plain rate. Its scan runs at "
        f"{measure.spread(rates['scan_ratio'], '.1f')} times the plain rate."
        for format, rates in figures["half"].items()
    ]
    peaks = figures["peak_bytes"]
    lines.append(
        f"One row in a thousand of {peaks['rows']:,}: a peak of {peaks['sparse'] / 1e6:,.0f} MB, "
        f"{peaks['ratio']:.2f} of the plain stream's {peaks['plain'] / 1e6:,.0f} MB."
    )
    return "\n".join(lines)


if __name__ == "__main__":
    measure.command(run, show)
