"""How many rows or groups of each class go to each split. It is arithmetic on counts alone."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np

from daskshard.core.batch import offsets_of
from daskshard.planning.value_splits.search import Choice, Line, nearest


@dataclass(frozen=True)
class Dealer:
    """Shares lines among splits by `fractions`.

    A class too small for all splits goes to one of the `favoured` first, so that a vocabulary or a
    weight knows every class.
    """

    fractions: Sequence[float]
    favoured: Collection[int]

    @property
    def _shares(self) -> list[float]:
        return list(accumulate(self.fractions))[:-1]

    def rows(self, lines: list[Line]) -> list[Choice]:
        """Cut lines of single rows. Each split gets its quota of each, rounded down or up.

        What rounding denies a split in one class it gets in the next, so the totals keep step too.
        """
        exact = [Fraction(fraction).limit_denominator(10**12) for fraction in self.fractions]
        exact = [fraction / sum(exact) for fraction in exact]
        owed, choices = [0.0] * len(exact), []
        for line in lines:
            quotas = [divmod(line.total * own.numerator, own.denominator) for own in exact]
            counts = [whole for whole, _ in quotas]
            uneven = [number for number, (_, rest) in enumerate(quotas) if rest]
            for number in uneven:
                owed[number] += quotas[number][1] / exact[number].denominator
            for _ in range(line.total - sum(counts)):
                number = max(self._due(uneven, counts), key=owed.__getitem__)
                uneven.remove(number)
                counts[number] += 1
                owed[number] -= 1
            choices.append(nearest(line, list(accumulate(counts))[:-1], self._shares))
        return choices

    def groups(self, lines: list[Line]) -> list[Choice]:
        """Cut lines of whole groups, with at least one in each split where there are enough."""
        splits = len(self.fractions)
        choices = {n: self._cut(line) for n, line in enumerate(lines) if len(line.rows) >= splits}
        given = np.zeros(splits)
        for number, choice in choices.items():
            given += np.diff(offsets_of(lines[number].rows)[[0, *choice.ends, -1]])
        wanted = np.array(self.fractions) * sum(line.total for line in lines)
        for number, line in enumerate(lines):
            if number in choices:
                continue
            counts = [0] * splits
            for _ in line.rows:
                due = self._due(range(splits), counts)
                split = max(due, key=lambda own: (not given[own], wanted[own] - given[own]))
                counts[split] += 1
                given[split] += line.rows.mean()
            unsure = line.divisible(range(len(line.rows)))
            choices[number] = Choice(list(accumulate(counts))[:-1], self._shares, unsure)
        return [choices[number] for number in range(len(lines))]

    def _due(self, splits: Sequence[int], counts: list[int]) -> Sequence[int]:
        """Return those of some splits that may get the next of a class, which has these counts."""
        if any(counts[number] for number in self.favoured):
            return splits
        return [number for number in splits if number in self.favoured] or splits

    def _cut(self, line: Line) -> Choice:
        ends, shares, unsure = nearest(line, [line.total * s for s in self._shares], self._shares)
        edges = [0, *ends, len(line.rows)]
        for place in range(1, len(edges) - 1):
            edges[place] = max(edges[place], edges[place - 1] + 1)
        for place in reversed(range(1, len(edges) - 1)):
            edges[place] = min(edges[place], edges[place + 1] - 1)
        if edges[1:-1] != ends:  # a split that was given one cell is to get one group
            unsure += line.divisible(
                [start for start, stop in pairwise(edges) if stop == start + 1]
            )
        return Choice(edges[1:-1], shares, unsure)


def cut_to_smallest(lines: list[Line], classes: int) -> list[Choice]:
    """Cut each run of so many lines of single rows to the shortest that has any."""
    choices = []
    for start in range(0, len(lines), classes):
        totals = [line.total for line in lines[start : start + classes]]
        smallest = min(filter(None, totals), default=0)
        for line, total in zip(lines[start : start + classes], totals, strict=True):
            choices.append(nearest(line, [smallest], [smallest / total if total else 1.0]))
    return choices
