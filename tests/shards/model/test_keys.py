import numpy as np
import pytest

from trajfeed.shards.model.keys import draw_each, key_of, order_of


@pytest.mark.parametrize("size", [0, 1, 2, 3, 1_023, 1_024, 50_000])
def test_draws_are_ordered_as_numpy_sorts_them(size):
    draws = draw_each(key_of(size), np.arange(size))
    draws = np.concatenate([draws, draws[:2], np.array([0, 2**64 - 1], np.uint64)[:size]])
    assert np.array_equal(order_of(draws), np.argsort(draws, kind="stable"))
