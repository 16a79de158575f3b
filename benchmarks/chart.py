"""Draws the README's bar chart from the figures that `benchmarks.t2vec --json` saved.

python -m benchmarks.chart t2vec.json docs/images/speed.svg
"""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.measure import Figures

OURS, THEIRS, INK = "#1f6feb", "#a8b1bb", "#24292f"
JOBS = {"one_core": "The t2vec job", "composed": "The same from public transforms"}


def draw(figures: Figures, path: Path) -> None:
    """trajfeed and each measured peer on one core: the median, and a line from least to most."""
    first = figures["one_core"]
    peers = [name for name in first if first[name].get("peer") not in (None, "release")]
    names = ["trajfeed", *(name for name in peers if "," not in name)]  # one way of each peer
    names.sort(key=lambda name: first[name]["rate"]["median"])
    figure = Figure(figsize=(9, 1.2 + 0.36 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(JOBS), sharex=True, sharey=True)
    for axes, (job, title) in zip(panels, JOBS.items(), strict=True):
        for place, name in enumerate(names):
            if name not in figures[job]:
                continue
            rate, ours = figures[job][name]["rate"], name == "trajfeed"
            axes.barh(place, rate["median"], height=0.66, color=OURS if ours else THEIRS)
            axes.hlines(place, rate["min"], rate["max"], color=INK, linewidth=0.8)
            rounded = float(f"{rate['median']:.3g}")
            label = f"  {rounded:,.0f}"
            axes.text(rate["max"], place, label, va="center", weight="bold" if ours else "normal")
        axes.set_title(title, loc="left", size="medium")
        axes.tick_params(length=0, pad=6)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].set_yticks(range(len(names)), [f"{n} {first[n]['version']}".strip() for n in names])
    panels[0].set_xlim(0, 1.25 * panels[0].get_xlim()[1])
    panels[0].set_xticks([])
    figure.suptitle("Trajectories a second on one core", weight="bold")
    caption = f"Median and range of {figures['passes']} passes, {figures['machine']['cpu']}"
    figure.supxlabel(caption, size="small", color="#57606a")
    with matplotlib.rc_context({"svg.hashsalt": "trajfeed"}):  # the same figures, the same file
        figure.savefig(path, dpi=150, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("output", type=Path, help="an .svg or .png file")
    flags = parser.parse_args()
    draw(json.loads(flags.figures.read_text()), flags.output)


if __name__ == "__main__":
    main()
