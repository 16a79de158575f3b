"""`trajfeed bench`."""

from typing import Annotated

import typer

from trajfeed.shards.units import format_size
from trajfeed.tools import options
from trajfeed.tools.display import print_table

_STAGES = {
    "fetch": "fetch and checksum (remote reads overlap)",
    "decode": "decode",
    "gather": "shuffle, sort and gather",
    "collate": "transform and collate",
}


def bench(
    url: options.Url,
    batch_size: Annotated[int | None, typer.Option(help="Default: 256.")] = None,
    max_points: Annotated[int | None, typer.Option(help="A budget of points a batch.")] = None,
    workers: Annotated[int, typer.Option(min=0, help="Worker processes.")] = 0,
    tokenizer: Annotated[
        str | None,
        typer.Option(help="A saved grid tokenizer: make t2vec batches, not padded ones."),
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, help="Stop early after this long.")] = 20,
    split: options.Split = None,
    version: options.Version = None,
    storage: options.StorageOptions = None,
) -> None:
    """Measure trajectories a second on this data and storage, and where the time goes."""
    from trajfeed.stream import GridTokenizer, PadCollate, T2VecCollate
    from trajfeed.tools.profiling import time_stream

    storage_options = options.storage_options(storage)
    grid = tokenizer and GridTokenizer.load(tokenizer, storage_options=storage_options)
    if batch_size is None and max_points is None:
        batch_size = 256
    timing = time_stream(
        url,
        T2VecCollate(grid) if isinstance(grid, GridTokenizer) else PadCollate(),
        seconds=seconds,
        num_workers=workers,
        opening={"split": split, "version": version, "storage_options": storage_options},
        batching={"batch_size": batch_size, "max_points": max_points},
    )
    counters, total = timing.counters, sum(timing.stages.values())
    print(
        f"{timing.trajectories / timing.seconds:,.0f} trajectories a second "
        f"({timing.trajectories:,} in {timing.seconds:.2f} s, on a cold cache)\n"
        f"First batch after {timing.first_batch_seconds:.2f} s. Read {format_size(counters.bytes)} "
        f"in {counters.requests:,} requests, with {counters.retries:,} retries.\n"
    )
    rows = ([_STAGES[n], f"{s * 1e6:.2f}", f"{s / total:.0%}"] for n, s in timing.stages.items())
    print_table(["stage, one at a time", "µs a trajectory", "share"], rows)
