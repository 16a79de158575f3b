"""`trajfeed plot`."""

import importlib.util
import io
from typing import Annotated

import typer

from trajfeed.shards import TrajectoryBatch, UsageError, open_dataset
from trajfeed.tools.display import printable, show_progress
from trajfeed.tools.new_file import Overwrite, new_file
from trajfeed.tools.options import Split, StorageOptions, Url, Version, storage_options

_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")


def plot(
    url: Url,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="A .png, .pdf, .svg or .jpg file.")
    ],
    split: Split = None,
    downsample: Annotated[
        float, typer.Option(min=0, max=1, help="The share of points that the examples lose.")
    ] = 0.4,
    distort: Annotated[
        float, typer.Option(min=0, max=1, help="The share of points that the examples move.")
    ] = 0.4,
    radius: Annotated[
        float, typer.Option(min=0, help="How far: metres, or the unit of planar data.")
    ] = 50,
    seed: Annotated[int, typer.Option(help="Chooses the examples and their noise.")] = 0,
    max_points: Annotated[
        int, typer.Option(min=1, help="Stop reading after about this many points.")
    ] = 20_000_000,
    overwrite: Overwrite = False,
    version: Version = None,
    storage_option: StorageOptions = None,
) -> None:
    """Draw a density map, the lengths, and a few trajectories before and after perturbation."""
    if importlib.util.find_spec("matplotlib") is None:
        raise UsageError("Plots need matplotlib. Install it with: pip install matplotlib")
    options = storage_options(storage_option)
    target = new_file(output, options, overwrite)
    format = target.name.rpartition(".")[2].lower()
    if format not in _FORMATS:
        raise UsageError(f"{target.name} must end in one of: .{', .'.join(_FORMATS)}.")
    dataset = open_dataset(url, split, version=version, storage_options=options)

    from trajfeed.shards.plotting.figure import draw
    from trajfeed.shards.plotting.overview import survey
    from trajfeed.stream import Distort, Downsample

    with show_progress() as progress:
        overview = survey(dataset.source, dataset.schema, max_points, seed, progress)
    mapped = len(overview.position) == 2

    def perturb(batch: TrajectoryBatch) -> TrajectoryBatch:
        batch = Downsample(downsample)(batch)
        return Distort(distort, radius)(batch) if mapped else batch

    name = f"{str(dataset.url).rpartition('/')[2]}, {dataset.split}"
    caption = f"Downsample({downsample:g})" + mapped * f", Distort({distort:g}, {radius:g})"
    picture = io.BytesIO()
    draw(overview, name, perturb, caption).savefig(picture, format=format, dpi=110)
    target.write("", picture.getvalue(), exclusive=not overwrite)
    print(printable(f"Saved {target.name}"))
