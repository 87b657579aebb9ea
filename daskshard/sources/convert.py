"""Conversions that several formats need, from stored values to those of a field."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from daskshard.core.batch import Array, Masked
from daskshard.core.schema import Field, TypeConflict

NOT_A_TIME = -(2**63)  # NumPy's NaT, as int64


def filler_of(dtype: np.dtype[Any]) -> Array:
    """Return what stands in the place of a missing value: empty text, NaN or 0."""
    if dtype.kind == "O":
        return np.array(b"", dtype)
    return np.array(np.nan if dtype.kind == "f" else 0, dtype)


def nullable(field: Field) -> Field:
    """Return the field with the mask that `with_mask` gives its columns."""
    return replace(field, null_rows=not field.shape, null_items=bool(field.shape))


def with_mask(values: Array, missing: Array) -> Masked:
    """Return a column with a flag for each value. Where a row is one value, these flag rows."""
    if values.ndim == 1:
        return Masked(values, null_rows=missing)
    return Masked(values, null_items=missing)


def mask_of(column: Masked) -> Array:
    """Return the flags that `with_mask` was given."""
    return np.asarray(column.null_items if column.null_rows is None else column.null_rows)


def text_as_bytes(texts: Array) -> Array:
    """Return any array of text as an array of `bytes` objects. Unicode becomes UTF-8."""
    if texts.dtype.kind in "SV":
        return texts.astype(object)
    encoded = (
        text.encode(errors="surrogateescape") if isinstance(text, str) else text
        for text in texts.flat
    )
    return np.fromiter(encoded, object, texts.size).reshape(texts.shape)


def in_finer_unit(name: str, ticks: Array, own: str, unit: str) -> Array:
    """Return int64 times of the NumPy unit `own` in `unit`, and raise if one would overflow."""
    factor = int(np.ones((), np.int64).view(own).astype(unit).view(np.int64))
    furthest = max(-int(ticks.min(initial=0)), int(ticks.max(initial=0)))
    if furthest * factor >= 2**63:
        raise TypeConflict(
            f"{name!r} holds a time that {unit}, its finest unit, can't reach. "
            "Save it in one unit in all files."
        )
    return ticks.view(own).astype(unit).view(np.int64)
