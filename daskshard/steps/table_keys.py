"""Finding the row of a table that has each key."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.meaning.meaning import Meaning
from daskshard.steps.cells import whole_number
from daskshard.steps.sheets import Sheet

_Key = TypeVar("_Key", bound=Hashable)
_OR_WHOLE_TAG = " If the field comes from paths, its `match` can take the whole name instead."


@dataclass(frozen=True, eq=False)
class TextKeys:
    """Keys that match as they are spelt, but for the spaces around them."""

    rows: dict[bytes, int]

    @classmethod
    def of(cls, sheet: Sheet, name: str) -> TextKeys:
        keys = [cell.encode(errors="surrogateescape").strip() for cell in _cells(sheet, name)]
        return cls(_numbered(keys, sheet, name))

    def find(self, keys: Array) -> Array:
        """Return each key's row, or -1."""
        found = map(self.rows.get, map(bytes.strip, keys), itertools.repeat(-1))
        return np.fromiter(found, np.int64, len(keys))

    def near(self, key: bytes) -> bytes | None:
        """Return a key that differs only in its case, its spaces or how it spells a number."""
        sought = _loosely(key)
        return next((known for known in self.rows if _loosely(known) == sought), None)


@dataclass(frozen=True, eq=False)
class IntegerKeys:
    """Keys that match by their value: sorted, and each with its row.

    Where the table has the names of a field's classes instead, `names` has those, for messages.
    """

    keys: Array
    rows: Array
    names: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, sheet: Sheet, name: str, dtype: str, meaning: Meaning) -> IntegerKeys:
        """Take the keys that a field of this integer type can hold. No other is ever sought."""
        if _lists_names(sheet.cells[name], meaning):
            return cls._of_names(sheet, name, dtype, meaning)
        _refuse_ranks(sheet, name, meaning)
        numbers = []
        for row, cell in enumerate(_cells(sheet, name)):
            if (number := whole_number(cell)) is None:
                or_whole_tag = _OR_WHOLE_TAG if meaning.classes else ""
                raise sheet.error(
                    row,
                    f"the key {cell!r:.40} isn't plainly a whole number, as the field {name!r} "
                    f"is. Write it in digits alone, or remove the row.{or_whole_tag}",
                )
            numbers.append(number)
        rows, limits = _numbered(numbers, sheet, name), np.iinfo(dtype)
        least, most = limits.min, limits.max
        keys = sorted(key for key in rows if least <= key <= most)
        return cls(np.array(keys, dtype), np.array([rows[key] for key in keys], np.int64))

    @classmethod
    def _of_names(cls, sheet: Sheet, name: str, dtype: str, meaning: Meaning) -> IntegerKeys:
        by_name = _numbered(list(map(_by_value, _cells(sheet, name))), sheet, name)
        rows: dict[int, int] = {}
        for label, number in meaning.classes:
            row = by_name.get(_by_value(label))
            if row is not None and rows.setdefault(number, row) != row:
                raise sheet.error(
                    row,
                    f"{name!r} has one number for {label!r:.40} and for the key in "
                    f"{sheet.place(rows[number])}. Keep one row for both.",
                )
        keys = sorted(rows)
        names = {number: f"{label!r:.40}" for label, number in meaning.classes}
        return cls(np.array(keys, dtype), np.array([rows[key] for key in keys], np.int64), names)

    def find(self, keys: Array) -> Array:
        """Return each key's row, or -1."""
        if not len(self.keys):
            return np.full(len(keys), -1)
        keys = keys.astype(self.keys.dtype, copy=False)
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.rows[places], -1)


def _lists_names(cells: list[str], meaning: Meaning) -> bool:
    """Tell whether a table's keys are the names of a field's classes, and not their numbers.

    Where the names are numbers themselves, as the tags of `sub-07` are, nobody means their ranks.
    """
    if not meaning.classes:
        return False
    names_are_numbers = all(whole_number(label) is not None for label, _ in meaning.classes)
    has_words = any(cell and whole_number(cell) is None for cell in cells)
    if names_are_numbers:
        return not (meaning.fixed_numbers or has_words)
    return has_words


def _refuse_ranks(sheet: Sheet, name: str, meaning: Meaning) -> None:
    """Refuse a table of numbers for names like `P07`, whose own numbers are likelier meant."""
    numbered = [(label, rank) for label, rank in meaning.classes if re.search(r"\d", label)]
    if meaning.fixed_numbers or 2 * len(numbered) <= len(meaning.classes):
        return
    if all(whole_number(cell) is not None for cell in sheet.cells[name]):
        label, rank = numbered[0]
        raise sheet.error(
            0,
            f"the keys are numbers, but {name!r} holds the ranks of names, such as {rank} for "
            f"{label!r:.40}. Put the names in the table, or let the field's `match` take only the "
            "digits, with `numbers` set.",
        )


def _by_value(text: str) -> int | str:
    number = whole_number(text)
    return text.strip() if number is None else number


def _cells(sheet: Sheet, name: str) -> list[str]:
    cells = sheet.cells[name]
    if "" in cells:
        raise sheet.error(cells.index(""), f"{name!r} is empty. Give it a key, or remove the row.")
    return cells


def _numbered(keys: Sequence[_Key], sheet: Sheet, name: str) -> dict[_Key, int]:
    rows: dict[_Key, int] = {}
    for row, key in enumerate(keys):
        if (first := rows.setdefault(key, row)) != row:
            raise sheet.error(
                row,
                f"the key {sheet.cells[name][row]!r:.40} of {name!r} is in {sheet.place(first)} "
                "too. Keep one row for each key.",
            )
    return rows


def _loosely(key: bytes) -> str | int:
    text = "".join(unicodedata.normalize("NFKC", key.decode(errors="replace")).casefold().split())
    number = whole_number(text)
    return text if number is None else number
