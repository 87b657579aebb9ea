"""Reading a variable's integers ahead, where only they can tell which type the field needs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.schema import Field
from daskshard.errors import DaskshardError
from daskshard.sources.conventions.coding import Coding, numbers_in
from daskshard.sources.convert import nullable
from daskshard.sources.netcdf.file import Variable
from daskshard.sources.netcdf.stored import StoredArrays
from daskshard.sources.netcdf.values import DEFAULT_FILLS

_SCAN_BYTES = 16 * 2**20
_NEAR = 8  # a value this close to the default fill shows that the data itself reaches so far


class ValueType(NamedTuple):
    """The type of one value, the coding that the values bear out, and any warning for the file."""

    field: Field
    coding: Coding
    warning: str | None = None


def value_type(variable: Variable, arrays: StoredArrays, exact: bool) -> ValueType:
    """Return the type of one value, with `null_rows` set if missing ones need a mask.

    Only stored integers and times need their values for that. `exact` reads those to find out.
    """
    coding = variable.coding
    assert coding is not None
    _require_one_scale(variable, arrays)
    if not exact:
        return ValueType(coding.field, coding)
    if coding.wide:
        return ValueType(_wide_type(_blocks(variable, arrays, coding), coding), coding)
    warning, is_whole = None, coding.field.numpy_dtype.kind in "iu"
    if coding.stored.kind in "iu" and not coding.clock:
        fill = DEFAULT_FILLS[coding.stored.name]
        if fill in coding.implied_fills and fill not in coding.fills:
            coding, warning = _with_default_fill(variable, arrays, coding)
        elif is_whole and coding.stored.itemsize == 1:
            is_plain = not (variable.member or variable.ragged or variable.classes)
            is_plain &= arrays[variable.path].default_fills
            blocks = _blocks(variable, arrays, coding)
            warning = _byte_warning(variable.name, blocks, coding) if is_plain else None
    needs_mask = is_whole and (coding.clock or coding.implied_fills)
    if needs_mask and any(coding.missing(b).any() for b in _blocks(variable, arrays, coding)):
        return ValueType(nullable(coding.field), coding, warning)
    return ValueType(coding.field, coding, warning)


def _require_one_scale(variable: Variable, arrays: StoredArrays) -> None:
    """Refuse a list of scales or offsets, since nothing says along which axis it lies."""
    for key in ("scale_factor", "add_offset"):
        if len(set(numbers_in(arrays[variable.path].attributes, key))) > 1:
            raise DaskshardError(
                f"{variable.name!r} can't be decoded, because its {key} has several values. "
                "Save it unpacked, or leave it out of the fields."
            )


def _with_default_fill(
    variable: Variable, arrays: StoredArrays, coding: Coding
) -> tuple[Coding, str | None]:
    """Return the coding with the default fill only if that is there, and apart from the data."""
    fill = DEFAULT_FILLS[coding.stored.name]
    without = replace(coding, implied_fills=tuple(n for n in coding.implied_fills if n != fill))
    if not any((block == fill).any() for block in _blocks(variable, arrays, coding)):
        return without, None
    holds = f"{variable.name!r} holds {fill}, NetCDF's default fill,"
    if any(_reaches_an_end(block, coding) for block in _blocks(variable, arrays, coding)):
        return without, (
            f"{holds} which is kept as a number, since the other values use the whole range of "
            "their type. If it stands for missing values, declare it as the variable's _FillValue."
        )
    if coding.stored.kind == "i":
        return coding, None
    return coding, (  # the greatest of a type is also what a saturated sensor gives
        f"{holds} which is read as missing. If it is a real value, give the variable another "
        "_FillValue."
    )


def _reaches_an_end(block: Array, coding: Coding) -> bool:
    """Tell whether real values lie at an end of their type, as packed or clipped ones do."""
    present, limits = block[~coding.missing(block)], np.iinfo(coding.stored)
    at_the_top = (present >= limits.max - _NEAR).any()
    zero_is_no_end = coding.stored.kind == "u" and not coding.offset
    return bool(at_the_top or (not zero_is_no_end and (present <= limits.min + _NEAR).any()))


def _blocks(variable: Variable, arrays: StoredArrays, coding: Coding) -> Iterator[Array]:
    """Yield the stored values, some steps of the first axis at a time, in whole chunks."""
    count = max(1, _SCAN_BYTES // (8 * math.prod(variable.shape[1:]) or 1))
    if variable.chunks and variable.chunks[0] <= 16 * count:
        count = max(count // variable.chunks[0], 1) * variable.chunks[0]
    for start in range(0, variable.shape[0], count):
        raw = variable.raw(arrays, 0, slice(start, start + count))
        yield (np.concatenate(list(raw)) if variable.ragged else raw).astype(
            coding.stored, copy=False
        )


def _wide_type(blocks: Iterator[Array], coding: Coding) -> Field:
    """Return floats for 64-bit integers with a fill value, unless some are too large for those."""
    any_missing = too_large = False
    for block in blocks:
        missing = coding.missing(block)
        present = block[~missing]
        any_missing |= bool(missing.any())
        too_large |= max(int(present.max(initial=0)), -int(present.min(initial=0))) > 2**53
    if not too_large:
        return coding.field
    integers = Field(coding.stored.name)
    return nullable(integers) if any_missing else integers


def _byte_warning(name: str, blocks: Iterator[Array], coding: Coding) -> str | None:
    """Warn of bytes that hold the default fill, far from all their other values."""
    fill, found, others = DEFAULT_FILLS[coding.stored.name], False, False
    for block in blocks:
        values = np.flatnonzero(np.bincount(block.view(np.uint8).ravel()))
        values = values.astype(np.uint8).view(coding.stored).astype(int)
        if (np.abs(values[values != fill] - fill) <= _NEAR).any():
            return None
        found |= fill in values
        others |= bool(np.setdiff1d(values, [0, fill]).size)  # 0 and 255 alone are a picture's mask
    if not (found and others):
        return None
    return (
        f"{name!r} holds {fill}, NetCDF's default fill, which among bytes is kept as a number. "
        "If it stands for missing values, declare it as the variable's _FillValue."
    )
