"""How often each label comes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from daskshard.core.statistics.summary import Summary
from daskshard.errors import DaskshardError

MOST_CLASSES = 65_536
MOST_TEXT_BYTES = 2**22


@dataclass(frozen=True)
class LabelCounts(Summary):
    """How often each label of a field comes. It refuses to grow past the limits."""

    field: str
    counts: dict[Any, int]
    missing: int

    def __post_init__(self) -> None:
        text_bytes = sum(len(label) for label in self.counts if isinstance(label, bytes))
        if len(self.counts) > MOST_CLASSES or text_bytes > MOST_TEXT_BYTES:
            raise DaskshardError(
                f"{self.field!r} has more than {MOST_CLASSES:,} different labels, or over 4 MiB of "
                "them, which is too much for a vocabulary. List the `classes` that you need."
            )

    def merge(self, other: LabelCounts) -> LabelCounts:
        counts = Counter(self.counts) + Counter(other.counts)
        return LabelCounts(self.field, dict(counts), self.missing + other.missing)
