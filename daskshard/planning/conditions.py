"""A job's conditions as they apply to their fields' types: dates become counts of time."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from daskshard.core.batch import Array, Batch, values_of
from daskshard.core.dates import (
    DATE,
    Period,
    holds_dates,
    is_finer_than_days,
    looks_like_a_date,
    period_of,
)
from daskshard.core.meaning.meaning import UNKNOWN, Meanings
from daskshard.core.missing import complete_rows
from daskshard.core.schema import TEXT, Schema
from daskshard.core.units import NANOSECONDS, value_text
from daskshard.errors import UsageError
from daskshard.filters import Where, tests_of
from daskshard.steps.base import Step
from daskshard.steps.chain import Lineage
from daskshard.steps.compute import Compute
from daskshard.steps.pipeline import RowFilter
from daskshard.steps.spelling import instant_in

_YEARS = range(1000, 10_000)
_NUMPY_NANOSECONDS = re.compile(r"[\d-]+T[\d:]+\.\d{9}")
_ROUNDED_UP = ("at_least", "below")  # for these, a date's first instant is the natural edge
_NO_COUNT = 2**70  # stands for an instant between two counts, which no row equals


@dataclass(frozen=True)
class OnDates:
    """A `Where` on a field of dates, or of text that may spell them.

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
        if counts.dtype == object:
            counts = np.array([instant_in(text) or np.nan for text in set(counts)], float)
        return frozenset(
            f"{self.given.field!r} has times later within {test}, but that date stands only for "
            "its first instant. To select whole years, months or days, use `at_least` and "
            "`below`."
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
    if field.dtype == TEXT:
        partial = _partial_in_text(condition)
        return OnDates(condition, condition, partial) if partial else condition, []
    if all(_NUMPY_NANOSECONDS.fullmatch(str(value)) for _, value in _each_value(condition)):
        return _on_dates(condition, NANOSECONDS)  # such a date has always stood for its count
    return condition, _check_plain_numbers(condition, meanings.get(condition.field, UNKNOWN).unit)


def warn_of_lost_dates(
    condition: RowFilter, derive: Sequence[Step], input_fields: Schema, fields: Schema
) -> list[str]:
    """Refuse or warn of a year for a field that steps made from dates, and that has no unit."""
    if not isinstance(condition, Where) or (name := condition.field) not in fields:
        return []
    years = [value for _, value in _each_value(condition) if re.fullmatch(r"\d{4}", str(value))]
    if not years or fields[name].unit or fields[name].numpy_dtype.kind not in "iuf":
        return []
    behind = Lineage.of(derive, {}).steps_behind(name, derive)
    sources = {source for step in behind for source in step.reads or ()} & input_fields.keys()
    if not (dated := sorted(own for own in sources if holds_dates(input_fields[own].unit))):
        return []
    text = (
        f"{name!r} comes from the dates in {dated[0]!r}, but holds plain numbers, so {years[0]} "
        "is not taken as a year. Copy and Select keep dates as they are."
    )
    if any(isinstance(year, str) for year in years):
        raise UsageError(f"{text} For the number, leave out the quotes.")
    divided = any(isinstance(step, Compute) and "/" in step.expression for step in behind)
    return [] if divided else [text]  # which may have made years of them


def _each_value(where: Where) -> list[tuple[str, Any]]:
    return [
        (test, value)
        for test, given in tests_of(where).items()
        for value in (given if isinstance(given, tuple) else (given,))
    ]


def _check_plain_numbers(where: Where, unit: str | None) -> list[str]:
    """Refuse a date for plain numbers. Warn of `"2016"` where those count time from an origin."""
    counts_time = bool(unit and re.search(r"(?i)\ssince\s", unit))
    held, warnings = f"numbers of {unit}" if counts_time else "plain numbers", []
    for _, value in _each_value(where):
        if isinstance(value, str) and DATE.fullmatch(value):
            if "-" in value:
                raise UsageError(
                    f"{where.field!r} holds {held}, so it can't be compared with the date {value}. "
                    "Give the number that it would hold."
                )
            if counts_time:
                warnings.append(
                    f"{where.field!r} holds {held}, so {value!r} is taken as such a number, and "
                    "not as a year. If that is meant, leave out the quotes."
                )
    return warnings


def _on_dates(where: Where, unit: str) -> tuple[OnDates, list[str]]:
    tests: dict[str, Any] = {}
    partial, warnings = dict[str, Period](), []
    for test, value in _each_value(where):
        if (text := _date_meant(value, unit)) is not None:
            period = period_of(text, unit)
            value = _count_for(test, period.start)
            partial |= _if_partial(test, text, period)
        elif looks_like_a_date(value, unit):
            warnings.append(
                f"{where.field!r} holds dates, so the number {value} stands for "
                f'{value_text(int(value), unit)}. Give a date as text, like "2016-01-31".'
            )
        tests[test] = (*tests.get(test, ()), value) if test.endswith("_of") else value
    return OnDates(where, replace(where, **tests), partial), warnings


def _if_partial(test: str, text: str, period: Period) -> dict[str, Period]:
    is_partial = test not in _ROUNDED_UP and period.end > period.start
    return {f"the {text} of `{test}`": period} if is_partial else {}


def _partial_in_text(where: Where) -> dict[str, Period]:
    """Return the `partial` periods for text, in which equality goes by spelling."""
    partial: dict[str, Period] = {}
    for test, value in _each_value(where):
        if test in ("above", "at_most") and DATE.fullmatch(text := str(value)):
            with contextlib.suppress(UsageError):  # four digits may be any number
                partial |= _if_partial(test, text, period_of(text, NANOSECONDS))
    return partial


def _date_meant(value: Any, unit: str) -> str | None:
    """Return the date that a test's value spells, or None if it is a count of the unit."""
    if isinstance(value, str):
        return None if re.fullmatch(r"-?\d+", value) and not DATE.fullmatch(value) else value
    # So few seconds after 1970 are never meant, but so many days may be.
    is_year = type(value) is int and value in _YEARS and is_finer_than_days(unit)
    return str(value) if is_year else None


def _count_for(test: str, instant: Fraction) -> int:
    """Return the whole count with which a test passes the same rows as with the instant."""
    if test in _ROUNDED_UP:
        return math.ceil(instant)
    if test in ("above", "at_most"):
        return math.floor(instant)
    return int(instant) if instant.denominator == 1 else _NO_COUNT
