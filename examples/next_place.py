"""Next-place prediction: name the last check-in of each user's latest week.

    trajfeed build checkins.txt -o weeks --segment duration:7d --min-length 2
    python examples/next_place.py weeks

It prints how often the true place is among the first 1, 5 and 10 guesses. The baseline ranks places
by how often that user went there before. As in papers, places outside the vocabulary do not count.
"""

import argparse
from collections.abc import Callable

import torch
from torch import nn

from trajfeed.shards import Dataset, open_dataset
from trajfeed.stream import (
    LocSeqTokenizer,
    NextLocationCollate,
    StreamLoader,
    TensorBatch,
    Tokenize,
    TrajectoryStream,
)

IGNORED, TOP = -100, (1, 5, 10)

Scores = Callable[[TensorBatch], torch.Tensor]
"""A score for every place, for each label of a batch that is not ignored."""


class NextPlace(nn.Module):
    """Scores a place by how near it is to the user's taste, and to the place before."""

    def __init__(self, places: int, users: int, width: int = 32) -> None:
        super().__init__()
        self.user, self.before = nn.Embedding(users, width), nn.Embedding(places, width)
        nn.init.zeros_(self.before.weight)  # so a place that training never saw says nothing
        self.predict = nn.Sequential(nn.Dropout(0.5), nn.Linear(width, places))

    def forward(self, batch: TensorBatch) -> torch.Tensor:
        states = self.user(batch.user)[:, None] + self.before(batch.input_ids)
        scores: torch.Tensor = self.predict(states[batch.labels != IGNORED])
        return scores


def trained(known: Dataset, places: LocSeqTokenizer, user: Tokenize, epochs: int) -> Scores:
    torch.manual_seed(0)
    collate = NextLocationCollate(places, ignore_unknown=True, columns="user", transform=user)
    loader = StreamLoader(TrajectoryStream(known, batch_size=32, bucket=False, collate=collate))
    model = NextPlace(len(places), len(user.tokenizer))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(epochs):
        for batch in loader:
            labels = batch.labels[batch.labels != IGNORED]
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), labels).backward()
            optimizer.step()
    return model.eval()


def most_frequent(known: Dataset, places: LocSeqTokenizer, user: Tokenize) -> Scores:
    visits: list[list[int]] = [[] for _ in range(len(user.tokenizer))]
    for batch in known.batches():
        for week in Tokenize(places)(user(batch)):
            visits[week["user"]] += [t for t in week["token"].tolist() if t != places.unk]

    def scores(batch: TensorBatch) -> torch.Tensor:
        users = batch.user[(batch.labels != IGNORED).nonzero()[:, 0]].tolist()
        counts = torch.zeros(len(users), len(places))
        for row, number in enumerate(users):
            counts[row] = torch.tensor(visits[number], dtype=int).bincount(minlength=len(places))
        # Ids go by falling count, so this settles a tie for the place that is commoner overall.
        return counts - torch.arange(len(places)) / len(places)

    return scores


@torch.no_grad()
def ranks(scores: Scores, held_out: Dataset, collate: NextLocationCollate) -> torch.Tensor:
    """For each label, how many other places score as high."""
    found = []
    for batch in TrajectoryStream(held_out, batch_size=256, collate=collate, shuffle=False):
        given, labels = scores(batch), batch.labels[batch.labels != IGNORED]
        found.append((given >= given.gather(1, labels[:, None])).sum(1) - 1)
    return torch.cat(found)


def main(arguments: list[str] | None = None) -> dict[str, list[float]]:
    parser = argparse.ArgumentParser(description="Predict each user's last check-in.")
    parser.add_argument("url", help="a dataset with loc and entity_id")
    parser.add_argument("--epochs", type=int, default=5)
    flags = parser.parse_args(arguments)

    weeks = open_dataset(flags.url).filter(length=(2, None))
    known, held_out = weeks.leave_last_out()
    places = LocSeqTokenizer.build(known, min_count=2)
    user = Tokenize(LocSeqTokenizer.build(weeks, column="entity_id", specials=False), into="user")
    collate = NextLocationCollate(
        places, labels="last", ignore_unknown=True, columns="user", transform=user
    )
    contenders = {
        "model": trained(known, places, user, flags.epochs),
        "most frequent": most_frequent(known, places, user),
    }
    results = {}
    for name, scores in contenders.items():
        found = ranks(scores, held_out, collate)
        results[name] = [(found < k).float().mean().item() for k in TOP]
        shares = ", ".join(f"top {k} {s:.1%}" for k, s in zip(TOP, results[name], strict=True))
        print(f"{name:14} {shares}, for {len(found)} of {len(held_out)} users")
    return results


if __name__ == "__main__":
    main()
