"""A hash table from cell ids to numbers, as one array with a (key, value) in each row."""

import numpy as np

from trajfeed.shards.model.columns import Ints
from trajfeed.shards.model.kernel import kernel

_EMPTY = -1
_SPREAD, _SPREAD_AGAIN = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9
_ROOMY = 2**16


def hashed(keys: Ints, values: Ints) -> Ints:
    """A table of `keys`, which are 0 or more. A small one is roomier, as collisions cost time."""
    size = max(2 * len(keys), min(8 * len(keys), _ROOMY), 1)
    table = np.full((1 << size.bit_length(), 2), _EMPTY, np.int64)
    _insert(table, keys, values)
    return table


@kernel
def look_up(table: Ints, keys: Ints, missing: int) -> Ints:
    """The value of each key, or `missing`."""
    values = np.empty(len(keys), np.int64)
    for i in range(len(keys)):  # apart, so that several are worked out at once
        values[i] = _home(keys[i], len(table))
    last = np.uint64(len(table) - 1)
    for i in range(len(keys)):
        key, slot = keys[i], np.uint64(values[i])
        while table[slot, 0] != key and table[slot, 0] != _EMPTY:
            slot = (slot + np.uint64(1)) & last
        values[i] = missing if table[slot, 0] == _EMPTY else table[slot, 1]
    return values


@kernel
def _home(key: int, size: int) -> int:
    bits = np.uint64(key) * np.uint64(_SPREAD)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(_SPREAD_AGAIN)
    return int(np.int64(bits >> np.uint64(32))) & (size - 1)


@kernel
def _insert(table: Ints, keys: Ints, values: Ints) -> None:
    for i in range(len(keys)):
        slot = _home(keys[i], len(table))
        while table[slot, 0] != keys[i] and table[slot, 0] != _EMPTY:
            slot = (slot + 1) & (len(table) - 1)
        table[slot, 0], table[slot, 1] = keys[i], values[i]
