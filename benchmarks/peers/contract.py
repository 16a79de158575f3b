"""What a contender's file provides. This runs in every peer's environment, so it needs only NumPy.

    store(task)         writes the job's data into `task.folder`, in the contender's own format
    feed(task) -> Feed  opens it

Every contender stores one trajectory a sample, so that each epoch can form new batches.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

BATCH_SIZE = 256
BOS, EOS, UNK, MASK, PAD = -5, -4, -3, -2, -1  # the special tokens, as `Contents` spells them


@dataclass(frozen=True)
class Task:
    source: str  # the job's data, as flat arrays in an .npz file
    folder: str
    count: int  # how many of the source's rows to take
    workers: int = 0
    variant: str = ""
    composed: bool = False  # two padded views with their masks, in place of t2vec's pair
    batch_size: int = BATCH_SIZE  # only trajfeed is asked for another
    threads: int = 0  # only trajfeed is asked for any

    def arrays(self, *names: str) -> list[NDArray[Any]]:
        with np.load(self.source) as arrays:
            return [arrays[name] for name in names]

    def rows(self, name: str) -> list[NDArray[Any]]:
        """A point column of the source, cut into its first `count` trajectories."""
        values, offsets = self.arrays(name, "offsets")
        return np.split(values, offsets[1 : self.count + 1])[:-1]


class Contents(NamedTuple):
    """A batch in terms that are the same for all contenders."""

    values: Ints  # [rows, longest]: what the tokens stand for, filled up with PAD
    src_tokens: int
    src_area: int


@dataclass(frozen=True)
class Feed:
    epoch: Callable[[int], Iterable[Any]]  # that epoch's batches; this is timed
    contents: Callable[[Any], Contents]  # this is not


def with_specials(meanings: Any) -> Ints:
    """A table from token to meaning, given the meanings of the ordinary tokens."""
    return np.array([*meanings, BOS, EOS, UNK, MASK, PAD], np.int64)


def t2vec_contents(cells: Any) -> Callable[[Any], Contents]:
    """Reads batches of the t2vec job or the composed one, given each ordinary token's cell."""
    table = with_specials(cells)

    def contents(batch: Any) -> Contents:
        if not hasattr(batch, "views"):
            tokens = int(np.asarray(batch.lengths).sum())
            return Contents(table[batch.target.numpy()], tokens, batch.src.numel())
        noisy, clean = batch.views
        values = np.where(clean.attention_mask.numpy(), table[clean.token.numpy()], PAD)
        values = np.pad(values, [(0, 0), (1, 1)], constant_values=(BOS, PAD))
        values[np.arange(len(values)), clean.lengths.numpy() + 1] = EOS
        return Contents(values, int(noisy.attention_mask.sum()), noisy.token.numel())

    return contents


def tuler_contents(locations: Any, users: Any) -> Callable[[Any], Contents]:
    """Reads batches with `src`, `lengths` and `labels`, given each token's and label's name."""
    places, people = with_specials(map(int, locations)), np.array(list(map(int, users)))

    def contents(batch: Any) -> Contents:
        values = np.column_stack([people[batch.labels.numpy()], places[batch.src.numpy()]])
        return Contents(values, int(np.asarray(batch.lengths).sum()), batch.src.numel())

    return contents


def fingerprints(values: Ints) -> list[int]:
    """A number for each row that depends on its values and their order, but not on its padding."""
    places = np.arange(values.shape[1]) << 32
    bits = (values + places).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return list(map(int, (bits ^ bits >> np.uint64(32)).sum(axis=1, where=values != PAD)))
