"""Making several steps' batches at once, so that Python's cost is paid once for all of them."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from trajfeed.shards.model.columns import Array, Ints
from trajfeed.shards.model.ragged import offsets_of
from trajfeed.shards.storage.counters import Counters
from trajfeed.stream.collates.base import Collate, Parts
from trajfeed.stream.collates.padding import ANY_SHAPE, Shape
from trajfeed.stream.feed.stages import Stages


class Rows(Protocol):
    """A window, as what a group takes its rows from."""

    def parts(self, rows: Ints, valid: Array) -> Parts: ...


class BatchRows(NamedTuple):
    """One step's `rows` of a `window`. The first `valid` are real, and the rest fillers."""

    window: Rows
    rows: Ints
    valid: int
    shape: Shape = ANY_SHAPE
    overflows: bool = False


class Draft:
    """A batch that has been through the stages that a group shares."""

    __slots__ = ("_batch", "_counts", "_parts", "_spec", "_stages")

    def __init__(
        self, stages: Stages, spec: BatchRows, parts: Parts, counts: Sequence[int] | None
    ) -> None:
        self._stages, self._spec, self._counts = stages, spec, counts
        self._parts: Parts | None = parts

    def lay_out(self) -> None:
        """Run the remaining stages, unless that has been done."""
        if (parts := self._parts) is None:
            return
        if self._counts is None:
            parts = self._stages.resume(parts)
            self._counts = _count(
                self._stages.collate, parts, [self._spec], np.array([0, len(parts[0])])
            )[0]
        self._batch, self._parts = self._stages.lay_out(parts, self._spec.shape), None

    def finish(self, counters: Counters) -> Any:
        self.lay_out()
        assert self._counts is not None
        counters.places += self._counts[0]
        counters.real_places += self._counts[1]
        if self._spec.overflows:
            counters.overflows += 1
            warnings.warn(
                "A window's rows came out longer than the sample suggested, so one batch has more "
                "rows or lines than asked for. No row is lost; loader.counters.overflows counts "
                "these. A larger window_points makes them rarer.",
                stacklevel=2,
            )
        return self._batch


def make_drafts(stages: Stages, specs: Sequence[BatchRows], prepared: bool) -> list[Draft]:
    """A draft for each of `specs`. `prepared` says that their windows hold the collate's parts."""
    by_window: dict[Rows, list[int]] = defaultdict(list)
    for place, spec in enumerate(specs):
        by_window[spec.window].append(place)
    drafts: dict[int, Draft] = {}
    for window, places in by_window.items():
        own = [specs[place] for place in places]
        edges = offsets_of(np.array([len(spec.rows) for spec in own]))
        valid = np.ones(edges[-1], np.bool_)
        for spec, (start, end) in zip(own, spans := list(pairwise(edges.tolist())), strict=True):
            if spec.valid < end - start:
                valid[start + spec.valid : end] = False
        parts = window.parts(np.concatenate([spec.rows for spec in own]), valid)
        parts = parts if prepared else stages.start(parts[0])
        is_ready = prepared or stages.independent
        counts = _count(stages.collate, parts, own, edges) if is_ready else [None] * len(own)
        for place, spec, span, count in zip(places, own, spans, counts, strict=True):
            sliced = [part.slice_rows(*span) for part in parts] if len(own) > 1 else parts
            drafts[place] = Draft(stages, spec, sliced, count)
    return [drafts[place] for place in range(len(specs))]


def _count(collate: Collate, parts: Parts, specs: Sequence[BatchRows], edges: Ints) -> list[Any]:
    """For each batch, the places of its padded fields, and how many of them valid rows fill."""
    lengths, starts = collate.lengths(parts), edges[:-1]
    filled = sum(lengths[1:], lengths[0])
    real = np.add.reduceat(filled * parts[0].valid, starts)
    if specs[0].shape.widths:
        sizes = [sum(s.shape.widths) * (s.shape.lines or len(s.rows)) for s in specs]
        places = np.maximum(sizes, real)
    elif collate.pads:
        widths = sum(np.maximum.reduceat(own, starts) for own in collate.widths(lengths))
        places = widths * (edges[1:] - starts)
    else:
        places = np.add.reduceat(filled, starts)
    return list(zip(places.tolist(), real.tolist(), strict=True))
