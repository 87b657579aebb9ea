"""The arithmetic of `Weight`: from the rows in each class and bin to their weights."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.statistics.labels import MOST_CLASSES, MOST_TEXT_BYTES
from daskshard.core.statistics.summary import Summary, merge
from daskshard.errors import DaskshardError

MOST_WEIGHTS = 2**18
"""Classes times bins. The manifest holds a weight for each."""


@dataclass(frozen=True, eq=False)
class BinCounts(Summary):
    """The rows of each class in each bin. It refuses to grow past the limits.

    Attributes
    ----------
    labels
        Sorted, so that nothing depends on the order of merging.
    counts
        Of the shape (labels, bins).
    outside
        The rows beyond the edges, by field.
    """

    field: str
    labels: tuple[Any, ...]
    counts: Array
    outside: dict[str, int] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls, field: str, labels: Sequence[Any], classes: Array, bins: Array, bin_count: int
    ) -> BinCounts:
        """Count rows, given each one's number among the sorted `labels`, and its bin."""
        _check_size(field, labels, bin_count)
        counts = np.bincount(classes * bin_count + bins, minlength=len(labels) * bin_count)
        return cls(field, tuple(labels), counts.reshape(len(labels), bin_count))

    def merge(self, other: BinCounts) -> BinCounts:
        labels, bin_count = sorted({*self.labels, *other.labels}), self.counts.shape[1]
        _check_size(self.field, labels, bin_count)
        numbers = {label: number for number, label in enumerate(labels)}
        counts = np.zeros((len(labels), bin_count), np.int64)
        for part in (self, other):
            counts[[numbers[label] for label in part.labels]] += part.counts
        return BinCounts(self.field, tuple(labels), counts, merge(self.outside, other.outside))


def _check_size(field: str, labels: Sequence[Any], bin_count: int) -> None:
    most = min(MOST_CLASSES, MOST_WEIGHTS // bin_count)
    if len(labels) > most:
        with_bins = f" with {bin_count:,} bins. Use fewer bins or" if bin_count > 1 else ". Use"
        raise DaskshardError(
            f"{field!r} has more than {most:,} classes, the limit of a weight step{with_bins} "
            "fewer classes."
        )
    if sum(len(label) for label in labels if isinstance(label, bytes)) > MOST_TEXT_BYTES:
        raise DaskshardError(
            f"The labels of {field!r} take over 4 MiB, the limit of a weight step. Shorten them."
        )


def balanced(counts: Array) -> Array:
    """Return a weight for each class and bin: 0 where there is no row, and 1 in the mean.

    Each class has the same total. It shares that among the bins in which it has rows, as all
    classes together share their rows among those.
    """
    filled = counts > 0
    shape = filled * counts.sum(axis=0)
    totals = shape / shape.sum(axis=1, keepdims=True) * counts.sum() / max(len(counts), 1)
    return np.asarray(totals / np.maximum(counts, 1))


def capped(weights: Array, counts: Array, largest: float) -> Array:
    """Return ``minimum(scale * weights, largest)``, with the scale that keeps the mean at 1."""
    if weights.max(initial=0) <= largest:
        return weights
    filled = counts > 0
    order = np.argsort(-weights[filled], kind="stable")
    rows, totals = counts[filled][order], (counts * weights)[filled][order]
    # If just the k heaviest were at the cap, the others would need scales[k]. A wrong k overstates
    # the total, and so gives too small a scale.
    scales = (rows.sum() - largest * (rows.cumsum() - rows)) / totals[::-1].cumsum()[::-1]
    return np.asarray(np.minimum(scales.max() * weights, largest))


def effective_rows(weights: Array, counts: Array) -> float:
    """Return Kish's effective sample size: how many unweighted rows give as precise a mean."""
    if not counts.any():
        return 0.0
    return float((counts * weights).sum() ** 2 / (counts * weights**2).sum())
