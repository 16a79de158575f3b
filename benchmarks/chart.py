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


def draw(figures: Figures, path: Path) -> None:
    """trajfeed and each measured peer on one core: the median, and a line from least to most."""
    rows = figures["one_core"]
    names = [name for name in rows if name == "trajfeed" or rows[name].get("peer")]
    names.sort(key=lambda name: rows[name]["rate"]["median"])
    figure = Figure(figsize=(8, 1.0 + 0.38 * len(names)), layout="constrained")
    axes = figure.subplots()
    for place, name in enumerate(names):
        rate, ours = rows[name]["rate"], name == "trajfeed"
        axes.barh(place, rate["median"], height=0.66, color=OURS if ours else THEIRS)
        axes.hlines(place, rate["min"], rate["max"], color=INK, linewidth=0.8)
        rounded = float(f"{rate['median']:.3g}")
        label = f"  {rounded:,.0f}"
        axes.text(rate["max"], place, label, va="center", weight="bold" if ours else "normal")
    axes.set_yticks(range(len(names)), [f"{n} {rows[n]['version']}".strip() for n in names])
    axes.set_xlim(0, 1.15 * max(rows[name]["rate"]["max"] for name in names))
    axes.set_xticks([])
    axes.tick_params(length=0, pad=6)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Trajectories a second on one core: the t2vec job", weight="bold")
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
