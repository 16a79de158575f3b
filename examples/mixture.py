"""One next-location model over several sources, whose weights may change at a resume.

    trajfeed build train.csv -o porto && trajfeed build new_york_harbor.csv -o harbor
    python examples/mixture.py taxis=porto ships=harbor --epochs 2
    python examples/mixture.py taxis=porto ships=harbor --epochs 4 --weights taxis=1 ships=3

The second run goes on from the first, with three ships to a taxi. Each source goes on from where it
was, so its rows still come equally often. With no sources, this makes two up.
"""

import argparse
from pathlib import Path

import torch
from torch import nn

from trajfeed.shards import Dataset, open_dataset
from trajfeed.shards.synthetic import taxi_trips
from trajfeed.stream import (
    Crop,
    Mix,
    NextLocationCollate,
    QuadtreeTokenizer,
    StreamLoader,
    TensorBatch,
    TrajectoryStream,
)


class NextTile(nn.Module):
    """A GRU that is told which source a trajectory is from."""

    def __init__(self, tokens: int, sources: int, width: int = 32) -> None:
        super().__init__()
        self.tile, self.source = nn.Embedding(tokens, width), nn.Embedding(sources, width)
        self.gru = nn.GRU(width, width, batch_first=True)
        self.predict = nn.Linear(width, tokens)

    def forward(self, batch: TensorBatch) -> torch.Tensor:
        """Each trajectory's mean loss."""
        states = self.gru(self.tile(batch.input_ids), self.source(batch.source)[None])[0]
        losses = nn.functional.cross_entropy(
            self.predict(states).mT, batch.labels, reduction="none"
        )
        return losses.sum(1) / batch.lengths * batch.valid


def train(
    sources: dict[str, Dataset], weights: dict[str, float] | None, epochs: int, file: Path
) -> list[dict[str, tuple[list[int], float]]]:
    """For each epoch of this run and each source: the rows that came, and their mean loss."""
    # Tiles cover the world. They are fitted without the weights, so every run has the same ones.
    tiles = QuadtreeTokenizer.build(Mix(sources), max_size=1_000)
    mix = Mix(sources, weights)
    collate = NextLocationCollate(tiles, add_bos=True)
    stream = TrajectoryStream(mix, batch_size=32, transform=Crop(max_length=48), collate=collate)
    loader = StreamLoader(stream)

    torch.manual_seed(0)
    model = NextTile(len(tiles), len(sources))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    for name, state in (torch.load(file) if file.exists() else {}).items():
        parts[name].load_state_dict(state)

    history = []
    for epoch in range(loader.epoch, epochs):
        seen = []
        for batch in loader:
            losses = model(batch)
            optimizer.zero_grad()
            (losses.sum() / stream.mean_batch_size).backward()
            optimizer.step()
            seen.append([t[batch.valid] for t in (batch.source, batch.index, losses.detach())])
        # Weights can change only at an epoch's end, so that is where this saves.
        torch.save({name: part.state_dict() for name, part in parts.items()}, file)

        source, index, loss = map(torch.cat, zip(*seen, strict=True))
        found = {
            name: (index[source == number].tolist(), loss[source == number].mean().item())
            for number, name in enumerate(mix.names)
        }
        report = (
            f"{name} {len(rows)} rows, loss {mean:.2f}" for name, (rows, mean) in found.items()
        )
        print(f"epoch {epoch}: {'; '.join(report)}")
        history.append(found)
    return history


def named(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name, value


def main(arguments: list[str] | None = None) -> list[dict[str, tuple[list[int], float]]]:
    parser = argparse.ArgumentParser(description="Train one model on several sources.")
    parser.add_argument("sources", nargs="*", type=named, metavar="NAME=URL")
    parser.add_argument("--weights", nargs="+", type=named, default=[], metavar="NAME=NUMBER")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--checkpoint", type=Path, default=Path("mixture.pt"))
    flags = parser.parse_args(arguments)

    sources = {name: open_dataset(url, columns=["lon", "lat"]) for name, url in flags.sources} or {
        "large": Dataset.from_items(taxi_trips(2_000)),
        "small": Dataset.from_items(taxi_trips(300, seed=1)),
    }
    weights = {name: float(weight) for name, weight in flags.weights} or None
    return train(dict(sorted(sources.items())), weights, flags.epochs, flags.checkpoint)


if __name__ == "__main__":
    main()
