"""The numbers and dates that texts spell, such as those of `mass=2.5` folders."""

from __future__ import annotations

import re
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.dates import period_of
from daskshard.core.units import NANOSECONDS
from daskshard.errors import UsageError

_DIGITS = re.compile(rb"\s*[-+]?\d{1,300}\s*")
_DECIMAL = re.compile(rb"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,4})?\s*")
_NOT_FINITE = re.compile(rb"\s*[-+]?(nan|inf|infinity)\s*", re.IGNORECASE)


def spelled_numbers(texts: Array) -> tuple[Array, Array]:
    """Return the texts' numbers as Python's own, with NaN where there is none, and where that is.

    A whole number is an int, so that it stays exact.
    """
    spelled = {text: _number(text) for text in set(texts.flat)}
    numbers = np.fromiter(map(spelled.__getitem__, texts.flat), object, texts.size)
    wordy = np.array([number is None for number in numbers], bool)
    numbers[wordy] = np.nan
    return numbers.reshape(texts.shape), wordy.reshape(texts.shape)


def spellings_among(texts: Array, sought: Iterable[bytes]) -> dict[bytes, bytes]:
    """For each sought text that is a number or a date: itself if it is there, or else an equal."""
    numbers = {text: number for text in sought if (number := _meant(text)) is not None}
    present = set(texts.flat) if numbers else set()
    found = {text: text for text in numbers if text in present}
    if len(found) == len(numbers):
        return found
    least = {_meant(text): text for text in sorted(present, reverse=True)}
    return {text: least[number] for text, number in numbers.items() if number in least} | found


def instant_in(text: bytes) -> Fraction | None:
    """Return the nanoseconds since 1970 of the date that a text spells, if it does."""
    try:
        return period_of(text.decode(errors="replace").strip(), NANOSECONDS).start
    except UsageError:
        return None


def _meant(text: bytes) -> object:
    if (number := _number(text)) is not None or b"-" not in text:
        return number
    return None if (instant := instant_in(text)) is None else ("date", instant)


def _number(text: bytes) -> int | float | None:
    if _DIGITS.fullmatch(text):
        return int(text)
    if _NOT_FINITE.fullmatch(text):
        return float(text)
    if not _DECIMAL.fullmatch(text) or np.isinf(number := float(text)):
        return None
    exact = Decimal(text.decode())
    return int(exact) if abs(number) <= 2**64 and exact == int(exact) else number


def shown(text: bytes) -> str:
    """Return a text as a message quotes it."""
    return f"{text.decode(errors='replace')!r:.40}"
