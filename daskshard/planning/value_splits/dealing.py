"""How many rows or groups of each class go to each split. It is arithmetic on counts alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.cuts import top_up
from daskshard.planning.value_splits.search import Choice, Line, nearest

_FEW_GROUPS = 20  # of a class, for each split. With more, rounding to a group hardly shows
_FURTHEST_MOVE = 4  # groups


class _Way(NamedTuple):
    """A line's first cuts: how many splits miss their quota by a group, and the squared debts."""

    strays: int
    error: float
    ends: list[int]


@dataclass(frozen=True)
class Dealer:
    """Shares lines among splits by `fractions`.

    A class too small for all splits goes to the `favoured` one first, if any is, so that a
    vocabulary or a weight knows every class.
    """

    fractions: Sequence[float]
    favoured: int | None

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

    def more_rows(self, lines: list[Line], earlier: Sequence[Sequence[int]]) -> list[Choice]:
        """Cut lines of single rows, so that with each one's `earlier` rows the quotas hold."""
        choices = []
        for line, before in zip(lines, earlier, strict=True):
            counts = top_up(before, line.total, self.fractions)
            choices.append(nearest(line, list(accumulate(counts))[:-1], self._shares))
        return choices

    def groups(self, lines: list[Line]) -> list[Choice]:
        """Cut lines of whole groups, with at least one in each split where there are enough.

        Classes of few groups come last, and make up for what the others' cuts left owing.
        """
        splits, fractions = len(self.fractions), np.array(self.fractions)
        few = _FEW_GROUPS * splits if len(lines) > 1 else splits - 1
        choices, given, wanted = {}, np.zeros(splits), np.zeros(splits)

        def turn(number: int) -> tuple[bool, bool]:
            return len(lines[number].rows) <= few, len(lines[number].rows) < splits

        for number in sorted(range(len(lines)), key=turn):
            line, (has_few, has_too_few) = lines[number], turn(number)
            wanted += fractions * line.total
            choice = self._spread(line, given, wanted) if has_too_few else self._cut(line)
            if has_few:
                ends = choice.ends if has_too_few else self._evened(line, choice, wanted - given)
                choice = Choice(ends, choice.shares, line.divisible(range(len(line.rows))))
            choices[number] = choice
            given += np.diff(offsets_of(line.rows)[[0, *choice.ends, -1]])
        return [choices[number] for number in range(len(lines))]

    def _spread(self, line: Line, given: Array, wanted: Array) -> Choice:
        """Give too few groups for all splits to those that are empty, or are owed the most."""
        counts, given = [0] * len(given), given.copy()
        for _ in line.rows:
            room = [n for n, own in enumerate(self.fractions) if counts[n] < own * len(line.rows)]
            due = self._due(room, counts)
            split = max(due, key=lambda own: (not given[own], wanted[own] - given[own]))
            counts[split] += 1
            given[split] += line.rows.mean()
        return Choice(list(accumulate(counts))[:-1], self._shares, [])

    def _evened(self, line: Line, choice: Choice, owed: Array) -> list[int]:
        """Move cuts so that splits get what they are `owed`, each within a group of its quota.

        The best way to each place of a cut extends the best to some place of the one before.
        """
        before, largest, count = offsets_of(line.rows).tolist(), line.rows.max(), len(line.rows)
        reach = min(len(owed) // 4 + 1, _FURTHEST_MOVE)  # that such roundings can add up to
        places = [range(max(end - reach, 1), min(end + reach + 1, count)) for end in choice.ends]
        ways = [_Way(0, 0, [0])]
        for own, fraction, due in zip(
            [*places, [count]], self.fractions, owed.tolist(), strict=True
        ):
            best: dict[int, _Way] = {}
            for way, place in product(ways, own):
                if (rows := before[place] - before[way.ends[-1]]) > 0:
                    strays = way.strays + int(abs(rows - fraction * before[-1]) >= largest - 1e-6)
                    longer = _Way(strays, way.error + (rows - due) ** 2, [*way.ends, place])
                    best[place] = min(longer, best.get(place, longer))
            ways = list(best.values())
        return ways[0].ends[1:-1]

    def _due(self, splits: Sequence[int], counts: list[int]) -> Sequence[int]:
        """Return those of some splits that may get the next of a class, which has these counts."""
        favoured = self.favoured
        if favoured is None or counts[favoured] or favoured not in splits:
            return splits
        return [favoured]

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
