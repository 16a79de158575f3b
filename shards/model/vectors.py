"""Vector columns: the same number of numbers for each point, or for each trajectory."""

import numpy as np
import pyarrow as pa

from trajfeed.shards.errors import DataError
from trajfeed.shards.model.columns import Ints, plain, vector_type, view_numbers

MOST_WIDTH = 65_536
_STORED_AS = {pa.bool_(): pa.uint8(), pa.float16(): pa.float32(), pa.null(): pa.float32()}


def is_list(type: pa.DataType) -> bool:
    return isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def list_lengths(array: pa.Array) -> Ints:
    """The length of each list, -1 for a null one."""
    import pyarrow.compute as pc

    lengths = view_numbers(pc.list_value_length(array)).astype(np.int64)
    return np.where(view_numbers(array.is_null()), -1, lengths) if array.null_count else lengths


def as_vectors(name: str, lists: pa.Array, width: int = 0) -> pa.Array:
    """Lists of numbers as vectors, which hold no null: a missing float becomes NaN.

    `width` counts only if no list tells it.
    """
    sizes, numbers = list_lengths(lists), plain(lists.flatten())
    kind = pa.float64() if pa.types.is_decimal(numbers.type) else numbers.type
    kind = _STORED_AS.get(kind, kind)
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        raise DataError(
            f"Column {name!r} holds lists of {kind}, but a vector holds only numbers. Flatten, "
            "convert or drop it."
        )
    known = sizes[sizes >= 0]
    width = int(known[0]) if len(known) else getattr(lists.type, "list_size", width)
    if len(other := known[known != width]):
        raise unequal_vectors(name, width, other[0])
    if not 0 < width <= MOST_WIDTH:
        raise DataError(
            f"Column {name!r} holds vectors of {width:,} numbers, where 1 to {MOST_WIDTH:,} are "
            "possible. Drop it, or give it a fixed-size list type."
        )
    numbers = numbers.cast(kind)
    if lists.null_count:
        present = np.repeat(sizes >= 0, width)
        numbers = numbers.take(pa.array(np.cumsum(present) - 1, mask=~present))
    if numbers.null_count:
        if pa.types.is_integer(kind):
            raise DataError(
                f"Column {name!r} holds vectors of integers, and some are missing. Fill those in, "
                "or use floats, for which NaN stands in."
            )
        numbers = numbers.fill_null(np.nan)
    return pa.FixedSizeListArray.from_arrays(numbers, type=vector_type(kind, width))


def unequal_vectors(name: str, one: int, other: int) -> DataError:
    return DataError(
        f"Column {name!r} holds vectors of unequal size: {one} and {other} numbers. Pad or cut "
        "them to one size, or leave the column out."
    )
