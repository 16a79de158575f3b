"""TULER: a GRU reads a day of check-ins and says whose they are.

    trajfeed build checkins.txt -o days --segment day --min-length 5 \\
        --split train=0.8,test=0.2 --split-by entity-time
    python examples/tuler.py days

The dataset needs `loc`, `entity_id`, and a second split to test on. With no URL this makes one up.
"""

import argparse
import tempfile

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from trajfeed.shards import open_dataset, write
from trajfeed.shards.synthetic import check_ins
from trajfeed.stream import (
    Downsample,
    LocSeqTokenizer,
    StreamLoader,
    TrajectoryStream,
    TulerCollate,
)


class Tuler(nn.Module):
    def __init__(self, tokenizer: LocSeqTokenizer, users: int, width: int = 64) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(tokenizer), width, padding_idx=tokenizer.pad)
        nn.init.zeros_(self.embed.weight)  # so a venue that training never saw says nothing
        self.gru = nn.GRU(width, width, batch_first=True, bidirectional=True)
        self.classify = nn.Sequential(nn.Dropout(0.3), nn.Linear(2 * width, users))

    def forward(self, src: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        packed = pack_padded_sequence(self.embed(src), lengths, True, enforce_sorted=False)
        last = self.gru(packed)[1]
        scores: torch.Tensor = self.classify(torch.cat([last[0], last[1]], dim=1))
        return scores


def train(url: str, epochs: int) -> tuple[float, float]:
    """The accuracy on the held-out split, and that of always guessing the commonest user."""
    torch.manual_seed(0)
    known = open_dataset(url, "train")
    others = [split for split in known.splits if split != "train"] or ["test"]
    held_out = open_dataset(url, "test" if "test" in others else others[0])
    tokenizer = LocSeqTokenizer.build(known)
    users = LocSeqTokenizer.build([known, held_out], column="entity_id", specials=False)
    collate = TulerCollate(tokenizer, users)
    stream = TrajectoryStream(known, batch_size=32, transform=Downsample(0.3), collate=collate)
    loader = StreamLoader(stream)

    model = Tuler(tokenizer, len(users))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(epochs):
        total = 0.0
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch.src, batch.lengths), batch.labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")

    model.eval()
    right, labels = 0, []
    with torch.no_grad():
        for batch in TrajectoryStream(held_out, batch_size=256, collate=collate, shuffle=False):
            guesses = model(batch.src, batch.lengths).argmax(dim=1)
            right += int((guesses == batch.labels)[batch.valid].sum())
            labels.append(batch.labels[batch.valid])
    accuracy = right / len(held_out)
    baseline = int(torch.cat(labels).bincount().max()) / len(held_out)
    print(f"accuracy on {held_out.split}: {accuracy:.1%}; the commonest user: {baseline:.1%}")
    return accuracy, baseline


def main(arguments: list[str] | None = None) -> tuple[float, float]:
    parser = argparse.ArgumentParser(description="Link check-in sequences to their users.")
    parser.add_argument("url", nargs="?", help="a dataset; synthetic check-ins by default")
    parser.add_argument("--epochs", type=int, default=8)
    flags = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        if flags.url is None:
            days = check_ins(1200, locations=2000, users=30)
            write(days[:1000], folder)
            write(days[1000:], folder, split="test", append=True)
        return train(flags.url or folder, flags.epochs)


if __name__ == "__main__":
    main()
