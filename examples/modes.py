"""Travel modes: a small network reads a short stretch of a track and says what is moving.

    trajfeed build ais.csv -o ships
    python examples/modes.py ships kinds.csv

The labels come from a second file, with the columns `entity_id` and `mode`. Each mode is drawn
equally often, however rare it is, and no mover is in both a training set and its test set. The
dataset needs positions, `time` and `entity_id`. With no arguments this makes up both.
"""

import argparse
from typing import Any

import numpy as np
import torch
from torch import nn

from trajfeed.shards import Dataset, Trajectory, open_dataset
from trajfeed.stream import Deltas, Mix, PadCollate, StreamLoader, TrajectoryStream

RUN = 8  # points in a stretch
FEATURES = ["speed", "dt"]


class Classifier(nn.Module):
    def __init__(self, modes: int, width: int = 32) -> None:
        super().__init__()
        self.each_step = nn.Sequential(nn.Linear(len(FEATURES), width), nn.ReLU())
        self.classify = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, modes))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        steps = (x[:, 1:] + 0.01).log() / 3  # the first point has no step before it
        scores: torch.Tensor = self.classify(self.each_step(steps).mean(dim=1))
        return scores


def stream_of(mix: Mix, **settings: Any) -> TrajectoryStream:
    collate = PadCollate(stack={"x": FEATURES})
    return TrajectoryStream(mix, batch_size=128, transform=Deltas(), collate=collate, **settings)


def train(runs: Dataset, steps: int) -> tuple[Classifier, list[str]]:
    balanced = Mix(runs.partition("mode"), "equal", epoch_size=128 * steps)
    model = Classifier(len(balanced.names))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for batch in StreamLoader(stream_of(balanced)):
        loss = nn.functional.cross_entropy(model(batch.x), batch.source)  # the source is the class
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model, list(balanced.names)


@torch.no_grad()
def guesses(model: Classifier, modes: list[str], runs: Dataset) -> list[tuple[str, str]]:
    """The true and the guessed mode of each run."""
    once = Mix(runs.partition("mode"))
    pairs = []
    for batch in stream_of(once, shuffle=False):
        true, guessed = batch.source[batch.valid], model(batch.x).argmax(dim=1)[batch.valid]
        pairs += [(once.names[a], modes[b]) for a, b in zip(true, guessed, strict=True)]
    return pairs


def cross_validate(tracks: Dataset, labels: Any, folds: int, steps: int) -> dict[str, float]:
    """For each mode, the share of its runs that are recognised by a model that never saw them."""
    torch.manual_seed(0)
    labelled = tracks.join(labels, on="entity_id", missing="drop").filter("mode IS NOT NULL")
    runs, pairs = labelled.sliding(RUN), []
    for k in range(folds):
        known, held_out = runs.fold(k, of=folds, by="entity_id")
        print(f"fold {k}: {len(known):,} runs to train on, {len(held_out):,} held out")
        if len(held_out):
            pairs += guesses(*train(known, steps), held_out)
    recall = {
        mode: float(np.mean([guessed == mode for true, guessed in pairs if true == mode]))
        for mode in sorted({true for true, _ in pairs})
    }
    for mode, share in recall.items():
        print(f"{mode}: {share:.1%} recognised")
    print(f"mean: {np.mean(list(recall.values())):.1%}; by chance: {1 / len(recall):.1%}")
    return recall


def made_up() -> tuple[Dataset, dict[str, list[str]]]:
    """Many cars, some cyclists and a few walkers, on a plane in metres."""
    rng, speeds = np.random.default_rng(0), {"car": 12, "bike": 5, "walk": 1.4}
    modes = ["car"] * 90 + ["bike"] * 20 + ["walk"] * 10
    time = np.arange(30) * 10_000_000
    tracks = [
        Trajectory(rng.normal(0, 8 * speeds[mode], (30, 2)).cumsum(0), n, time=time, planar=True)
        for n, mode in enumerate(modes)
    ]
    return Dataset.from_items(tracks), {"entity_id": [t.entity_id for t in tracks], "mode": modes}


def main(arguments: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description="Tell travel modes apart, with joined labels.")
    parser.add_argument("url", nargs="?", help="a dataset; made-up tracks by default")
    parser.add_argument("labels", nargs="?", help="a file with the columns entity_id and mode")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=300, help="of training, for each fold")
    flags = parser.parse_args(arguments)
    if flags.url and not flags.labels:
        parser.error("a dataset needs its file of labels")
    tracks, labels = (open_dataset(flags.url), flags.labels) if flags.url else made_up()
    return cross_validate(tracks, labels, flags.folds, flags.steps)


if __name__ == "__main__":
    main()
