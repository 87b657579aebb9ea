"""Merging the summaries of pieces in one tree, however tasks group the pieces.

The last bits of a float depend on the order of its sums. So that order is fixed: pieces merge from
left to right in eights, and so do the results, level by level.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from daskshard.core.statistics import Summary, merge

FAN_IN = 8


@dataclass(frozen=True)
class Branches(Summary):
    """The summaries of consecutive ones of `leaves` pieces, merged as far as the tree allows yet.

    Each of `parts` is its first piece, the piece after its last, and its summary.
    """

    leaves: int
    parts: tuple[tuple[int, int, Any], ...]

    @classmethod
    def of(cls, summaries: Iterable[Any], first: int, leaves: int) -> Branches:
        """Merge the summaries of the pieces from number `first` on, each as it comes."""
        parts = ((number, number + 1, one) for number, one in enumerate(summaries, first))
        return cls(leaves, ())._with(parts)

    def merge(self, other: Branches) -> Branches:
        return self._with(other.parts)

    @property
    def summaries(self) -> list[Any]:
        return [summary for _, _, summary in self.parts]

    @property
    def root(self) -> Any:
        """The summary of all pieces, once all are here."""
        ((start, stop, summary),) = self.parts
        assert (start, stop) == (0, self.leaves)
        return summary

    def _with(self, later: Iterable[tuple[int, int, Any]]) -> Branches:
        parts = list(self.parts)
        for start, stop, summary in later:
            while parts and self._are_due(parts[-1][0], start, stop):
                start, _, earlier = parts.pop()
                summary = merge(earlier, summary)
            parts.append((start, stop, summary))
        return Branches(self.leaves, tuple(parts))

    def _are_due(self, first: int, start: int, stop: int) -> bool:
        """Tell whether a part is a whole branch, and the one before has all its elder siblings."""
        width = 1
        while start % (width * FAN_IN) == 0:
            width *= FAN_IN
        return stop == min(start + width, self.leaves) and first == start - start % (width * FAN_IN)
