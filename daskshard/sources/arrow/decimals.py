"""Decimals as float64, or as 64-bit integers where float64 would round whole numbers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskshard.core.schema import Field
from daskshard.errors import DaskshardError

_FLOAT_DIGITS = 15  # any decimal of so many digits comes back from its float64
_FLOAT_INTEGERS = 2**53


@dataclass(frozen=True)
class Digits:
    """What some decimals ask of a dtype.

    Attributes
    ----------
    whole
        Whether none has a fraction.
    rounded
        Whether float64 loses a digit of any.
    needs_integers
        Whether any is a whole number of 64 bits that no float64 equals.
    """

    least: Decimal = Decimal(0)
    greatest: Decimal = Decimal(0)
    whole: bool = True
    rounded: bool = False
    needs_integers: bool = False

    @classmethod
    def of(cls, values: Any) -> Digits:
        """Return what an Arrow array of decimals asks."""
        values = values.drop_null().cast(pa.decimal256(76, values.type.scale))
        if not len(values):
            return cls()
        least, greatest = (end.as_py() for end in pc.min_max(values).values())
        units = values.cast(pa.decimal256(76, 0), safe=False)
        whole = units.cast(values.type).equals(values)
        needs_integers = whole and max(-least, greatest) < 2**64 and _needs_integers(units)
        return cls(least, greatest, whole, _is_rounded(values), needs_integers)

    def __or__(self, other: Digits) -> Digits:
        least, greatest = min(self.least, other.least), max(self.greatest, other.greatest)
        whole, rounded = self.whole and other.whole, self.rounded or other.rounded
        return Digits(least, greatest, whole, rounded, self.needs_integers or other.needs_integers)

    @property
    def dtype(self) -> str:
        if not (self.whole and self.needs_integers):
            return "float64"
        if -(2**63) <= self.least <= self.greatest < 2**63:
            return "int64"
        return "uint64" if 0 <= self.least <= self.greatest < 2**64 else "float64"


def fit_floats(type: Any, statistics: Iterable[Any] = (None,)) -> bool:
    """Tell whether a type, or the statistics of its column's chunks, show that no digit is lost."""
    if type.precision <= _FLOAT_DIGITS:
        return True
    most = _FLOAT_INTEGERS if type.scale == 0 else 10**_FLOAT_DIGITS
    return all(
        found is not None
        and found.has_min_max
        and max(abs(_unscaled(found.min_raw)), abs(_unscaled(found.max_raw))) <= most
        for found in statistics
    )


def _unscaled(raw: int | bytes) -> int:
    return int.from_bytes(raw, "big", signed=True) if isinstance(raw, bytes) else raw


def _needs_integers(units: Any) -> bool:
    """Tell whether any has more bits, without its trailing zeros, than a float64 keeps."""
    sizes = pc.abs(units).cast(pa.uint64()).to_numpy()
    sizes = sizes[sizes > _FLOAT_INTEGERS]
    lowest_bits = sizes & (~sizes + np.uint64(1))
    return bool((sizes // lowest_bits > _FLOAT_INTEGERS).any())


def _is_rounded(values: Any) -> bool:
    """Tell whether any is neither its float's shortest digits, nor that float written in full."""
    floats = _floats(values)
    shortest = floats.cast(pa.string()).cast(values.type, safe=False)
    in_full = floats.cast(values.type, safe=False)
    return bool(
        pc.any(pc.and_(pc.not_equal(shortest, values), pc.not_equal(in_full, values))).as_py()
    )


def _floats(values: Any) -> Any:
    # Through text, since Arrow's own cast doesn't give the nearest float.
    return values.cast(pa.string()).cast(pa.float64())


def as_numbers(name: str, values: Any, field: Field) -> Any:
    """Return an Arrow array of decimals as the nearest floats, or as exactly a field's integers."""
    if field.numpy_dtype.kind not in "iu":
        return _floats(values)
    try:
        return values.cast(pa.from_numpy_dtype(field.numpy_dtype))
    except pa.ArrowInvalid:
        raise DaskshardError(
            f"{name!r} holds decimals that {field.dtype} can't, while another file's whole "
            "numbers need that type to stay exact. Leave out the field, or save it as text."
        ) from None
