"""Padding that no mask tells of: one item, over and over, at the end of rows of many lengths."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array
from daskshard.report.fingerprints import hashes_of

_LEAST_SHARE = 0.05  # of the rows, that end in the same item
_LEAST_LENGTHS = 3
_ONLY_AT_THE_END = 0.9  # of the rows that have the item at all
ROUNDING = 1e-5  # that scaling and restoring in float32 may leave


@dataclass(frozen=True, eq=False)
class Padding:
    """An `item` that fills up rows along an `axis`, which counts the rows as 0."""

    axis: int
    item: Array
    tolerance: float

    def matches(self, rows: Array) -> Array:
        """Tell for each row and each place along the axis whether it holds the item."""
        along = np.moveaxis(rows, self.axis, 1)
        alike = np.isclose(along, self.item, ROUNDING, self.tolerance)
        return np.asarray(alike.all(tuple(range(2, rows.ndim))))

    def real_places(self, rows: Array) -> Array:
        """Return flags for what lies before the padding, ready to broadcast against the rows."""
        real = ~_at_the_end(self.matches(rows))
        return np.moveaxis(np.expand_dims(real, tuple(range(2, rows.ndim))), 1, self.axis)


def common_ending(rows: Array, axis: int) -> int | None:
    """Return one of the rows that end in the same item along an axis, if enough of them do."""
    hashes = hashes_of(rows.take(-1, axis))
    _, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    enough = max(_LEAST_LENGTHS, _LEAST_SHARE * len(rows))
    return int(first[counts.argmax()]) if counts.max() >= enough else None


def find_padding(rows: Array, axis: int, example: int) -> Padding | None:
    """Return the last item of the row `example`, if that pads the rows along an axis."""
    sizes = np.abs(rows[np.isfinite(rows)])
    tolerance = ROUNDING * float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
    padding = Padding(axis, rows[example].take(-1, axis - 1), tolerance)
    matches = padding.matches(rows)
    at_the_end = _at_the_end(matches)
    only_there = (matches == at_the_end).all(1)[matches.any(1)]
    if len(np.unique(at_the_end.sum(1))) < _LEAST_LENGTHS or only_there.mean() < _ONLY_AT_THE_END:
        return None
    return padding


def _at_the_end(flags: Array) -> Array:
    """Return the flags that only True ones follow in their row."""
    return np.asarray(np.logical_and.accumulate(flags[:, ::-1], 1)[:, ::-1])
