"""The error for a file whose arrays differ in length, with the choices that it leaves."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from daskshard.errors import DaskshardError

_MOST_SHOWN = 12
_MOST_CHARACTERS = 400  # of the names in one choice


class Choice(NamedTuple):
    """Datasets that have the same number of rows, named as `fields` takes them."""

    fields: tuple[str, ...]
    rows: int

    @property
    def option(self) -> str:
        """The option that makes this choice on a command line."""
        names = ",".join(name.replace(",", "\\,") for name in self.fields)
        return f"--fields {shlex.quote(names)}"

    @property
    def line(self) -> str:
        """The option and its rows for a message, with as many names as can be read there."""
        ends = accumulate(len(name) + 1 for name in self.fields)
        count = max(1, sum(end <= _MOST_CHARACTERS for end in ends))
        line = f"{self._replace(fields=self.fields[:count]).option}  # {self.rows:,} rows"
        if others := len(self.fields) - count:
            line += f"; `daskshard inspect` lists {others:,} more of this length"
        return line


class UnequalLengths(DaskshardError):
    """A file's datasets make no rows together. `choices` has the sets that do, longest first."""

    def __init__(
        self, choices: Sequence[Choice], file: object, advice: str = "", members: str = "datasets"
    ) -> None:
        self.choices, self.advice, self.members = tuple(choices), advice, members
        self.shown = self.choices[:_MOST_SHOWN]
        self.heading = f"{file}: its {members} differ in length. Choose those that belong together:"
        others = len(self.choices) - len(self.shown)
        self.footer = f"and {others:,} shorter ones." if others else None
        lines = [self.heading]
        lines += [f"  {choice.line}" for choice in self.shown]
        if self.footer:
            lines.append(f"  {self.footer}")
        if advice:
            lines.append(advice)
        super().__init__("\n".join(lines), file=file)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.choices, self.file, self.advice, self.members)
