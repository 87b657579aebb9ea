"""A job's conditions as they apply to their fields' types: dates become counts of time."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from daskshard.core.batch import Array, Batch, values_of
from daskshard.core.dates import DATE, Period, holds_dates, period_of, seconds_in
from daskshard.core.meaning.meaning import UNKNOWN, Meanings
from daskshard.core.missing import complete_rows
from daskshard.core.schema import TEXT, Schema
from daskshard.core.units import value_text
from daskshard.errors import UsageError
from daskshard.filters import Where, tests_of
from daskshard.steps.pipeline import RowFilter

_DAY = 86_400
_YEARS = range(1000, 10_000)
_ROUNDED_UP = ("at_least", "below")  # for these, a date's first instant is the natural edge
_NO_COUNT = 2**70  # stands for an instant between two counts, which no row equals


@dataclass(frozen=True)
class OnDates:
    """A `Where` on a field of dates.

    Attributes
    ----------
    given, counted
        The condition as the job has it, and with counts of the field's unit for its dates.
    partial
        Each year, month or day of which a test takes only the first instant, by that test in words.
    """

    given: Where
    counted: Where
    partial: dict[str, Period]

    @property
    def reads(self) -> tuple[str, ...]:
        return self.given.reads

    @property
    def cause(self) -> str:
        return self.given.cause

    def keep(self, batch: Batch) -> Array:
        return self.counted.keep(batch)

    def doubts(self, batch: Batch) -> frozenset[str]:
        """Return a warning for each test that would take other rows if a date were its period."""
        column = batch[self.given.field]
        counts = values_of(column).reshape(-1)[complete_rows(column)]
        return frozenset(
            f"{self.given.field!r} has times later within {test}, which stands for its first "
            "instant only. For whole years, months or days, use at_least and below."
            for test, (start, end) in self.partial.items()
            if np.any((counts > float(start)) & (counts < float(end)))
        )


def for_fields(
    condition: RowFilter, fields: Schema, meanings: Meanings
) -> tuple[RowFilter, list[str]]:
    """Return a filter or a split's condition for rows of these fields, and any warnings."""
    if not isinstance(condition, Where) or condition.field not in fields:
        return condition, []
    field = fields[condition.field]
    if field.unit and holds_dates(field.unit):
        return _on_dates(condition, field.unit)
    if field.dtype != TEXT:
        _refuse_dates(condition, meanings.get(condition.field, UNKNOWN).unit)
    return condition, []


def _each_value(where: Where) -> list[tuple[str, Any]]:
    return [
        (test, value)
        for test, given in tests_of(where).items()
        for value in (given if isinstance(given, tuple) else (given,))
    ]


def _refuse_dates(where: Where, unit: str | None) -> None:
    """Refuse a date for plain numbers. Only where those count time is `2016` surely one."""
    counts_time = bool(unit and re.search(r"(?i)\ssince\s", unit))
    for _, value in _each_value(where):
        if isinstance(value, str) and DATE.fullmatch(value) and (counts_time or "-" in value):
            held = f"numbers of {unit}" if counts_time else "plain numbers"
            raise UsageError(
                f"{where.field!r} holds {held}, so it can't be compared with the date {value}. "
                "Give the number that it would hold."
            )


def _on_dates(where: Where, unit: str) -> tuple[OnDates, list[str]]:
    tests: dict[str, Any] = {}
    partial, warnings = {}, []
    for test, value in _each_value(where):
        if (text := _date_meant(value, unit)) is not None:
            period = period_of(text, unit)
            value = _count_for(test, period.start)
            if test not in _ROUNDED_UP and period.end > period.start:
                partial[f"the {text} of `{test}`"] = period
        elif _looks_like_a_date(value, unit):
            warnings.append(
                f"{where.field!r} holds dates, so the number {value} stands for "
                f'{value_text(int(value), unit)}. Give a date as text, like "2016-01-31".'
            )
        tests[test] = (*tests.get(test, ()), value) if test.endswith("_of") else value
    return OnDates(where, replace(where, **tests), partial), warnings


def _date_meant(value: Any, unit: str) -> str | None:
    """Return the date that a test's value spells, or None if it is a count of the unit."""
    if isinstance(value, str):
        return None if re.fullmatch(r"-?\d+", value) and not DATE.fullmatch(value) else value
    # So few seconds after 1970 are never meant, but so many days may be.
    is_year = type(value) is int and value in _YEARS and _is_finer_than_days(unit)
    return str(value) if is_year else None


def _is_finer_than_days(unit: str) -> bool:
    return not unit.endswith(("Y]", "M]")) and seconds_in(unit) < _DAY


def _looks_like_a_date(value: Any, unit: str) -> bool:
    """Tell whether a count may have been meant as one, as 2016 and 20160131 are."""
    if not isinstance(value, (int, float)):
        return False
    plausible_days = 10**4 <= value < 10**5 and not _is_finer_than_days(unit)
    return _YEARS.start <= value < 10**8 and not plausible_days


def _count_for(test: str, instant: Fraction) -> int:
    """Return the whole count with which a test passes the same rows as with the instant."""
    if test in _ROUNDED_UP:
        return math.ceil(instant)
    if test in ("above", "at_most"):
        return math.floor(instant)
    return int(instant) if instant.denominator == 1 else _NO_COUNT
