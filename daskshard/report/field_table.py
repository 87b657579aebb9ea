"""Fields as a short table, in which a run of numbered ones takes one line."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from daskshard.core.schema import Schema
from daskshard.core.wording import one_line

T = TypeVar("T")
_SHORTEST_RUN = 10


@dataclass(frozen=True)
class Run:
    """Fields that are named `prefix` and a number, padded with zeros to `digits`."""

    prefix: str
    numbers: range
    digits: int

    def name(self, number: int) -> str:
        return f"{self.prefix}{number:0{self.digits}}"


def with_runs(fields: Mapping[str, T]) -> list[tuple[str | Run, T]]:
    """The fields in order, with each long run of numbered ones of one type as one entry."""
    entries: list[tuple[str | Run, T]] = []
    names, start = list(fields), 0
    while start < len(names):
        first, stop = names[start], start + 1
        entry: str | Run = first
        if digits := re.search(r"[0-9]{1,18}\Z", first):
            number = int(digits[0])
            run = Run(first[: digits.start()], range(0), len(digits[0]))
            while (
                stop < len(names)
                and names[stop] == run.name(number + stop - start)
                and fields[names[stop]] == fields[first]
            ):
                stop += 1
            if stop - start >= _SHORTEST_RUN:
                entry = Run(run.prefix, range(number, number + stop - start), run.digits)
        entries.append((entry, fields[first]))
        start = stop if isinstance(entry, Run) else start + 1
    return entries


def field_lines(schema: Schema, spell: Callable[[str], str] = one_line) -> list[str]:
    """A line for each field's name and type."""
    rows = []
    for entry, field in with_runs(schema):
        if isinstance(entry, str):
            rows.append((spell(entry), one_line(str(field))))
        else:
            first, last = (spell(entry.name(entry.numbers[end])) for end in (0, -1))
            rows.append(
                (f"{first} to {last}", f"{one_line(str(field))}, {len(entry.numbers):,} fields")
            )
    width = min(40, max((len(name) for name, _ in rows), default=0))
    return [f"{name:<{width}}  {text}" for name, text in rows]


@dataclass(frozen=True)
class Inspection:
    text: str
    data: dict[str, Any]


def fields_data(schema: Schema) -> dict[str, Any]:
    return {
        name: {"dtype": field.dtype, "shape": list(field.shape), "unit": field.unit}
        for name, field in schema.items()
    }


def indented(title: str, lines: list[str]) -> str:
    return "\n  ".join([title, *lines])
