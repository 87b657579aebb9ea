"""What the commit needs to know of the written shards."""

from __future__ import annotations

from dataclasses import dataclass, field

from daskshard.core.statistics import Profile, Summary, merge
from daskshard.engine.output.checkpoints import FinishedShard
from daskshard.format.manifest import Shard
from daskshard.sources.bad_files import BadFiles


@dataclass(frozen=True)
class Receipts(Summary):
    """The receipts of consecutive shards.

    Attributes
    ----------
    changed
        The values that steps have changed, by cause.
    before, after
        The profile of each field before and after the steps, by the name of the split.
    bad
        For each shard that couldn't be written, by its number: the first bad file that it met.
    """

    shards: list[Shard] = field(default_factory=list)
    changed: dict[str, int] = field(default_factory=dict)
    before: dict[str, dict[str, Profile]] = field(default_factory=dict)
    after: dict[str, dict[str, Profile]] = field(default_factory=dict)
    bad: dict[int, BadFiles] = field(default_factory=dict)

    @classmethod
    def of(cls, split: str, finished: FinishedShard) -> Receipts:
        profiles = {split: finished.before}, {split: finished.after}
        return cls([finished.shard], finished.changed, *profiles)

    def merge(self, other: Receipts) -> Receipts:
        return Receipts(
            self.shards + other.shards,
            merge(self.changed, other.changed),
            merge(self.before, other.before),
            merge(self.after, other.after),
            self.bad | other.bad,
        )
