"""Weights that even out classes."""

from __future__ import annotations

import math
import sys
from dataclasses import KW_ONLY, replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from daskshard.core.batch import Array, Batch, Column, values_of, with_zeros
from daskshard.core.declarations import Items, Number, declaration, tag
from daskshard.core.missing import complete_rows
from daskshard.core.schema import field_of
from daskshard.core.statistics.labels import MOST_CLASSES
from daskshard.core.wording import counted, listing
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.balancing import MOST_WEIGHTS, BinCounts, balanced, capped, effective_rows
from daskshard.steps.base import Earlier
from daskshard.steps.changes import Change, Changed, ChangeKind, count
from daskshard.steps.columns import column_named, with_field
from daskshard.steps.fields import Name
from daskshard.steps.fitting import Aggregation, Estimates, FittedStep
from daskshard.steps.labels import as_option, numbers_by_integer, numbers_by_text

_LOW_SHARE = 0.1  # of effective rows among the rows, below which a build warns
_MUCH_OUTSIDE = 1 / 3  # of the rows, beyond the edges of one field
_FLOAT32 = np.finfo(np.float32)


def _within_floats(edge: float) -> float:
    """Put the largest float for an infinite edge, which JSON can't hold."""
    if math.isnan(edge):
        raise ValueError("expected a number, not nan.")
    return min(max(edge, -sys.float_info.max), sys.float_info.max)


Edge = Annotated[float, pydantic.AfterValidator(_within_floats)]
OneWeight = Annotated[Number, pydantic.Field(ge=float(_FLOAT32.tiny), le=float(_FLOAT32.max))]


@declaration
class Weight(FittedStep):
    """Add a float32 weight that gives each class the same total, and the training rows a mean of 1.

    A held-out row of a class that training lacks gets 1. One in a bin where training lacks its
    class gets the class's mean weight. Both are counted.

    Parameters
    ----------
    field
        The classes: text, booleans or whole numbers.
    into
        The name of the weights.
    bins
        Rising bin edges by field, as for `numpy.histogram`. Each field must have one number a row.
        Every class then gets the distribution over these bins that all classes have together. A
        row outside the edges takes the nearest bin, and is counted.
    largest
        A cap on the weights. The others are raised by a common factor, so that the mean stays 1.
    classes, class_weights, bin_weights
        The fitted values: the labels, each one's mean weight, and its weight in each bin, or None
        where it had no row. Bins are flattened with their fields in sorted order.

    Examples
    --------
    >>> batch = {"label": np.array([0, 0, 0, 0, 1])}
    >>> step = Weight("label")
    >>> step.fit(step.summarize(batch)).step.apply(batch, {})["weight"]
    array([0.625, 0.625, 0.625, 0.625, 2.5  ], dtype=float32)
    """

    into: Name = "weight"
    _: KW_ONLY
    bins: dict[str, Items[Edge]] | None = None
    largest: Number | None = None
    classes: Annotated[Items[bool | int | str], pydantic.Field(max_length=MOST_CLASSES)] | None = (
        None
    )
    class_weights: Items[OneWeight] | None = None
    bin_weights: Items[Items[OneWeight | None]] | None = None
    type: Literal["weight"] = tag("weight")
    fitted_options = ("classes", "class_weights", "bin_weights")
    output_options = ("into",)
    rescales = False
    format_version = 2

    def __post_init__(self) -> None:
        for name, edges in self._edges.items():
            if len(edges) < 2 or any(low >= high for low, high in pairwise(edges)):
                raise UsageError(
                    f"Give two or more rising edges for the bins of {name!r}, not "
                    f"[{listing(edges)}]."
                )
        if self._bin_count > MOST_WEIGHTS:
            raise UsageError(
                f"These edges make {self._bin_count:,} bins, and the limit of classes times bins "
                f"is {MOST_WEIGHTS:,}. Use fewer."
            )
        if self.largest is not None and self.largest < 1:
            raise UsageError(f"Weights have mean 1, so `largest` can't be {self.largest:g}.")
        if self.fitted:
            self._check_fitted_values()

    def _check_fitted_values(self) -> None:
        if self.classes is None or len(self.classes) != len(self.class_weights or ()):
            raise UsageError("Give `classes` with one of `class_weights` for each, or neither.")
        numbers_by_text(self.classes)  # which refuses a repeated class
        lengths = [self._bin_count] * len(self.classes) if self.bins else []
        if [len(weights) for weights in self.bin_weights or ()] != lengths:
            raise UsageError("`bin_weights` needs `bins`, and a weight for each class in each.")

    @property
    def target(self) -> str:
        return self.into

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.field, *self._edges)

    @property
    def side_fields(self) -> tuple[str, ...]:
        return (self.into,)

    @property
    def _edges(self) -> dict[str, Any]:
        """The `bins`, sorted: two jobs that list them in other orders share their weights."""
        return dict(sorted((self.bins or {}).items()))

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(len(edges) - 1 for edges in self._edges.values())

    @property
    def _bin_count(self) -> int:
        return math.prod(self._shape)

    @property
    def aggregation(self) -> Aggregation:
        return Aggregation(self._count, self._finalize)

    def measured(self, batch: Batch) -> Column:
        """Return a record for each row: its label, its bin, and which edges it lies outside."""
        labels = self._labels(batch)
        flags = ("outside", bool, (len(self._edges),))
        rows = np.empty(len(labels), [("label", labels.dtype), ("bin", np.int64), flags])
        rows["label"] = labels
        rows["bin"], rows["outside"] = self._bins(batch, len(labels))
        return rows

    def _count(self, name: str, column: Column, per_channel: bool) -> BinCounts:
        rows = values_of(column)
        labels, classes = self._distinct(rows["label"])
        counts = BinCounts.of(name, labels, classes, rows["bin"], self._bin_count)
        outside = rows["outside"].sum(axis=0).tolist()
        return replace(counts, outside=dict(zip(self._edges, outside, strict=True)))

    def _finalize(self, summary: BinCounts) -> Estimates:
        counts, classes = summary.counts, [as_option(label) for label in summary.labels]
        weights = capped(balanced(counts), counts, self.largest or math.inf)
        rows, totals = counts.sum(axis=1), (counts * weights).sum(axis=1)
        by_bin = [[weight or None for weight in own] for own in weights.tolist()]
        values = {
            "classes": classes,
            "class_weights": (totals / rows).tolist(),
            "bin_weights": by_bin if self.bins else None,
        }
        lacking = (counts == 0) & counts.any(axis=0)
        statistics = {
            "rows": int(rows.sum()),
            "effective_rows": effective_rows(weights, counts),
            "classes": classes,
            "counts": rows.tolist(),
            "totals": totals.tolist(),
            "lacking_bins": lacking.sum(axis=1).tolist(),
        }
        warnings = self._warn_of_lacking(classes, lacking) + self._warn_of_few(statistics)
        warnings += [
            f"{name!r} lies outside its edges in {count:,} of the {rows.sum():,} training rows, "
            f"where {self.into!r} can't even out its distribution. Check the edges and their unit."
            for name, count in sorted(summary.outside.items())
            if count > _MUCH_OUTSIDE * rows.sum()
        ]
        return Estimates(values, statistics, tuple(warnings))

    def _warn_of_lacking(self, classes: list[Any], lacking: Array) -> list[str]:
        if not lacking.any():
            return []
        named = [
            f"{label!r:.80} in {counted(int(own.sum()), 'bin')} "
            f"({'such as ' if own.sum() > 1 else ''}{self._bin_text(int(own.argmax()))})"
            for label, own in zip(classes, lacking, strict=True)
            if own.any()
        ]
        return [
            f"The training rows lack classes of {self.field!r} in bins that others fill: "
            f"{listing(named, 3)}. So {self.into!r} can't give all classes one distribution. "
            "Use wider bins, or filter out those ranges."
        ]

    def _bin_text(self, number: int) -> str:
        places = np.unravel_index(number, self._shape)
        return ", ".join(
            f"{name} {edges[place]:g} to {edges[place + 1]:g}"
            for (name, edges), place in zip(self._edges.items(), places, strict=True)
        )

    def _warn_of_few(self, statistics: dict[str, Any]) -> list[str]:
        rows, effective = statistics["rows"], statistics["effective_rows"]
        if len(statistics["classes"]) == 1:
            return [f"{self.field!r} has one class in the training rows, so {self.into!r} is 1."]
        if effective < _LOW_SHARE * rows:
            return [
                f"A few rows carry most of {self.into!r}: the {rows:,} training rows count as "
                f"{effective:,.0f} (the effective sample size). Cap it with `largest`, use wider "
                f"bins, or filter out the rarest classes of {self.field!r}."
            ]
        return []

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        labels, places = self._distinct(self._labels(batch))
        known = self._by_text if values_of(batch[self.field]).dtype == object else self._by_integer
        classes = np.array([known.get(label, len(known)) for label in labels], np.int64)[places]
        count(changed, Change(ChangeKind.UNSEEN_CLASS, self.into), classes == len(known))
        weights = self._by_class[classes]
        if self.bins:
            bins, outside = self._bins(batch, len(classes))
            for name, flags in zip(self._edges, outside.T, strict=True):
                count(changed, Change(ChangeKind.OUTSIDE_BINS, name), flags)
            binned = self._by_bin[classes, bins]
            unseen = np.isnan(binned)
            count(changed, Change(ChangeKind.UNSEEN_BIN, self.into), unseen)
            weights = np.where(unseen, weights, binned)
        if self.largest is not None:
            count(changed, Change(ChangeKind.CAPPED, self.into), weights >= self.largest)
            weights = np.minimum(weights, _float32_at_most(self.largest))
        return with_field(batch, self.into, weights.astype(np.float32))

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        return values  # a weight has no unit, whatever the fields behind it went through

    @cached_property
    def _by_text(self) -> dict[Any, int]:
        return numbers_by_text(self.classes or ())

    @cached_property
    def _by_integer(self) -> dict[Any, int]:
        return numbers_by_integer(self.field, self.classes or ())

    @cached_property
    def _by_class(self) -> Array:
        """Each class's mean weight, and last that of any other class."""
        return np.array([*(self.class_weights or ()), 1], np.float64)

    @cached_property
    def _by_bin(self) -> Array:
        """Each class's weight in each bin, or NaN, and last those of any other class."""
        return np.array([*(self.bin_weights or ()), [1] * self._bin_count], np.float64)

    def _labels(self, batch: Batch) -> Array:
        return _one_a_row(batch, self.field, "label", "biufO")

    def _distinct(self, values: Array) -> tuple[list[Any], Array]:
        """Return the different labels, sorted, and each row's place among them."""
        if values.dtype == object:  # hashing text is much quicker than sorting it
            texts = values.tolist()
            numbers = {label: n for n, label in enumerate(sorted(set(texts)))}
            return list(numbers), np.fromiter(map(numbers.get, texts), np.int64, len(texts))
        labels = np.unique(values)
        if values.dtype.kind == "f":
            broken = labels[np.isinf(labels) | (labels != np.floor(labels))]
            if broken.size:
                raise DaskshardError(
                    f"A weight step needs classes of text or whole numbers, and {self.field!r} "
                    f"holds {broken[0]}. Choose another field."
                )
        return list(map(int, labels.tolist())), labels.searchsorted(values)

    def _bins(self, batch: Batch, rows: int) -> tuple[Array, Array]:
        """Return each row's number among the flattened bins, and which edges it lies outside."""
        bins, outside = np.zeros(rows, np.int64), np.empty((rows, len(self._edges)), bool)
        for place, (name, edges) in enumerate(self._edges.items()):
            values = _one_a_row(batch, name, "number", "biuf").astype(np.float64)
            outside[:, place] = (values < edges[0]) | (values > edges[-1])
            bins = bins * (len(edges) - 1) + np.searchsorted(edges[1:-1], values, "right")
        return bins, outside


def _one_a_row(batch: Batch, name: str, noun: str, kinds: str) -> Array:
    """Return a field's one value for each row, none of which may be missing."""
    column = column_named(batch, name)
    field = field_of(column)
    if field.shape not in ((), (1,)) or field.numpy_dtype.kind not in kinds:
        raise UsageError(
            f"A weight step needs one {noun} a row, and {name!r} is {field}. Choose another field, "
            "or make one with a step such as arg_max, reduce or cast."
        )
    values = values_of(with_zeros(column)).reshape(len(column))
    if not complete_rows(column).all() or (values.dtype.kind == "f" and np.isnan(values).any()):
        raise DaskshardError(
            f"{name!r} is missing or NaN in a row, so that row has no weight. Filter out such "
            "rows with a finite filter, or fill them with a fill_missing step first."
        )
    return values


def _float32_at_most(number: float) -> float:
    nearest = np.float32(min(number, float(_FLOAT32.max)))
    return float(nearest if float(nearest) <= number else np.nextafter(nearest, np.float32(0)))
