"""The arithmetic of a shuffle: each row's key, and the bucket that it waits in between the passes.

A split's order is that of a key: the place of a row's input number in one permutation. So it
doesn't depend on pieces, filters or workers. Keys are cut into buckets of about a piece's size. The
first pass stages each piece's rows by bucket, and the second gathers and sorts each bucket.

That takes a read for every piece and bucket. Where those are too many, pieces are staged by coarse
buckets instead, and a pass in between divides each coarse bucket of a few pieces into its buckets.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.permutation import permute

MOST_READS = 2**20


@dataclass(frozen=True)
class Shuffle:
    """A shuffle of `rows` input rows, which lie in `pieces`. A bundle counts as one.

    Attributes
    ----------
    buckets
        How many buckets each split has. They are numbered through the splits.
    fan_out
        How many buckets make a coarse bucket; 1 where no regrouping is needed.
    """

    seed: int
    rows: int
    pieces: int
    buckets: tuple[int, ...]
    fan_out: int

    @classmethod
    def of(cls, seed: int, pieces: int, rows: int, split_rows: list[int], about: float) -> Shuffle:
        """Return a shuffle with `about` so many buckets, shared among the splits by their rows."""
        buckets = tuple(min(count or 1, int(about * count / rows) + 1) for count in split_rows)
        fan_out = 1 if pieces * sum(buckets) <= MOST_READS else math.isqrt(sum(buckets))
        return cls(seed, rows, pieces, buckets, fan_out)

    @property
    def coarse_buckets(self) -> int:
        return -(-sum(self.buckets) // self.fan_out)

    @property
    def piece_groups(self) -> list[range]:
        """Runs of pieces that have about one piece's worth of rows in each coarse bucket."""
        step = -(-self.pieces // self.fan_out)
        return [range(at, min(at + step, self.pieces)) for at in range(0, self.pieces, step)]

    def keys(self, splits: Array, numbers: Array) -> Array:
        """Return the keys that order these input rows, split after split."""
        places = permute(numbers, self.rows, "shuffle", self.seed)
        return splits.astype(np.int64) * self.rows + places

    def bucket_of(self, keys: Array) -> Array:
        """Return each key's bucket. The buckets of a split are equal ranges of its keys."""
        starts = [
            split * self.rows + np.minimum(np.arange(count) * -(-self.rows // count), self.rows)
            for split, count in enumerate(self.buckets)
        ]
        return np.concatenate(starts).searchsorted(keys, "right") - 1

    def split_of(self, buckets: Array) -> Array:
        return offsets_of(self.buckets).searchsorted(buckets, "right") - 1
