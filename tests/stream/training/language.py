"""Streams of tokens, for language models."""

from functools import cache

from trajfeed.shards import open_dataset
from trajfeed.stream import (
    CausalLMCollate,
    Crop,
    Downsample,
    GridTokenizer,
    Mix,
    Tokenize,
    TrajectoryStream,
)


@cache
def grid_of(trips):
    return GridTokenizer.build(open_dataset(trips), cell_size=1_000)


def token_stream(trips, data=None, collate=None, **settings):
    """Rows of at most 32 places, `bos` and `eos` included. `data` is a view or mixture of them."""
    grid = grid_of(trips)
    return TrajectoryStream(
        trips if data is None else data,
        transform=[Downsample(0.3), Tokenize(grid), Crop(max_length=30)],
        collate=collate or CausalLMCollate(grid, add_bos=True, add_eos=True),
        **settings,
    )


def trajectories_in(packed):
    """Each one's line, and a mask of its places."""
    for line, segments in enumerate(packed.segment_ids):
        for segment in range(1, segments.max() + 1):
            yield line, segments == segment


def packed_mixture(trips, **settings):
    """Views, a mixture and fitted batches at once. With no weights, each trip comes once."""
    dataset = open_dataset(trips)
    mix = Mix({"short": dataset.filter(length=(1, 39)), "long": dataset.filter(length=(40, 10**6))})
    return token_stream(trips, mix, max_points=384, pack=64, window_points=6_000, **settings)
