"""Forecast pedestrians: 12 steps from 8, with one scene left out of training.

    trajfeed build biwi_hotel.txt crowds_zara02.txt crowds_zara03.txt -o people --layout eth-ucy
    python examples/forecast.py people --scene crowds_zara03

It prints the average and final displacement errors (ADE and FDE) on that scene, beside those of
keeping the last step's velocity. With no --scene, each is left out in turn.
"""

import argparse

import torch
from torch import nn

from trajfeed.shards import Dataset, open_dataset
from trajfeed.stream import ForecastCollate, Relative, StreamLoader, TrajectoryStream

OBSERVED, FUTURE = 8, 12
# Every sample ends its past at (0, 0), heading along the first axis.
COLLATE = ForecastCollate(OBSERVED, transform=Relative(origin=OBSERVED - 1, rotate=True))

Errors = dict[str, tuple[float, float]]


def constant_velocity(past: torch.Tensor) -> torch.Tensor:
    steps = torch.arange(1, FUTURE + 1)[:, None]
    return past[:, -1:] + steps * (past[:, -1:] - past[:, -2:-1])


class Forecaster(nn.Module):
    """From the observed steps to the coming ones, which add up to the path."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2 * (OBSERVED - 1), width), nn.ReLU(), nn.Linear(width, 2 * FUTURE)
        )

    def forward(self, past: torch.Tensor) -> torch.Tensor:
        steps: torch.Tensor = self.layers(past.diff(dim=1).flatten(1))
        return steps.view(-1, FUTURE, 2).cumsum(1)


def train(samples: Dataset, epochs: int) -> Forecaster:
    torch.manual_seed(0)
    loader = StreamLoader(TrajectoryStream(samples, batch_size=128, collate=COLLATE))
    model = Forecaster()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epochs * len(loader))
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            (model(batch.past) - batch.future).norm(dim=2).mean().backward()
            optimizer.step()
            schedule.step()
    return model


@torch.no_grad()
def evaluate(model: Forecaster, samples: Dataset) -> Errors:
    """ADE and FDE in metres, of the model and of the baseline."""
    batches = list(TrajectoryStream(samples, batch_size=1024, collate=COLLATE, shuffle=False))
    errors = {}
    for name, predict in {"model": model, "constant velocity": constant_velocity}.items():
        metres = torch.cat([(predict(b.past) - b.future)[b.valid].norm(dim=2) for b in batches])
        errors[name] = metres.mean().item(), metres[:, -1].mean().item()
    return errors


def main(arguments: list[str] | None = None) -> dict[str, Errors]:
    parser = argparse.ArgumentParser(description="Forecast pedestrians in a scene left out.")
    parser.add_argument("url", help="a dataset with the column scene, as --layout eth-ucy gives")
    parser.add_argument("--scene", help="the one to leave out; by default each in turn")
    parser.add_argument("--epochs", type=int, default=10)
    flags = parser.parse_args(arguments)

    people = open_dataset(flags.url)
    scenes = people.partition("scene")
    if flags.scene and flags.scene not in scenes:
        parser.error(f"--scene must be one of {', '.join(scenes)}")
    results = {}
    for scene in [flags.scene] if flags.scene else scenes:
        others = people.filter(lambda batch, scene=scene: batch["scene"] != scene)
        known, held_out = (view.sliding(OBSERVED + FUTURE) for view in (others, scenes[scene]))
        results[scene] = evaluate(train(known, flags.epochs), held_out)
        print(f"{scene}: {len(held_out):,} samples, after training on {len(known):,} of the others")
        for name, (average, final) in results[scene].items():
            print(f"  {name:18} ADE {average:.3f} m, FDE {final:.3f} m")
    return results


if __name__ == "__main__":
    main()
