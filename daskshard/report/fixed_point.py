"""The least `ap_fixed<W,I>` that holds a range of numbers, in exact arithmetic.

That type has W bits, of which I are before the point and count the sign. It runs from -2^(I-1) to
2^(I-1) - 2^(I-W), in steps of 2^(I-W). I may be zero, negative or greater than W.
"""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple


class Bits(NamedTuple):
    """What a range needs.

    Attributes
    ----------
    integer
        The least I. Where values are truncated, as they are by default, it holds for every W.
    width
        The least W whose largest number reaches the maximum, so that no rounding can pass it.
    """

    integer: int
    width: int


def least_bits(minimum: float, maximum: float) -> Bits | None:
    """Return the bits for finite extremes, or None if both are zero, which any type holds."""
    low, high = Fraction(minimum), Fraction(maximum)
    exponents = []  # of 2^(I-1), which the minimum may reach and the maximum may not
    if low < 0:
        exponents.append(-_floor_log2(1 / -low))
    if high > 0:
        exponents.append(_floor_log2(high) + 1)
    if not exponents:
        return None
    integer = max(exponents) + 1
    headroom = Fraction(2) ** (integer - 1) - max(high, Fraction(0))
    return Bits(integer, width=integer - _floor_log2(headroom))


def _floor_log2(value: Fraction) -> int:
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    return exponent if Fraction(2) ** exponent <= value else exponent - 1
