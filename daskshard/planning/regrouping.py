"""How rows get from many staged files into many buckets, with few reads.

Each file is staged with a section for each bucket, and a bucket is its section of every file. That
takes files times buckets reads, which grows with the square of the data. Where those are too many,
a section holds a range of buckets instead. A further pass reads one range from a few files, and
stages those rows by narrower ranges, until the ranges are buckets, as a radix sort does.

The files of the first pass are level 0, and each further pass makes the next level.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.permutation import permute
from daskshard.core.storage.numbering import numbered

MOST_READS = 2**18  # on a disk, without a further pass
_REMOTE_SHARE = 2**-7  # of those, at a URL
# A read costs about as much as taking so many bytes through a further pass.
_READ_BYTES, _REMOTE_READ_BYTES = 2**17, 2**20
_READS_A_FILE = 4  # that writing it and its checkpoint costs
_MOST_PASSES = 6


class Sources(NamedTuple):
    """Some staged files, and the section to read of each."""

    names: Sequence[str]
    section: int


def most_direct_reads(remote: bool) -> float:
    return MOST_READS * _REMOTE_SHARE if remote else MOST_READS


@dataclass(frozen=True)
class Regrouping:
    """The way from so many `files` to so many `buckets`.

    `fan_outs` has the number of sections in a file, for each level.
    """

    files: int
    buckets: int
    fan_outs: tuple[int, ...]

    @classmethod
    def of(cls, files: int, buckets: int, nbytes: float, remote: bool) -> Regrouping:
        """Return the cheapest way for rows of `nbytes` in all, on a disk or at a `remote` store."""
        if files * buckets <= most_direct_reads(remote) or 1 in (files, buckets):
            return cls(files, buckets, (buckets,))
        one_pass = nbytes / (_REMOTE_READ_BYTES if remote else _READ_BYTES)

        def cost(way: Regrouping) -> float:
            further = sum(map(way.file_count, range(1, way.passes + 1)))
            return way.reads + way.passes * one_pass + further * _READS_A_FILE

        ways = (cls._in_passes(files, buckets, count) for count in range(1, _MOST_PASSES + 1))
        return min(ways, key=cost)

    @classmethod
    def _in_passes(cls, files: int, buckets: int, passes: int) -> Regrouping:
        """Reads are fewest where each level takes as many."""
        later = min(max(2, round(files ** (1 / (passes + 1)))), buckets)
        return cls(files, buckets, (-(-buckets // later**passes), *[later] * passes))

    @property
    def passes(self) -> int:
        """The number of further passes, which is that of the last level."""
        return len(self.fan_outs) - 1

    @property
    def reads(self) -> int:
        return sum(map(self.section_count, range(self.passes + 1)))

    def file_count(self, level: int) -> int:
        return self._ranges(level - 1) * self._holders(level) if level else self.files

    def section_count(self, level: int) -> int:
        """Return the number of sections that are read of all files of a level."""
        return self._ranges(level) * self._holders(level)

    def prefix(self, level: int) -> str:
        return f"{level}-" if level else ""

    def name(self, level: int, number: int) -> str:
        return numbered(number, self.prefix(level))

    def sections_of(self, level: int, buckets: Array) -> Array:
        """Return the section that rows of these buckets have in a file of a level."""
        return buckets // self._width(level) % self.fan_outs[level] if self.passes else buckets

    def of_bucket(self, bucket: int) -> Sources:
        """Return where a bucket's rows are, once all passes are made."""
        return self._sources(self.passes, bucket, range(self._holders(self.passes)))

    def of_file(self, level: int, number: int) -> Sources:
        """Return what a file of a further pass is made from."""
        fan_out, holders = self.fan_outs[level - 1], self._holders(level)
        wider, place = divmod(number, fan_out * holders)
        holder, section = divmod(place, self._sections_in(level - 1, wider))
        start, stop = (self._holders(level - 1) * n // holders for n in (holder, holder + 1))
        return self._sources(level - 1, wider * fan_out + section, range(start, stop))

    def _sources(self, level: int, narrow: int, holders: range) -> Sources:
        """Return where the range number `narrow` of a level lies, in some of its holders."""
        wide, section = divmod(narrow, self.fan_outs[level])
        numbers: Sequence[int] = holders
        if level:
            # Files that are made from the same others follow one another, and so share a task.
            wider, first = divmod(wide, self.fan_outs[level - 1])
            start = wider * self.fan_outs[level - 1] * self._holders(level) + first
            numbers = [start + n * self._sections_in(level - 1, wider) for n in holders]
        elif self.passes:
            # Not neighbours, which may hold all rows of a split, or all the large pieces.
            numbers = permute(np.array(holders), self.files, "regrouping").tolist()
        return Sources([self.name(level, number) for number in numbers], section)

    def _width(self, level: int) -> int:
        """Return the number of buckets in a section of a level."""
        return math.prod(self.fan_outs[level + 1 :])

    def _ranges(self, level: int) -> int:
        return -(-self.buckets // self._width(level))

    def _sections_in(self, level: int, wide: int) -> int:
        """Return how many of a level's ranges lie in a wider one. The last may have fewer."""
        return min(self.fan_outs[level], self._ranges(level) - wide * self.fan_outs[level])

    def _holders(self, level: int) -> int:
        """Return how many files of a level share a range. Each holds about a bucket's bytes."""
        return min(self.files, self._width(level - 1)) if level else self.files
