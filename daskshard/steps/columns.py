"""Finding, adding and removing the columns of a batch, for steps and filters."""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np

from daskshard.core.batch import Array, Batch, Column, Ragged, Unmasked, null_rows_of, with_masks
from daskshard.core.missing import flatten_batch
from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError, UsageError


class NoSuchField(DaskshardError):
    """A step, a filter or a split names a field that the rows lack."""

    name: str

    @classmethod
    def among(cls, name: str, known: Collection[str]) -> NoSuchField:
        """Return the error, with the `known` name that may have been meant."""
        error = cls(f"There is no field {name!r}. {_hint(name, known)}")
        error.name = name
        return error


def column_named(batch: Batch, name: str) -> Column:
    """Return a column, or raise an error that suggests another name."""
    if name not in batch:
        raise NoSuchField.among(name, flatten_batch(batch))
    return batch[name]


def _hint(name: str, known: Collection[str]) -> str:
    if re.fullmatch(r"\w+\(.+\)", name) and any(own in name for own in known):
        return "For an expression, make a field of it with a Compute in `derive`."
    members = [own for own in known if own.endswith((f".{name}", f"/{name}"))]
    return f"Did you mean {members[0]!r}?" if len(members) == 1 else suggestion(name, known)


def without(batch: Batch, *names: str) -> Batch:
    """Return the batch without some fields, which it must have."""
    rest = dict(batch)
    for name in dict.fromkeys(names):
        column_named(batch, name)
        del rest[name]
    return rest


def with_field(batch: Batch, name: str, column: Column) -> Batch:
    """Return the batch with a new field. The names that it is written under must be free."""
    taken = flatten_batch({name: column}).keys() & flatten_batch(batch).keys()
    if taken:
        raise UsageError(
            f"There is a field {min(taken)!r} already. Drop it, or choose another name."
        )
    return {**batch, name: column}


def with_filled(batch: Batch, name: str, data: Unmasked) -> Batch:
    """Return the batch with a field whose values are all present now, so it needs no null mask.

    A ragged field's missing rows have no values to fill, and stay missing.
    """
    null_rows = null_rows_of(batch[name]) if isinstance(data, Ragged) else None
    return {**batch, name: with_masks(data, null_rows)}


def beyond_floats(values: Array) -> Array:
    """Return the integers that float64 can't hold."""
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return values[:0].reshape(-1)
    large = values[(values > 2**53) | (values < -(2**53))]
    floats = large.astype(np.float64)
    # The largest integers round up to a float that their dtype can't hold.
    overflows = floats >= float(np.iinfo(values.dtype).max)
    rounded = np.where(overflows, 0, floats).astype(values.dtype)
    return np.asarray(large[overflows | (rounded != large)])
