"""Which fields a user's step changed in some rows, as counts that a build adds up."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from daskshard.core.batch import Array, Batch, Column, Ragged, Sparse, values_of, with_zeros
from daskshard.core.missing import flatten_batch
from daskshard.core.schema import field_of

_MARK = "\t"  # no cause that is for people starts so


def touch_counts(number: int, before: Batch, after: Batch) -> dict[str, int]:
    """Return a count for each field that came out of step `number` with other bits."""
    old, new = flatten_batch(before), flatten_batch(after)
    return {
        f"{_MARK}{number} {name}": 1
        for name, column in new.items()
        if name in old and not _same(old[name], column)
    }


def touched(counts: Mapping[str, int], number: int) -> set[str]:
    """Return the fields that step `number` changed, by any sum of `touch_counts`."""
    start = f"{_MARK}{number} "
    return {key.removeprefix(start) for key in counts if key.startswith(start)}


def for_people(counts: Mapping[str, int]) -> dict[str, int]:
    """Return counts without the `touch_counts` among them."""
    return {cause: count for cause, count in counts.items() if not cause.startswith(_MARK)}


def _same(one: Column, other: Column) -> bool:
    if field_of(one) != field_of(other):
        return False
    if all(map(_same_bits, _arrays(one), _arrays(other))):
        return True
    # The same sparse rows may list their cells in another order, or list zeros.
    return isinstance(one, Sparse) and _same_bits(*(values_of(with_zeros(c)) for c in (one, other)))


def _arrays(column: Column) -> list[Array]:
    if isinstance(column, Sparse):
        return [column.offsets, column.cells, column.values]
    return [column.offsets, column.values] if isinstance(column, Ragged) else [values_of(column)]


def _same_bits(one: Array, other: Array) -> bool:
    """Compare arrays so that NaN equals itself, and -0.0 differs from 0.0."""
    if one.dtype.kind == "c":
        return _same_bits(one.real, other.real) and _same_bits(one.imag, other.imag)
    if one.dtype.kind == "f":
        one, other = (own.view(f"u{own.itemsize}") for own in (one, other))
    return np.array_equal(one, other)
