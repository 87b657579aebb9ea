"""The arithmetic of a shuffle: each row's key, and the bucket that it is staged in.

A split's order is that of a key: the place of a row's input number in one permutation. So it
doesn't depend on pieces, filters or workers. Keys are cut into buckets of about a piece's size. The
first pass stages each piece's rows by bucket, and the second gathers and sorts each bucket.
`regrouping` keeps the reads of that few.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.permutation import permute


@dataclass(frozen=True)
class Shuffle:
    """A shuffle of `rows` input rows.

    Attributes
    ----------
    buckets
        How many buckets each split has. They are numbered through the splits.
    """

    seed: int
    rows: int
    buckets: tuple[int, ...]

    @classmethod
    def of(cls, seed: int, rows: int, split_rows: list[int], about: float) -> Shuffle:
        """Return a shuffle with `about` so many buckets, shared among the splits by their rows."""
        buckets = tuple(min(count or 1, int(about * count / rows) + 1) for count in split_rows)
        return cls(seed, rows, buckets)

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
