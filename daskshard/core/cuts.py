"""Ways to cut a number of rows into consecutive parts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from daskshard.core.batch import Array, offsets_of


@dataclass(frozen=True)
class Cuts:
    """Consecutive parts, held as `runs` of (how many parts, rows in each)."""

    runs: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, runs: Iterable[tuple[int, int]]) -> Cuts:
        """Make cuts from runs, dropping empty ones and joining neighbours of one size."""
        joined: list[tuple[int, int]] = []
        for count, size in runs:
            if count <= 0 or size <= 0:
                continue
            if joined and joined[-1][1] == size:
                count += joined.pop()[0]
            joined.append((int(count), int(size)))
        return cls(tuple(joined))

    def __len__(self) -> int:
        return sum(count for count, _ in self.runs)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """Yield each part's first row, and the row after its last."""
        start = 0
        for count, size in self.runs:
            for _ in range(count):
                yield start, start + size
                start += size

    @property
    def rows(self) -> int:
        return sum(count * size for count, size in self.runs)

    @property
    def largest(self) -> int:
        return max(size for _, size in self.runs)

    def start(self, part: int) -> int:
        """Return the first row of a part; of the part after the last, the number of rows."""
        row = 0
        for count, size in self.runs:
            if part <= count:
                return row + max(part, 0) * size
            part, row = part - count, row + count * size
        return row

    def edges(self) -> Array:
        """Return where each part starts, and where the last one ends."""
        counts, sizes = zip(*self.runs, strict=True)
        return offsets_of(np.repeat(sizes, counts))

    def part_at(self, row: int) -> int:
        """Return the part that holds a row; for the row after the last, the number of parts."""
        part = 0
        for count, size in self.runs:
            if row < count * size:
                return part + row // size
            part, row = part + count, row - count * size
        return part

    def between(self, first: int, stop: int) -> Cuts:
        """Return the parts from `first` up to `stop`."""
        runs, seen = [], 0
        for count, size in self.runs:
            runs.append((min(stop, seen + count) - max(first, seen), size))
            seen += count
        return Cuts.of(runs)

    def divided(self, ranges: Iterable[tuple[int, int]]) -> list[Cuts]:
        """Return `between` of each range. Most are equal, and those are one object."""
        known: dict[object, Cuts] = {}
        parts = (self.between(first, stop) for first, stop in ranges)
        return [known.setdefault(part.runs, part) for part in parts]


def fill(rows: int, size: int, tail_tol: float = 0.0) -> Cuts:
    """Cut full parts, then the rest. A rest under `tail_tol` of a part evens out with the last."""
    full, rest = divmod(rows, size)
    last = rest or size
    before = full if rest else full - 1  # the parts before the last
    if before > 0 and last < tail_tol * size:
        both = size + last
        return Cuts.of([(before - 1, size), (1, both - both // 2), (1, both // 2)])
    return Cuts.of([(full, size), (1, rest)])


def even(rows: int, parts: int) -> Cuts:
    """Cut parts as `numpy.array_split` does."""
    size, longer = divmod(rows, parts)
    return Cuts.of([(longer, size + 1), (parts - longer, size)])


def balanced(rows: Array, nbytes: Array, parts: int) -> Array:
    """Return the inner boundaries that share bytes best, given small runs' rows and bytes."""
    edges, weights = offsets_of(rows), offsets_of(nbytes + rows)
    targets = np.arange(1, parts) * (weights[-1] / parts)
    return np.rint(np.interp(targets, weights, edges)).astype(np.int64)


def best_batch_size(rows: int, target: int) -> tuple[int, int]:
    """Return the size within half of `target` that leaves the fewest rows over, and their number.

    Among equals, take the nearest to `target`, and then the smaller.
    """
    sizes = np.arange(target - target // 2, min(target + target // 2, rows) + 1)
    if not sizes.size:
        return target, rows
    rests = rows % sizes
    best = sizes[rests == rests.min()]
    return int(best[np.abs(best - target).argmin()]), int(rests.min())


def top_up(earlier: Sequence[int], rows: int, fractions: Sequence[float]) -> list[int]:
    """Return shares of further `rows` that bring the `earlier` ones closest to the fractions."""
    quotas = np.array(fractions) / sum(fractions) * (sum(earlier) + rows)
    owed = quotas - np.array(earlier)
    # Nothing can be taken back from a share that is ahead, so the others stay equally far behind.
    ranked = np.sort(owed)[::-1]
    behind = ((ranked.cumsum() - rows) / np.arange(1, len(owed) + 1)).max()
    exact = np.maximum(owed - behind, 0)
    shares = np.floor(exact).astype(np.int64)
    shares[np.argsort(shares - exact, kind="stable")[: rows - shares.sum()]] += 1
    return list(map(int, shares))


def apportion(rows: int, fractions: Sequence[float]) -> list[int]:
    """Return whole shares of `rows`, by largest remainder; a tie goes to the later share."""
    exact = [Fraction(fraction).limit_denominator(10**12) for fraction in fractions]
    quotas = [rows * fraction / sum(exact) for fraction in exact]
    counts = [int(quota) for quota in quotas]
    order = sorted(range(len(counts)), key=lambda i: (quotas[i] - counts[i], i), reverse=True)
    for index in order[: rows - sum(counts)]:
        counts[index] += 1
    return counts
