"""Fields as a short table, in which a run of numbered ones takes one line."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from daskshard.core.meaning.meaning import UNKNOWN, Meanings
from daskshard.core.schema import Schema
from daskshard.core.wording import listing, one_line
from daskshard.report.meanings import field_text, meaning_data

T = TypeVar("T")
_SHORTEST_RUN = 10
_MOST_CHANNELS = 24


@dataclass(frozen=True)
class Run:
    """Fields that are named `prefix` and a number, padded with zeros to `digits`."""

    prefix: str
    numbers: range
    digits: int

    def name(self, number: int) -> str:
        return f"{self.prefix}{number:0{self.digits}}"


def with_runs(fields: Mapping[str, T]) -> list[tuple[str | Run, T]]:
    """Return the fields in order, with each long run of numbered ones of one type as one entry."""
    entries: list[tuple[str | Run, T]] = []
    items, start = list(fields.items()), 0
    while start < len(items):
        name, value = items[start]
        run = _run_from(items, start)
        if run is not None and len(run.numbers) >= _SHORTEST_RUN:
            entries.append((run, value))
            start += len(run.numbers)
        else:
            entries.append((name, value))
            start += 1
    return entries


def _run_from(items: list[tuple[str, T]], start: int) -> Run | None:
    """Return the longest run that begins with one item; None if its name ends in no number."""
    name, value = items[start]
    if (digits := re.search(r"[0-9]{1,18}\Z", name)) is None:
        return None
    run = Run(name[: digits.start()], range(0), len(digits[0]))
    first, count = int(digits[0]), 1
    while start + count < len(items) and items[start + count] == (run.name(first + count), value):
        count += 1
    return replace(run, numbers=range(first, first + count))


def channels_text(names: Sequence[str]) -> str:
    """Return the first names of a field's channels, and a count of the rest."""
    return f"channels {listing(names, _MOST_CHANNELS)}"


def field_lines(
    schema: Schema,
    spell: Callable[[str], str] = one_line,
    meanings: Meanings | None = None,
    channels: Mapping[str, Sequence[str]] | None = None,
) -> list[str]:
    """Return a line for each field's name, type, meaning and channels. `spell` spells a name."""
    meanings, channels = meanings or {}, channels or {}
    described = {
        name: (field, meanings.get(name, UNKNOWN), channels.get(name))
        for name, field in schema.items()
    }
    rows = []
    for entry, (field, meaning, names) in with_runs(described):
        text = one_line(field_text(field, meaning) + (f"; {channels_text(names)}" if names else ""))
        if isinstance(entry, Run):
            first, last = spell(entry.name(entry.numbers[0])), spell(entry.name(entry.numbers[-1]))
            rows.append((f"{first} to {last}", f"{text}, {len(entry.numbers):,} fields"))
        else:
            rows.append((spell(entry), text))
    width = min(40, max((len(name) for name, _ in rows), default=0))
    return [f"{name:<{width}}  {text}" for name, text in rows]


@dataclass(frozen=True)
class Inspection:
    """What `daskshard inspect` prints, without and with `--json`."""

    text: str
    data: dict[str, Any]


def fields_data(
    schema: Schema, meanings: Meanings, channels: Mapping[str, Sequence[str]] | None = None
) -> dict[str, Any]:
    """Return the fields' types, meanings and channels as JSON data."""
    return {
        name: {"dtype": field.dtype, "shape": list(field.shape), "unit": field.unit}
        | (meaning_data(field, meanings[name]) if name in meanings else {})
        | ({"channels": list(channels[name])} if channels and name in channels else {})
        for name, field in schema.items()
    }


def indented(title: str, lines: list[str]) -> str:
    """Return a title with indented lines below it."""
    return "\n  ".join([title, *lines])
