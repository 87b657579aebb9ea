"""The rows that `fraction` takes: computed when asked for, and never listed.

The rows are halved again and again, and at each halving a seeded draw rounds each half's share of
the sample up or down. So every row is as likely as any other, and every stretch has its share to
within a few rows. With the same draws, a larger sample never gives a half less, so it contains
the smaller. Seeded batches depend on every constant here.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.cuts import Cuts
from daskshard.errors import UsageError
from daskshard.loading.orders import FRACTION, Order, Request, at_once, rows_of_each
from daskshard.loading.seeding import generator

_BLOCK = 2**14  # numbers at a time, so that the halvings stay in the cache
_KEPT_HALVINGS = 17  # whose stretches take 4 MiB; any further ones are made for each batch


@dataclass(frozen=True)
class Sample:
    """`count` of the numbers below `total`, which are themselves numbered in rising order."""

    total: int
    count: int
    key: int

    @classmethod
    def of(cls, total: int, request: Request) -> Sample:
        """Return the part of so many rows or windows that a request takes. It may be all."""
        count = total if request.fraction == 1 else math.floor(total * request.fraction + 0.5)
        if not count:
            raise UsageError(
                f"fraction={request.fraction:g} of these {total:,} {request.items} is less than "
                "one. Choose a larger fraction."
            )
        return cls(total, count, int(generator(request.seed, FRACTION).integers(2**63)))

    @property
    def is_all(self) -> bool:
        return self.count == self.total

    def rows(self, numbers: Array) -> Array:
        """Return the rows that have these numbers in the sample."""
        return numbers if self.is_all else self._in_blocks(numbers, find_rows=True)

    def before(self, rows: Array) -> Array:
        """Return how many of the sample's rows lie before each of these."""
        if self.is_all:
            return rows
        return np.where(rows < self.total, self._in_blocks(rows, find_rows=False), self.count)

    def within(self, parts: Cuts) -> Cuts:
        """Return the sample's rows in each of the parts that have any."""
        if self.is_all:
            return parts
        return Cuts.of((1, rows) for rows in np.diff(self.before(parts.edges())).tolist())

    def _in_blocks(self, targets: Array, *, find_rows: bool) -> Array:
        found = np.empty(len(targets), np.int64)
        for at in range(0, len(targets), _BLOCK):
            single = self._descend(targets[at : at + _BLOCK], are_numbers=find_rows)
            found[at : at + _BLOCK] = single.start if find_rows else single.before
        return found

    def _descend(self, targets: Array, *, are_numbers: bool) -> _Stretches:
        """Follow the halves that hold each row, or number in the sample, down to a single row."""
        done, kept = _first_halvings(self)
        places = (kept.before if are_numbers else kept.start).searchsorted(targets, "right") - 1
        stretches = _Stretches(*(values[places] for values in kept))
        for depth in range(done, (self.total - 1).bit_length()):
            first, second = stretches.halves(self.key + depth)
            in_second = targets >= (second.before if are_numbers else second.start)
            stretches = _Stretches(*np.where(in_second, second, first))
        return stretches


class _Stretches(NamedTuple):
    """Ranges of `size` rows from `start`, with the sample's rows before each and within it."""

    start: Array
    size: Array
    before: Array
    taken: Array

    def halves(self, key: int) -> tuple[_Stretches, _Stretches]:
        start, size, before, taken = self
        half, draw = size >> 1, _random_bits(start, key) % size
        # (taken * half + draw) // size, without a product that could overflow.
        share = (taken + (2 * draw - taken * (size & 1)) // size) >> 1
        second = _Stretches(start + half, size - half, before + share, taken - share)
        return _Stretches(start, half, before, share), second


@functools.lru_cache(maxsize=4)
def _first_halvings(sample: Sample) -> tuple[int, _Stretches]:
    """Return how many halvings are made for all rows at once, and the stretches that they give."""
    halvings = min(_KEPT_HALVINGS, sample.total.bit_length() - 1)
    stretches = _Stretches(*np.array([[0], [sample.total], [0], [sample.count]], np.int64))
    for depth in range(halvings):
        in_turn = np.stack(stretches.halves(sample.key + depth), axis=-1)
        stretches = _Stretches(*in_turn.reshape(len(stretches), -1))
    return halvings, stretches


def _random_bits(starts: Array, key: int) -> Array:
    """Return 63 bits for each stretch, by SplitMix64. The keys of 64 depths follow one another."""
    mixed = (starts.view(np.uint64) << np.uint64(6)) + np.uint64(key)
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return ((mixed ^ mixed >> np.uint64(31)) >> np.uint64(1)).view(np.int64)


@dataclass(frozen=True)
class InSample:
    """An order of a sample's numbers, as one of the rows that they stand for."""

    numbers: Order
    sample: Sample

    @property
    def left_out(self) -> int:
        return self.numbers.left_out

    def __len__(self) -> int:
        return len(self.numbers)

    def rows(self, index: int, epoch: int) -> Array:
        return self.sample.rows(self.numbers.rows(index, epoch))

    def rows_of_each(self, stretch: range, epoch: int) -> list[Array]:
        numbers = rows_of_each(self.numbers, stretch, epoch)
        return numbers if self.sample.is_all else at_once(self.sample.rows, numbers)
