"""Pairs of a noisy and a clean trip, for t2vec."""

import numpy as np

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import TrajectoryBatch, keys_of, point_columns_of, replace
from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.kernel import kernel
from trajfeed.shards.model.keys import fold
from trajfeed.shards.units import whole_number
from trajfeed.stream.collates.base import Collate, Names, tensor_batch
from trajfeed.stream.collates.padding import Padding, unpadded
from trajfeed.stream.collates.tensor_batch import TensorBatch
from trajfeed.stream.tokenizers.grid_tokenizer import GridTokenizer
from trajfeed.stream.tokenizers.positions import positions
from trajfeed.stream.tokenizers.runs import NO_VALUE
from trajfeed.stream.transforms.base import FIRST_VIEW
from trajfeed.stream.transforms.chain import Steps
from trajfeed.stream.transforms.distort import Distort
from trajfeed.stream.transforms.downsample import Downsample
from trajfeed.stream.transforms.tokenize import Tokenize

_NONE = -1


class T2VecCollate(Collate):
    """`src`, the tokens of a perturbed trip, and `target`, the clean ones between `bos` and `eos`.

    `src` is `Downsample([0, .2, .4, .5, .6])`, then `Distort([0, .2, .4, .6], 50,
    unit="mercator")`, then `Tokenize`; `lengths` and any point `columns` go with it. Runs collapse
    by cell, or by token if the tokenizer has `cold="nearest"`. With `views`, every field holds the
    B trips that many times over, one view after another, each perturbed anew.
    """

    def __init__(
        self,
        tokenizer: GridTokenizer,
        views: int = 1,
        *,
        columns: Names = None,
        transform: Steps = None,
    ) -> None:
        if not isinstance(tokenizer, GridTokenizer):
            raise UsageError(
                f"T2VecCollate moves points, so it needs a GridTokenizer, not "
                f"{type(tokenizer).__name__}. Make one with GridTokenizer.build(dataset)."
            )
        super().__init__(columns, transform, tokenizer.reads)
        self.tokenizer, self.views = tokenizer, whole_number("views", views)
        self._downsample = Downsample([0, 0.2, 0.4, 0.5, 0.6])
        self._distort = Distort([0, 0.2, 0.4, 0.6], 50, unit="mercator")
        self._tokenize = Tokenize(tokenizer, "token" if tokenizer.cold == "nearest" else "cell")

    def _collate(self, batch: TrajectoryBatch) -> TensorBatch:
        if self.views > 1:
            batch = _repeated(batch, self.views)
        tokenizer, by_cell = self.tokenizer, self._tokenize.collapse == "cell"
        planar, pad = tokenizer.grid.planar, tokenizer.pad
        _, x, y = positions(batch, "T2VecCollate", planar)
        tokens, runs = tokenizer._encode_points(x, y, by_cell)
        every = np.arange(len(tokens))
        target, _ = _rows(batch.offsets, every, tokens, runs, tokenizer.bos, tokenizer.eos, pad)

        if any(name == "token" or name in point_columns_of(batch) for name in self.columns):
            noisy = self._tokenize(self._distort._apply(self._downsample(batch), planar))
            padding = Padding(noisy)
            fields = {"src": padding.pad_tokens(noisy["token"], tokenizer), "target": target}
            return tensor_batch(batch, padding.lengths, fields, padding.columns(self.columns))

        # The same result, but only the points that move are gathered and looked up again.
        thinned, offsets, kept = self._downsample._choose(batch)
        _, moved, bits = self._distort._choose(thinned, offsets)
        moved = kept.take(moved)
        x, y = self._distort._move(x.take(moved), y.take(moved), bits, planar)
        tokens[moved], runs[moved] = tokenizer._encode_points(x, y, by_cell)
        src, lengths = _rows(offsets, kept, tokens, runs, _NONE, _NONE, pad)
        passed = {name: unpadded(batch, name) for name in self.columns}
        return tensor_batch(batch, lengths, {"src": src, "target": target}, passed)


def _repeated(batch: TrajectoryBatch, views: int) -> TrajectoryBatch:
    keys = keys_of(batch)
    keys = np.concatenate([keys, *(fold(keys, FIRST_VIEW + view) for view in range(1, views))])
    return replace(batch.take(np.tile(np.arange(len(batch)), views)), keys=keys)


@kernel
def _rows(
    offsets: Ints, points: Ints, tokens: Ints, runs: Ints, bos: int, eos: int, pad: int
) -> tuple[Array, Ints]:
    """The tokens at `points` with runs collapsed, as padded rows, and the rows' lengths."""
    lengths = np.empty(len(offsets) - 1, np.int64)
    flat = np.empty(len(points) + 2 * len(lengths) + 1, np.int64)
    count, width = 0, 0
    for row in range(len(lengths)):
        start, previous = count, NO_VALUE
        flat[count] = bos
        count += bos != _NONE
        for i in range(offsets[row], offsets[row + 1]):
            point = np.uint64(points[np.uint64(i)])
            run = runs[point]
            flat[np.uint64(count)] = tokens[point]
            count += run != previous
            previous = run
        flat[count] = eos
        count += eos != _NONE
        lengths[row] = count - start
        width = max(width, count - start)
    padded = np.empty((len(lengths), width), np.int64)
    start = 0
    for row in range(len(lengths)):
        for i in range(width):
            padded[row, i] = pad
        for i in range(lengths[row]):
            padded[row, i] = flat[np.uint64(start + i)]
        start += lengths[row]
    return padded, lengths
