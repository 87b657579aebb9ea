"""A column as a list of items in each row, and the items that several such columns keep."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from daskshard.core.batch import (
    Array,
    Column,
    Ragged,
    null_items_of,
    null_rows_of,
    offsets_of,
    with_zeros,
)


class Lists(NamedTuple):
    """The items along axis 1 of a dense, sparse or ragged column. A missing row has none.

    Attributes
    ----------
    items
        Row after row.
    missing
        The column's mask of missing values, laid out like `items`, if it has one.
    """

    items: Array
    missing: Array | None
    lengths: Array

    @classmethod
    def of(cls, column: Column) -> Lists:
        null_rows, null_items = null_rows_of(column), null_items_of(column)
        rows = _ragged(column, null_rows)
        missing = None if null_items is None else _ragged(null_items, null_rows).values
        return cls(rows.values, missing, rows.lengths)


def _ragged(column: Column, null_rows: Array | None) -> Ragged:
    data = with_zeros(column)
    rows = data if isinstance(data, Ragged) else Ragged.from_dense(data)
    if null_rows is None or not rows.lengths[null_rows].any():
        return rows
    present = np.repeat(~null_rows, rows.lengths)
    return Ragged(rows.values[present], offsets_of(np.where(null_rows, 0, rows.lengths)))


def descending(chosen: Ragged, key: Lists) -> Ragged:
    """Sort each row's numbers of items by their `key`: stably, and with missing keys last."""
    # An integer's complement turns the order round, and unlike its negative can't overflow.
    keys = [-key.items if key.items.dtype.kind == "f" else ~key.items]
    if key.missing is not None:
        keys.append(key.missing)
    numbers, lengths = chosen.values.copy(), chosen.lengths
    # Rows of one length are sorted as a matrix, which is quicker than one sort of all items.
    for length in np.unique(lengths[lengths > 1]):
        places = chosen.offsets[:-1][lengths == length, None] + np.arange(length)
        own = numbers[places]
        numbers[places] = np.take_along_axis(own, np.lexsort([k[own] for k in keys]), axis=1)
    return Ragged(numbers, chosen.offsets)


def padded(items: Array, filled: Array, filler: Array | bool) -> Array:
    """Return dense rows with the items in the places that are `filled`, and elsewhere `filler`."""
    rows = np.full((*filled.shape, *items.shape[1:]), filler, items.dtype)
    rows[filled] = items
    return rows
