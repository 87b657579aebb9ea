"""The sketches of a field's channels, in few bytes: tasks hold many, and each piece saves one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.statistics.sketch import Sketch
from daskshard.core.statistics.summary import Summary, narrowed


@dataclass(frozen=True, eq=False)
class Sketches(Summary):
    """Sketches back to back, in the narrowest types that lose nothing. Iterate to get them.

    Attributes
    ----------
    lengths, shifts
        Each sketch's number of bins, and its shift.
    bins
        The most bins that one may have.
    shape
        That of the places whose sketches they are, in row-major order.
    """

    low: Array
    high: Array
    counts: Array
    lengths: Array
    shifts: Array
    bins: int
    shape: tuple[int, ...] = (-1,)

    @classmethod
    def of(cls, sketches: Iterable[Sketch], shape: tuple[int, ...] = (-1,)) -> Sketches:
        """Pack one sketch or more, each as it comes."""
        lows, highs, counts, shifts = [], [], [], []
        for sketch in sketches:
            lows.append(_as_float32_if_exact(sketch.low))
            highs.append(_as_float32_if_exact(sketch.high))
            counts.append(narrowed(sketch.counts))
            shifts.append(sketch.shift)
        lengths = narrowed(np.array([len(own) for own in lows]))
        low, high = np.concatenate(lows), np.concatenate(highs)
        if np.array_equal(low, high):
            high = low  # which is then held and saved once
        packed = low, high, np.concatenate(counts), lengths, np.array(shifts, "u1")
        return cls(*packed, sketch.bins, shape)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Sketch]:
        ends = offsets_of(self.lengths.astype(np.int64)).tolist()
        for start, stop, shift in zip(ends, ends[1:], self.shifts.tolist(), strict=False):
            low, high = (side[start:stop].astype(np.float64) for side in (self.low, self.high))
            yield Sketch(low, high, self.counts[start:stop].astype(np.int64), shift, self.bins)

    def merge(self, other: Sketches) -> Sketches:
        merged = (one.merge(two) for one, two in zip(self, other, strict=True))
        return Sketches.of(merged, self.shape)


def _as_float32_if_exact(values: Array) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        narrow = values.astype(np.float32)
    return narrow if (narrow == values).all() else values
