"""Filters choose rows, after `derive`. A dropped row is counted under the first that drops it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from daskshard.core.batch import Array, Batch, Column, row_count, sum_by_row, unmasked, values_of
from daskshard.core.causes import condition_in_words, filter_cause, given_tests
from daskshard.core.dates import DATE, date_as_text, period_of
from daskshard.core.declarations import Items, Names, OneOrMore, checker, declaration, tag
from daskshard.core.missing import complete_rows, expose_masks
from daskshard.core.schema import field_of
from daskshard.core.units import NANOSECONDS
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.columns import column_named
from daskshard.steps.spelling import instant_in, shown, spelled_numbers, spellings_among
from daskshard.steps.values import number_from

__all__ = ["Finite", "Where"]


def _as_bound(value: Any) -> Any:
    """Take a text for the number that it spells, unless it may be a date, as `2016` may."""
    value = date_as_text(value)
    if not isinstance(value, str) or DATE.fullmatch(value):
        return value
    try:
        return checker(int | float).validate_python(value)
    except ValueError:
        raise ValueError(
            f"expected a number, or a date like 2016-01-31, not {value!r:.80}."
        ) from None


_Value = Annotated[bool | int | float | str, pydantic.BeforeValidator(date_as_text)]
_Bound = Annotated[int | float | str, pydantic.BeforeValidator(_as_bound)]
_ORDERS: dict[str, Any] = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}


@declaration
class Finite:
    """Keep rows that have no NaN, infinite or missing value in these fields.

    Examples
    --------
    >>> Finite("a").keep({"a": np.array([1.0, np.nan])})
    array([ True, False])
    """

    fields: Annotated[Names, pydantic.Field(min_length=1)]
    type: Literal["finite"] = tag("finite")

    @property
    def reads(self) -> tuple[str, ...]:
        """The fields that it tests."""
        return tuple(self.fields)

    @property
    def cause(self) -> str:
        """The words under which the rows that fail are counted."""
        return filter_cause(vars(self))

    def keep(self, batch: Batch) -> Array:
        """Return whether each row passes."""
        batch, _ = expose_masks(batch, self.fields)
        keep = np.ones(row_count(batch), bool)
        for name in self.fields:
            column = column_named(batch, name)
            values = values_of(column)
            if values.dtype.kind in "fc" and not (finite := np.isfinite(values)).all():
                keep &= sum_by_row(column, ~finite) == 0
            keep &= complete_rows(column)
        return keep


@declaration
class Where:
    """Keep rows whose value in a field passes every given test. A missing value fails.

    Parameters
    ----------
    field
        A field with one number, boolean, text or date a row.
    above, at_least, below, at_most
        Numbers to compare with; a text in the field counts as the number that it spells. Dates
        are given like ``2016``, ``2016-01-31`` or ``2016-01-31T12:00``, in the field's own
        calendar, and stand for their first instant.
    equals, one_of, none_of
        The value that the field must have, or the values that it must or must not be among. Text
        must be spelt the same: ``3.10`` is not ``3.1``.

    Examples
    --------
    >>> Where("a", at_least=1, below=3).keep({"a": np.arange(4)})
    array([False,  True,  True, False])
    """

    field: str
    _: KW_ONLY
    above: _Bound | None = None
    at_least: _Bound | None = None
    below: _Bound | None = None
    at_most: _Bound | None = None
    equals: _Value | None = None
    one_of: Annotated[Items[_Value], OneOrMore] | None = None
    none_of: Annotated[Items[_Value], OneOrMore] | None = None
    type: Literal["where"] = tag("where")
    _takes_dates = True

    def __post_init__(self) -> None:
        if not tests_of(self):
            raise UsageError(f"Give a test for {self.field!r}, such as `below` or `equals`.")

    @property
    def reads(self) -> tuple[str, ...]:
        """The fields that it tests."""
        return (self.field,)

    @property
    def cause(self) -> str:
        """The words under which the rows that fail are counted."""
        return filter_cause(vars(self))

    def keep(self, batch: Batch) -> Array:
        """Return whether each row passes."""
        batch, _ = expose_masks(batch, [self.field])
        column = column_named(batch, self.field)
        values = self._single_values(column)
        keep = complete_rows(column) & (values == values)  # NaN fails
        for name, choices in self._choices().items():
            among = np.zeros(len(values), bool)
            for choice in choices:
                among |= self._equal(values, choice)
            keep &= ~among if name == "none_of" else among
        bounds = {name: value for name, value in tests_of(self).items() if name in _ORDERS}
        if values.dtype == object and bounds:
            values, as_number = self._numbers_in(values, keep, bounds)
            bounds = {name: as_number(value) for name, value in bounds.items()}
        for name, value in bounds.items():
            keep &= self._compare(_ORDERS[name], values, value)
        return np.asarray(keep)

    def spellings(self, batch: Batch) -> dict[bytes, bytes]:
        """Return how some rows of text spell each number that they are tested to equal."""
        batch, _ = expose_masks(batch, [self.field])
        values = self._single_values(column_named(batch, self.field))
        if values.dtype != object:
            return {}
        sought = [str(choice).encode() for own in self._choices().values() for choice in own]
        return spellings_among(values, sought)

    def _choices(self) -> dict[str, Any]:
        """Return the values of each test of equality."""
        tests = {name: value for name, value in tests_of(self).items() if name not in _ORDERS}
        return {name: (value,) if name == "equals" else value for name, value in tests.items()}

    def _single_values(self, column: Column) -> Array:
        """Return each row's only value, which must be of a type that the tests take."""
        data = unmasked(column)
        if not isinstance(data, np.ndarray) or math.prod(data.shape[1:]) != 1:
            raise DaskshardError(
                f"A filter needs one value a row, and {self.field!r} is {field_of(column)}. "
                "Filter on another field, or Select one of its values in `derive`."
            )
        if self._needs_order and data.dtype.kind == "c":
            raise UsageError(
                f"{self.field!r} is complex, which has no order. Use equals, one_of or none_of."
            )
        return data.reshape(len(data))

    @property
    def _needs_order(self) -> bool:
        return any(name in _ORDERS for name in tests_of(self))

    def _numbers_in(
        self, texts: Array, wanted: Array, bounds: dict[str, Any]
    ) -> tuple[Array, Callable[[Any], Any]]:
        """Return the numbers or dates that texts spell, and what brings a bound to those.

        The `wanted` texts must spell one; the rest may give NaN.
        """
        numbers, wordy = spelled_numbers(texts)
        given = [str(bound) for bound in bounds.values()]
        if all(map(DATE.fullmatch, given)) and (
            (wordy & wanted).any() or not all(map(str.isdigit, given))
        ):
            dates = {t: at for t in set(texts[wanted]) if (at := instant_in(t)) is not None}
            numbers = np.array([dates.get(text, np.nan) for text in texts], object)
            if not (wordy := wanted & (numbers != numbers)).any():
                return numbers, lambda bound: period_of(str(bound), NANOSECONDS).start
        if (wordy := wordy & wanted).any():
            raise UsageError(
                f"{self.field!r} is text such as {shown(texts[wordy][0])}, which has no order. "
                "Use equals, one_of or none_of, or leave that text out with this filter's none_of."
            )
        return numbers, lambda bound: bound

    def _equal(self, values: Array, value: Any) -> Any:
        """Text goes by its spelling, since codes such as `250` and `250.0` differ in no more."""
        if values.dtype != object:
            return self._compare(operator.eq, values, value)
        text = str(value).encode()
        # A job file's `true` may have been typed in any of these ways.
        spellings = (text, text.lower(), text.upper()) if isinstance(value, bool) else (text,)
        return np.any([values == np.array(one, object) for one in spellings], axis=0)

    def _compare(self, test: Any, values: Array, value: Any) -> Any:
        """Test numbers against a user's value, which a job file may give as text."""
        number = number_from(self.field, value)
        if values.dtype.kind in "iu" and abs(number) >= 2**53:
            limits = np.iinfo(values.dtype)  # NumPy might compare them as floats
            if isinstance(number, int) and limits.min <= number <= limits.max:
                return test(values, values.dtype.type(number))
            return test(values.astype(object), number)
        with np.errstate(over="ignore", invalid="ignore"):
            return test(values, number)


def tests_of(where: Where) -> dict[str, Any]:
    """Return the tests that are given, by their options' names."""
    return given_tests(vars(where))


def condition_text(where: Where) -> str:
    """Spell what a row must pass, as in `pt > 20 and pt <= 250`."""
    return condition_in_words(vars(where))


def filter_text(row_filter: Finite | Where, fields: Sequence[str]) -> str:
    """Spell what a filter asks of some of its fields."""
    if isinstance(row_filter, Where):
        return condition_text(row_filter)
    return f"finite {listing(fields)}"


def without_fields(row_filter: Finite | Where, fields: Sequence[str]) -> list[Finite | Where]:
    """Return what is left of a filter, if anything, when some of its fields can't be tested."""
    if not fields:
        return [row_filter]
    others = [name for name in row_filter.reads if name not in fields]
    return [Finite(others)] if others else []


AnyFilter = Annotated[Finite | Where, pydantic.Field(discriminator="type")]
