"""Collates for models of token sequences: user linking, masked tokens, the next location."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from trajfeed.shards.errors import UsageError
from trajfeed.shards.model.batch import TrajectoryBatch
from trajfeed.stream.collates.base import IGNORED, Collate, Names, tensor_batch
from trajfeed.stream.collates.padding import Padding
from trajfeed.stream.collates.tensor_batch import TensorBatch
from trajfeed.stream.tokenizers.base import Tokenizer, checked_tokenizer
from trajfeed.stream.tokenizers.loc_seq_tokenizer import LocSeqTokenizer
from trajfeed.stream.transforms.chain import Steps
from trajfeed.stream.transforms.derived import numbers_of
from trajfeed.stream.transforms.mask import Mask
from trajfeed.stream.transforms.rates import RateLike
from trajfeed.stream.transforms.tokenize import Tokenize


class _TokenCollate(Collate):
    """Tokenizes as `Tokenize(tokenizer)` does, unless an earlier step has, with that tokenizer."""

    def __init__(
        self, tokenizer: Tokenizer, columns: Names, transform: Steps, reads: Iterable[str] = ()
    ) -> None:
        self.tokenizer = checked_tokenizer(tokenizer)
        if not tokenizer.specials:
            raise UsageError(
                f"{type(self).__name__} pads with the tokenizer's 'pad', so it needs one that was "
                "not built with specials=False."
            )
        super().__init__(columns, transform, tokenizer.reads.union(reads))
        self._tokenize = Tokenize(tokenizer)

    def _tokenized(self, batch: TrajectoryBatch) -> TrajectoryBatch:
        batch = self._tokenize.unless_done(batch)
        if "token" not in batch.point_data:
            raise UsageError(
                f"{type(self).__name__} needs a token for each point, but {self.tokenizer!r} is "
                "of a trajectory column. Build one on the locations."
            )
        return batch


class TulerCollate(_TokenCollate):
    """`src`, the padded tokens, and `labels`, each row's user as an int64 class.

    `users` is `LocSeqTokenizer.build(data, column="entity_id", specials=False)`, a mapping from
    user to class, or a list of users.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        users: LocSeqTokenizer | Mapping[Any, int] | Iterable[Any],
        *,
        columns: Names = None,
        transform: Steps = None,
    ) -> None:
        if not isinstance(users, LocSeqTokenizer):
            users = LocSeqTokenizer(users, column="entity_id", specials=False)
        super().__init__(tokenizer, columns, transform, users.reads)
        self.users = users

    def _collate(self, batch: TrajectoryBatch) -> TensorBatch:
        if self.users.is_per_point(batch):
            raise UsageError(
                f"users is a vocabulary of the point column {self.users.column!r}. Make it with "
                "column='entity_id', specials=False."
            )
        batch = self._tokenized(batch)
        padding = Padding(batch)
        src = padding.pad_tokens(batch["token"], self.tokenizer)
        fields = {"src": src, "labels": self.users.encode(batch)[0]}
        return tensor_batch(batch, padding.lengths, fields, padding.columns(self.columns))


class MaskedCollate(_TokenCollate):
    """`input_ids` with `mask` at every masked place, and `labels`, which are −100 at all others.

    The places are those of `Mask(rate)` after tokenizing, or of an existing `masked` column. Also
    gives `attention_mask`, and `time` where the data has it. `bos` and `eos` are never masked.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        rate: RateLike = 0.15,
        *,
        add_bos: bool = False,
        add_eos: bool = False,
        columns: Names = None,
        transform: Steps = None,
    ) -> None:
        super().__init__(tokenizer, columns, transform, ("masked", "time"))
        self._mask = Mask(rate)
        self.rate, self.add_bos, self.add_eos = self._mask.rate, bool(add_bos), bool(add_eos)

    def _collate(self, batch: TrajectoryBatch) -> TensorBatch:
        batch = self._tokenized(batch)
        if "masked" not in batch.point_data:
            batch = self._mask.apply(batch)
        tokens = batch["token"]
        masked = numbers_of(batch, "masked", "MaskedCollate").astype(np.bool_, copy=False)
        padding = Padding(batch, self.add_bos, self.add_eos)
        hidden = np.where(masked, self.tokenizer.mask, tokens)
        fields = {
            "input_ids": padding.pad_tokens(hidden, self.tokenizer),
            "labels": padding.pad(np.where(masked, tokens, np.int64(IGNORED)), IGNORED),
            "attention_mask": padding.mask,
        }
        names = (*self.columns, "time") if "time" in batch else self.columns
        return tensor_batch(batch, padding.lengths, fields, padding.columns(names))


class NextLocationCollate(_TokenCollate):
    """`input_ids`, all tokens but the last, and `labels`, all but the first, padded with −100.

    `add_bos` and `add_eos` extend the sequence first. `lengths`, `attention_mask` and point
    `columns` go with `input_ids`, and hold 0 at `bos`. `Deltas(to="next")` describes the step to
    the label, if it follows a grid's `Tokenize`, which drops points. A lone token stays as an input
    with the label −100, so that no length is 0.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        add_bos: bool = False,
        add_eos: bool = False,
        columns: Names = None,
        transform: Steps = None,
    ) -> None:
        super().__init__(tokenizer, columns, transform)
        self.add_bos, self.add_eos = bool(add_bos), bool(add_eos)

    def _collate(self, batch: TrajectoryBatch) -> TensorBatch:
        whole = inputs = self._tokenized(batch)
        if not self.add_eos:
            keep = np.ones(whole.num_points, np.bool_)
            keep[whole.offsets[1:][whole.lengths + self.add_bos > 1] - 1] = False
            inputs = whole.keep_points(keep)
        padding = Padding(inputs, self.add_bos)
        width = padding.mask.shape[1]
        full = Padding(whole, self.add_bos, self.add_eos, length=width + 1)
        labels = full.pad_tokens(whole["token"], self.tokenizer)[:, 1:]
        fields = {
            "input_ids": padding.pad_tokens(inputs["token"], self.tokenizer),
            "labels": np.where(full.mask[:, 1:], labels, IGNORED),
            "attention_mask": padding.mask,
        }
        return tensor_batch(whole, padding.lengths, fields, padding.columns(self.columns))
