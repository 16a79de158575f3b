"""An overview as a matplotlib figure. No window or display is needed."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator

from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.columns import Array
from trajfeed.shards.model.sphere import EARTH_RADIUS
from trajfeed.shards.plotting.overview import Overview

_STORED, _PERTURBED = "#3b6ea5", "#e4572e"


def draw(
    overview: Overview,
    name: str,
    perturb: Callable[[TrajectoryBatch], TrajectoryBatch],
    caption: str,
) -> Figure:
    """The map on the left, then the lengths, then the examples under the given perturbation."""
    figure = Figure(figsize=(13, 5.6), layout="constrained")
    figure.suptitle(_title(overview, name), parse_math=False, fontweight="bold")
    thirds = figure.add_gridspec(1, 3, width_ratios=[5.6, 2.7, 4.7])
    whole, middle, examples = (figure.add_subfigure(thirds[i]) for i in range(3))
    mapped = len(overview.position) == 2
    (_density if mapped else _visits)(whole.subplots(), overview)
    _lengths(middle.subplots(), overview)

    stored = overview.examples.with_columns(place=np.arange(overview.examples.num_points))
    noisy = perturb(stored)
    panels = examples.subplots(2, 2).flatten()
    for row, axes in enumerate(panels):
        if row >= len(stored):
            axes.set_axis_off()
            continue
        _example(axes, stored.take([row]), noisy.take([row]), overview.position)
    examples.legend(
        panels[0].lines, ["stored", caption], loc="outside lower center", ncols=2, frameon=False
    )
    return figure


def _title(overview: Overview, name: str) -> str:
    table = overview.source.table
    name = "".join(c if c.isprintable() else "?" for c in name)
    size = f"{table.first[-1]:,} trajectories, {table.points.sum():,} points"
    part = f" (the first {overview.points:,} shown)" if overview.points < table.points.sum() else ""
    return f"{name}: {size}{part}"


def _density(axes: Axes, overview: Overview) -> None:
    counts, degrees = overview.density, overview.position[0] == "lon"
    middle = np.radians(np.mean(overview.extent[2:]))
    axes.set_facecolor("#0b0b14")
    image = axes.imshow(
        np.ma.masked_equal(counts, 0),
        origin="lower",
        extent=overview.extent,
        aspect=1 / max(np.cos(middle), 0.1) if degrees else 1,
        norm=LogNorm(0.3, max(counts.max(), 10)),
        cmap="inferno",
        interpolation="nearest" if len(counts) < 200 else "antialiased",
    )
    bar = axes.figure.colorbar(image, ax=axes, shrink=0.7, pad=0.02, format=EngFormatter(sep=""))
    bar.ax.set_ylim(bottom=1)
    hidden = overview.points - int(counts.sum())
    axes.set_title("Points per pixel" + (f" ({hidden:,} lie outside)" if hidden else ""), size=11)
    axes.set(xlabel="longitude" if degrees else "x", ylabel="latitude" if degrees else "y")
    axes.ticklabel_format(useOffset=False)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    if degrees:
        wrapped = FuncFormatter(lambda x, _: f"{x - 360 * round(x / 360):.7g}".replace("-", "−"))
        axes.xaxis.set_major_formatter(wrapped)


def _visits(axes: Axes, overview: Overview) -> None:
    counts = sorted(overview.visits.values(), reverse=True)
    if not counts:
        axes.text(0.5, 0.5, "This data has no coordinates or locations.", ha="center")
        axes.set_axis_off()
        return
    axes.loglog(np.arange(1, len(counts) + 1), counts, color=_STORED, marker=".", markevery=[0])
    axes.set_title(f"Visits to {len(counts):,} locations", size=11)
    axes.set(xlabel="location, by rank", ylabel="visits")
    axes.spines[["top", "right"]].set_visible(False)


def _lengths(axes: Axes, overview: Overview) -> None:
    lengths, counts = np.array(sorted(overview.lengths.items())).T
    median = lengths[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
    shortest, stop = lengths[0], lengths[-1] + 1
    if stop > 20 * median:  # a long tail would squeeze the rest into one bar
        edges = np.unique(np.geomspace(shortest, stop, 40).round())
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(numticks=5))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    else:
        step = -((shortest - stop) // 50)
        edges = np.arange(shortest, stop + step, step)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.hist(lengths, (edges - 0.5).tolist(), weights=counts, color=_STORED)
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set_title(f"Lengths (median {median:,})", size=11)
    axes.set(xlabel="points", ylabel="trajectories")
    axes.spines[["top", "right"]].set_visible(False)


def _example(
    axes: Axes, stored: TrajectoryBatch, noisy: TrajectoryBatch, position: tuple[str, ...]
) -> None:
    for batch, colour, size in ((stored, _STORED, 4), (noisy, _PERTURBED, 2.5)):
        x, y = _path(batch, stored, position)
        axes.plot(x, y, "o-", color=colour, markersize=size, linewidth=size / 3, alpha=0.85)
    axes.set_title(
        f"Row {stored.index[0]:,}: {stored.num_points} → {noisy.num_points} points", size=9
    )
    axes.tick_params(labelsize=7)
    axes.locator_params(nbins=4)
    if len(position) == 2:
        axes.set_aspect("equal", adjustable="datalim")
    labels = {"lon": ("km east", "km north"), "x": ("x", "y"), "loc": ("point", "location")}
    across, up = labels.get(position[0] if position else "", ("point", ""))
    axes.set_xlabel(across, size=8, labelpad=1)
    axes.set_ylabel(up, size=8, labelpad=1)


def _path(
    batch: TrajectoryBatch, stored: TrajectoryBatch, position: tuple[str, ...]
) -> tuple[Array, Array]:
    """One trajectory: in km from the stored one's start, as it is, or as locations in order."""
    if position == ("x", "y"):
        return batch["x"], batch["y"]
    if len(position) == 2:
        lon, lat = stored["lon"][0], stored["lat"][0]
        km = np.radians(EARTH_RADIUS / 1000)
        east = (batch["lon"] - lon + 180) % 360 - 180
        return east * km * np.cos(np.radians(lat)), (batch["lat"] - lat) * km
    places = batch["place"] - stored["place"][0]
    if not position:
        return places, np.zeros(len(places))
    numbers = {loc: number for number, loc in enumerate(dict.fromkeys(stored["loc"]))}
    return places, np.array([numbers[loc] for loc in batch["loc"]])
