"""Conditions that probably don't take the rows that were meant, as only the rows can show."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import reduce

from daskshard.core.batch import Batch
from daskshard.core.statistics import Summary
from daskshard.core.wording import listing
from daskshard.filters import Where
from daskshard.planning.choosing import InASplit
from daskshard.planning.conditions import OnDates
from daskshard.steps.pipeline import RowFilter
from daskshard.steps.spelling import shown

_Sought = tuple[str, bytes]  # a field, and a text that a filter compares it with


@dataclass(frozen=True)
class Doubts(Summary):
    """What some pieces show of the numbers that conditions seek in text, and of their dates.

    Attributes
    ----------
    met
        The numbers that are spelled just as they were given.
    otherwise
        For some: a file, and the text of the same number in it.
    of_dates
        Whole warnings.
    """

    met: frozenset[_Sought] = frozenset()
    otherwise: dict[_Sought, tuple[str, bytes]] = field(default_factory=dict)
    of_dates: frozenset[str] = frozenset()

    @classmethod
    def of(cls, condition: RowFilter, batch: Batch, file: object) -> Doubts:
        if isinstance(condition, InASplit):
            return reduce(cls.merge, (cls.of(own, batch, file) for own in condition.conditions))
        if isinstance(condition, OnDates):
            return replace(cls.of(condition.counted, batch, file), of_dates=condition.doubts(batch))
        if not isinstance(condition, Where):
            return cls()
        found = {(condition.field, one): text for one, text in condition.spellings(batch).items()}
        met = frozenset(key for key, text in found.items() if text == key[1])
        return cls(met, {key: (str(file), text) for key, text in found.items() if key not in met})

    def merge(self, other: Doubts) -> Doubts:
        both = self.otherwise.keys() & other.otherwise.keys()
        first = {key: min(self.otherwise[key], other.otherwise[key]) for key in both}
        otherwise = self.otherwise | other.otherwise | first
        return Doubts(self.met | other.met, otherwise, self.of_dates | other.of_dates)

    def warnings(self) -> list[str]:
        """Warn of each field in which a number was never met as it was given, and of dates."""
        missed: dict[str, list[tuple[bytes, str, bytes]]] = {}
        for (name, sought), (file, text) in sorted(self.otherwise.items()):
            if (name, sought) not in self.met:
                missed.setdefault(name, []).append((sought, file, text))
        warnings = []
        for name, own in missed.items():
            sought_texts, files, texts = zip(*own, strict=True)
            warnings.append(
                f"{name!r} is text, so `Where` finds no {listing(map(shown, sought_texts), 3)} in "
                f"it, though there is {listing(map(shown, texts), 3)} in "
                f"{listing(dict.fromkeys(files), 3)}. Give the filter that spelling, in quotes."
            )
        return warnings + sorted(self.of_dates)


@dataclass
class Watcher:
    """Gathers the doubts of the conditions that one file's rows are tested by."""

    file: object
    doubts: Doubts = field(default_factory=Doubts)

    def __call__(self, condition: RowFilter, batch: Batch) -> None:
        self.doubts = self.doubts.merge(Doubts.of(condition, batch, self.file))
