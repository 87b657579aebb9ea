"""Where a shuffle keeps its rows between the passes.

A split's order is that of a key: the place of a row's input number in one permutation. So it
doesn't depend on pieces, filters or workers. Keys are cut into buckets of about a piece's size. The
first pass stages each piece's rows by bucket, and the second gathers and sorts each bucket.

That takes a read for every piece and bucket. Where those are too many, pieces are staged by bands
of buckets instead, and a pass in between regroups each band of each few pieces by bucket.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.permutation import permute

KEY = "\0key"
MOST_READS = 2**20


@dataclass(frozen=True)
class Shuffle:
    """A shuffle of `rows` input rows in `pieces`, with each split's number of `buckets`."""

    seed: int
    rows: int
    pieces: int
    buckets: tuple[int, ...]
    band: int

    @classmethod
    def of(cls, seed: int, pieces: int, rows: int, split_rows: list[int], size: float) -> Shuffle:
        """`size` is the input's, in multiples of the size that a piece should have."""
        buckets = tuple(min(count, int(size * count / rows) + 1) for count in split_rows)
        band = 1 if pieces * sum(buckets) <= MOST_READS else math.isqrt(sum(buckets))
        return cls(seed, rows, pieces, buckets, band)

    @property
    def bands(self) -> int:
        return -(-sum(self.buckets) // self.band)

    @property
    def groups(self) -> list[range]:
        """Runs of pieces that have about one piece's worth of rows in each band."""
        step = -(-self.pieces // self.band)
        return [range(at, min(at + step, self.pieces)) for at in range(0, self.pieces, step)]

    def keys(self, splits: Array, numbers: Array) -> Array:
        """What orders input rows, split after split."""
        return splits.astype(np.int64) * self.rows + permute(
            numbers, self.rows, "shuffle", self.seed
        )

    def bucket_of(self, keys: Array) -> Array:
        splits, places = np.divmod(keys, self.rows)
        widths = -(-self.rows // np.array(self.buckets))
        return np.asarray(offsets_of(self.buckets)[splits] + places // widths[splits])

    def split_of(self, bucket: int) -> int:
        return int(offsets_of(self.buckets).searchsorted(bucket, "right")) - 1

    def places_of(self, bucket: int) -> tuple[list[str], int]:
        """The staged files that hold a bucket's rows, and its section in them."""
        if self.band == 1:
            return [str(piece) for piece in range(self.pieces)], bucket
        band, section = divmod(bucket, self.band)
        return [regrouped_name(group, band) for group in self.groups], section


def regrouped_name(group: range, band: int) -> str:
    return f"{group.start}-{band}"
