"""Pairs of a noisy and a clean trip, for t2vec."""

import numpy as np

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.kernel import kernel
from trajfeed.shards.model.keys import Keys, fold
from trajfeed.shards.model.positions import positions
from trajfeed.shards.units import whole_number
from trajfeed.stream.collates.base import Collate, Names, tensor_batch
from trajfeed.stream.collates.padding import Padding, unpadded
from trajfeed.stream.collates.tensor_batch import TensorBatch
from trajfeed.stream.tokenizers.grid_tokenizer import GridTokenizer
from trajfeed.stream.tokenizers.runs import NO_VALUE
from trajfeed.stream.transforms.base import AFTER_BUILT_IN, DISTORT, DOWNSAMPLE, FIRST_VIEW
from trajfeed.stream.transforms.chain import Steps
from trajfeed.stream.transforms.distort import Distort, movers, on_map, ring
from trajfeed.stream.transforms.downsample import Downsample, survivors
from trajfeed.stream.transforms.rates import pick
from trajfeed.stream.transforms.tokenize import Tokenize

_DROP_RATES, _MOVE_RATES = np.array([0, 0.2, 0.4, 0.5, 0.6]), np.array([0, 0.2, 0.4, 0.6])
_RADIUS = 50.0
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
        self._downsample = Downsample(_DROP_RATES)
        self._distort = Distort(_MOVE_RATES, _RADIUS, unit="mercator")
        self._tokenize = Tokenize(tokenizer, "token" if tokenizer.cold == "nearest" else "cell")

    def _collate(self, batch: TrajectoryBatch) -> TensorBatch:
        if self.views > 1:
            batch = _repeated(batch, self.views)
        tokenizer, by_cell = self.tokenizer, self._tokenize.collapse == "cell"
        planar, pad = tokenizer.grid.planar, tokenizer.pad
        _, x, y = positions(batch, "T2VecCollate", planar)
        tokens, runs = tokenizer.encode_points(x, y, by_cell)
        target, _ = _rows(batch.offsets, None, tokens, runs, tokenizer.bos, tokenizer.eos, pad)

        if any(name == "token" or name in batch.point_data for name in self.columns):
            noisy = self._tokenize(self._distort.apply(self._downsample(batch), planar))
            padding = Padding(noisy)
            fields = {"src": padding.pad_tokens(noisy["token"], tokenizer), "target": target}
            return tensor_batch(batch, padding.lengths, fields, padding.columns(self.columns))

        # The same result, but only the points that move are gathered and looked up again.
        offsets, kept, moved, x, y = _perturb(batch.offsets, batch.random_keys(), x, y, planar)
        _put(moved, tokens, runs, *tokenizer.encode_points(x, y, by_cell))
        src, lengths = _rows(offsets, kept, tokens, runs, _NONE, _NONE, pad)
        passed = {name: unpadded(batch, name) for name in self.columns}
        return tensor_batch(batch, lengths, {"src": src, "target": target}, passed)


def _repeated(batch: TrajectoryBatch, views: int) -> TrajectoryBatch:
    keys = batch.random_keys()
    keys = np.concatenate([keys, *(fold(keys, FIRST_VIEW + view) for view in range(1, views))])
    return batch.take(np.tile(np.arange(len(batch)), views)).replace(keys=keys)


@kernel
def _perturb(
    offsets: Ints, keys: Keys, x: Array, y: Array, planar: bool
) -> tuple[Ints, Ints, Ints, Array, Array]:
    """The offsets and positions of the points that stay; those that move, and where to.

    These are the kernels of `Downsample` and `Distort` with their keys, in one call from Python.
    """
    drawn = fold(keys, DOWNSAMPLE)
    offsets, kept = survivors(offsets, drawn, pick(_DROP_RATES, drawn), False, True)
    drawn = fold(fold(keys, AFTER_BUILT_IN), DISTORT)
    moved, bits = movers(offsets, drawn, pick(_MOVE_RATES, drawn))
    east, north = ring(bits, _RADIUS)
    new_x, new_y = np.empty(len(moved)), np.empty(len(moved))
    for i in range(len(moved)):
        moved[i] = point = kept[np.uint64(moved[i])]
        new_x[i], new_y[i] = x[np.uint64(point)], y[np.uint64(point)]
        if planar:
            new_x[i], new_y[i] = new_x[i] + east[i], new_y[i] + north[i]
    if not planar:
        new_x, new_y = on_map(new_x, new_y, east, north, 2 * _RADIUS)
    return offsets, kept, moved, new_x, new_y


@kernel
def _put(points: Ints, tokens: Ints, runs: Ints, new_tokens: Ints, new_runs: Ints) -> None:
    for i in range(len(points)):
        tokens[np.uint64(points[i])], runs[np.uint64(points[i])] = new_tokens[i], new_runs[i]


@kernel
def _rows(
    offsets: Ints, points: Ints | None, tokens: Ints, runs: Ints, bos: int, eos: int, pad: int
) -> tuple[Array, Ints]:
    """The tokens at `points` (None: all) with runs collapsed, as padded rows; and their lengths."""
    lengths = np.empty(len(offsets) - 1, np.int64)
    flat = np.empty(offsets[-1] + 2 * len(lengths) + 1, np.int64)
    count, width = 0, 0
    for row in range(len(lengths)):
        start, previous = count, NO_VALUE
        flat[count] = bos
        count += bos != _NONE
        for i in range(offsets[row], offsets[row + 1]):
            # An unsigned index saves the test for a negative one.
            point = np.uint64(i if points is None else points[np.uint64(i)])
            run = runs[point]
            flat[np.uint64(count)] = tokens[point]
            count += run != previous
            previous = run
        flat[count] = eos
        count += eos != _NONE
        lengths[row] = count - start
        width = max(width, count - start)
    padded = np.full((len(lengths), width), pad, np.int64)
    start = 0
    for row in range(len(lengths)):
        for i in range(lengths[row]):
            padded[row, i] = flat[np.uint64(start + i)]
        start += lengths[row]
    return padded, lengths
