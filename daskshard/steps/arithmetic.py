"""The operations of an expression: exact for integers, and missing where an operand is missing.

Every operand is cast explicitly, so no type depends on NumPy's version or on the rows' values.
Call these functions with NumPy's floating-point warnings off.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from daskshard.core.batch import Array
from daskshard.errors import UsageError
from daskshard.steps.columns import beyond_floats

_LEAST, _MOST = -(2**63), 2**63 - 1
_KINDS = {"b": "booleans", "f": "floats", "c": "complex numbers", "O": "text"}


class Hazard(Enum):
    """What can go wrong with one value. Rounding is counted, and the others are errors."""

    OVERFLOW = "an integer exceeds int64. If floats will do, use one, as in 1.0 * a * b."
    ZERO_DIVISOR = "an integer is divided by zero. Guard it, as in where(b != 0, a // b, 0)."
    NEGATIVE_POWER = "an integer has a negative power. Make the base a float, as in 2.0 ** n."
    ROUNDED = "an integer above 2^53 is rounded to a float."


class Operand(NamedTuple):
    """Values that broadcast against all others of their expression. A constant has no axes.

    Attributes
    ----------
    missing
        Where the values are fillers; None if their type rules that out. Floats hold NaN instead.
    hazards
        Where each thing went wrong. They wait until the end, since `where` may discard them.
    """

    values: Array
    missing: Array | None = None
    hazards: tuple[tuple[Hazard, Array], ...] = ()

    @property
    def kind(self) -> str:
        return self.values.dtype.kind

    @property
    def constant(self) -> bool:
        return not self.values.ndim


def _result(values: Any, *operands: Operand) -> Operand:
    """Return new values that are missing, or went wrong, wherever one of their operands did."""
    missing = None
    hazards: dict[Hazard, Array] = {}
    for operand in operands:
        if operand.missing is not None:
            missing = operand.missing if missing is None else missing | operand.missing
        for hazard, flags in operand.hazards:
            hazards[hazard] = hazards[hazard] | flags if hazard in hazards else flags
    return Operand(np.asarray(values), missing, tuple(hazards.items()))


def _flagged(operand: Operand, hazard: Hazard, flags: Any) -> Operand:
    """Add a hazard. What happens to a filler doesn't matter."""
    flags = np.asarray(flags if operand.missing is None else flags & ~operand.missing)
    if not flags.any():
        return operand
    return operand._replace(hazards=(*operand.hazards, (hazard, flags)))


def _only_where(used: Array, operand: Operand) -> Operand:
    """Forget the hazards of the values that aren't used."""
    return operand._replace(hazards=tuple((h, flags & used) for h, flags in operand.hazards))


def _require(kinds: str, need: str, fix: str, *operands: Operand) -> None:
    for operand in operands:
        if operand.kind not in kinds:
            raise UsageError(f"{need}, not {_KINDS.get(operand.kind, 'integers')}. {fix}")


def _require_booleans(*operands: Operand) -> None:
    _require("b", "a condition needs booleans", "Compare first, as in (flag != 0).", *operands)


def _are_whole(*operands: Operand) -> bool:
    return all(operand.kind in "biu" for operand in operands)


def _as_floats(operand: Operand) -> Operand:
    """Return real numbers as float64, with NaN where they are missing."""
    fix = "Test text with == or !=, and take abs, real, imag or angle of complex numbers."
    _require("biuf", "this needs real numbers", fix, operand)
    values = operand.values.astype(np.float64, copy=False)
    if operand.kind == "f":
        return Operand(values, None, operand.hazards)
    if _furthest(operand) > 2**53:
        rounded = beyond_floats(np.atleast_1d(operand.values))
        operand = _flagged(operand, Hazard.ROUNDED, np.isin(operand.values, rounded))
    if operand.missing is not None:
        values = np.where(operand.missing, np.nan, values)
    return Operand(values, None, operand.hazards)


def in_floats(function: Callable[..., Any], *operands: Operand) -> Operand:
    """Apply a NumPy function in float64."""
    floats = [_as_floats(operand) for operand in operands]
    values = function(*(operand.values for operand in floats))
    # To IEEE 754, NaN ** 0 and 1 ** NaN are 1, and hypot(NaN, inf) is inf.
    if function in (np.power, np.float_power, np.hypot):
        values = np.where(np.isnan(floats[0].values) | np.isnan(floats[1].values), np.nan, values)
    return _result(values, *floats)


def _furthest(operand: Operand) -> int:
    """Return the greatest distance of an integer from zero."""
    values = operand.values
    if values.size == 1:
        return abs(int(values.item()))
    return max(-int(values.min(initial=0)), int(values.max(initial=0)))


def _in_integers(function: Callable[..., Any], bound: float, *operands: Operand) -> Operand:
    """Apply a NumPy function exactly. No operand or result is further from zero than `bound`."""
    if bound <= _MOST:
        values = function(*(operand.values.astype(np.int64, copy=False) for operand in operands))
        return _result(values, *operands)
    # Python's own integers never wrap around. They are slow, but only huge numbers come here.
    shape = np.broadcast_shapes(*(operand.values.shape for operand in operands))
    exact = function(*(np.atleast_1d(operand.values).astype(object) for operand in operands))
    beyond = (exact < _LEAST) | (exact > _MOST)
    result = _result(np.where(beyond, 0, exact).astype(np.int64).reshape(shape), *operands)
    return _flagged(result, Hazard.OVERFLOW, beyond.reshape(shape))


def in_own_kind(function: Callable[..., Any], *operands: Operand) -> Operand:
    """Apply a function that gives integers for integers, of at most their sum or product."""
    if not _are_whole(*operands):
        return in_floats(function, *operands)
    sizes = [_furthest(operand) for operand in operands]
    bound = max(*sizes, sizes[0] * sizes[1]) if function is np.multiply else sum(sizes)
    return _in_integers(function, bound, *operands)


def with_sign(function: Callable[..., Any], operand: Operand) -> Operand:
    """Change signs. Floats keep their type, so that they `compare` as their field would."""
    if operand.kind == "f":
        return _result(function(operand.values), operand)
    return in_own_kind(function, operand)


def of_complex(function: Callable[..., Any], operand: Operand) -> Operand:
    """Take a real part of complex or real numbers."""
    if operand.kind == "c":
        return _result(function(operand.values.astype(np.complex128)), operand)
    return with_sign(function, operand) if function is np.abs else in_floats(function, operand)


def to_whole(function: Callable[..., Any], operand: Operand) -> Operand:
    """Round floats, which stay floats. Integers are whole already."""
    return (
        in_own_kind(np.positive, operand) if _are_whole(operand) else in_floats(function, operand)
    )


def divide_whole(function: Callable[..., Any], left: Operand, right: Operand) -> Operand:
    """Give a floored quotient or its remainder."""
    if not _are_whole(left, right):
        return in_floats(function, left, right)
    zero = right.values == 0
    divisor = right._replace(values=np.where(zero, np.ones((), right.values.dtype), right.values))
    result = _in_integers(function, max(_furthest(left), _furthest(right)), left, divisor)
    return _flagged(result, Hazard.ZERO_DIVISOR, zero)


def power(base: Operand, exponent: Operand) -> Operand:
    """Raise to a power. That gives floats if the exponent is a negative constant, as in 10**-3."""
    if not _are_whole(base, exponent) or (exponent.constant and exponent.values < 0):
        # np.power is faster, but with AVX-512 its 10**-5 isn't 1e-5, which would move a cut.
        return in_floats(np.float_power if base.constant else np.power, base, exponent)
    negative = exponent.values < 0
    sizes = np.abs(base.values.astype(np.float64)) ** exponent.values.astype(np.float64)
    huge = (sizes > 2.0**64) & ~negative  # never worked out: 9**9**9 would take hours
    skipped = negative | huge
    safe = np.where(skipped, np.zeros((), exponent.values.dtype), exponent.values)
    largest = 2 * np.where(skipped, 0, sizes).max(initial=0)  # twice, as floats are inexact
    bound = max(int(largest), _furthest(base), _furthest(exponent))
    result = _in_integers(np.power, bound, base, exponent._replace(values=safe))
    return _flagged(_flagged(result, Hazard.OVERFLOW, huge), Hazard.NEGATIVE_POWER, negative)


def compare(test: Callable[[Any, Any], Any], left: Operand, right: Operand) -> Operand:
    """Compare numbers or texts. The answer is missing where either is missing or NaN."""
    if "O" in (left.kind, right.kind):
        if left.kind != right.kind:
            raise UsageError(
                "text is compared with numbers. Quote a text, but no number; and test a date "
                "with a Where filter."
            )
        if test not in (operator.eq, operator.ne):
            raise UsageError("text has no order. Test it with == or !=.")
    elif not _are_whole(left, right):  # NumPy compares any two types of integers exactly
        left, right = _comparable(left, right), _comparable(right, left)
    return _result(test(left.values, right.values), left, right)


def _comparable(operand: Operand, other: Operand) -> Operand:
    """Return float64 with a mask. A constant is first rounded as the other's floats were."""
    floats = _as_floats(operand)
    if operand.kind != "f" and not operand.constant:
        return floats._replace(missing=operand.missing)
    if not operand.constant or np.isnan(floats.values):
        return floats._replace(missing=np.asarray(np.isnan(floats.values)))
    if operand.kind == other.kind == "f":
        rounded = floats.values.astype(other.values.dtype)  # so that a float32's 0.1 equals 0.1
        if np.isfinite(rounded) and rounded != 0:
            return floats._replace(values=rounded.astype(np.float64))
    return floats


def _known_as(truth: bool, operand: Operand) -> Array:
    flags = operand.values if truth else ~operand.values
    return np.asarray(flags if operand.missing is None else flags & ~operand.missing)


def connect(decisive: bool, left: Operand, right: Operand) -> Operand:
    """Give `or` if True is `decisive`, and else `and`. One decisive side is enough, as in SQL."""
    _require_booleans(left, right)
    by_left = _known_as(decisive, left)
    decided = by_left | _known_as(decisive, right)
    result = _result(decided if decisive else ~decided, left, _only_where(~by_left, right))
    return result if result.missing is None else result._replace(missing=result.missing & ~decided)


def connect_bits(decisive: bool, left: Operand, right: Operand) -> Operand:
    """Give | or &: bit by bit for two integers, and else as `connect` does."""
    if left.kind in "iu" and right.kind in "iu":
        return in_own_kind(np.bitwise_or if decisive else np.bitwise_and, left, right)
    return connect(decisive, left, right)


def negate(operand: Operand) -> Operand:
    """Give the opposite of booleans."""
    _require_booleans(operand)
    return _result(~operand.values, operand)


def is_nan(operand: Operand) -> Operand:
    """Tell where values of any type are missing or NaN."""
    if operand.kind in "fc":
        return Operand(np.asarray(np.isnan(operand.values)), None, operand.hazards)
    flags = np.zeros(operand.values.shape, bool)
    if operand.missing is not None:
        flags = flags | operand.missing
    return Operand(flags, None, operand.hazards)


def is_finite(operand: Operand) -> Operand:
    """Tell where values of any type are neither missing, NaN nor infinite."""
    if operand.kind in "fc":
        return Operand(np.asarray(np.isfinite(operand.values)), None, operand.hazards)
    return negate(is_nan(operand))


def where(condition: Operand, yes: Operand, no: Operand) -> Operand:
    """Choose between two operands. The choice is missing where the condition is."""
    _require_booleans(condition)
    if not (yes.kind == no.kind and yes.kind in "bO"):
        if "O" in (yes.kind, no.kind):
            raise UsageError("`where` chooses between text and numbers. Give two of one kind.")
        if _are_whole(yes, no):
            yes, no = in_own_kind(np.positive, yes), in_own_kind(np.positive, no)
        else:
            yes, no = _as_floats(yes), _as_floats(no)
    branches = []
    for truth, branch in ((True, yes), (False, no)):
        used = _known_as(truth, condition)
        missing = None if branch.missing is None else branch.missing & used
        branches.append(_only_where(used, branch)._replace(missing=missing))
    result = _result(np.where(condition.values, yes.values, no.values), condition, *branches)
    if result.kind == "f" and result.missing is not None:
        return Operand(np.where(result.missing, np.nan, result.values), None, result.hazards)
    return result
