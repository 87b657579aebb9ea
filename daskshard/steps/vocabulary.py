"""Labels as class numbers."""

from __future__ import annotations

from collections import Counter
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from daskshard.core.batch import Array, Batch, Column, values_of, with_values, with_zeros
from daskshard.core.declarations import Items, declaration, tag
from daskshard.core.missing import missing_values
from daskshard.core.schema import TEXT
from daskshard.core.statistics.labels import MOST_CLASSES, LabelCounts
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import Earlier, no_way_back
from daskshard.steps.changes import Change, Changed, ChangeKind, count
from daskshard.steps.columns import column_named, with_filled
from daskshard.steps.fitting import Aggregation, Estimates, FittedStep
from daskshard.steps.labels import as_option, numbers_by_integer, numbers_by_text
from daskshard.steps.measure import warn_of


@declaration
class Vocabulary(FittedStep):
    r"""Replace labels, text or whole numbers, by int64 class numbers from 0.

    The result has no missing values, so ``<name>_missing`` isn't written for it.

    Parameters
    ----------
    classes
        The labels, in the order of their numbers. By default, those of the training rows, sorted.
        In text, ``\xe9`` stands for a byte that isn't UTF-8, and ``\\`` for a backslash.
    unknown
        What a missing label, or one that isn't among the classes, gives: an ``error``, or the
        number of one ``extra`` class after the others, where it is counted.

    Examples
    --------
    >>> step = Vocabulary("a", ["cat", "dog"])
    >>> step.apply({"a": np.array([b"dog", b"cat"], object)}, {})
    {'a': array([1, 0])}
    """

    classes: Annotated[Items[int | str], pydantic.Field(max_length=MOST_CLASSES)] | None = None
    _: KW_ONLY
    unknown: Literal["error", "extra"] = "error"
    type: Literal["vocabulary"] = tag("vocabulary")
    fitted_options = ("classes",)
    incidental_options = ("unknown",)

    def __post_init__(self) -> None:
        numbers_by_text(self.classes or ())  # which refuses a repeated class

    @cached_property
    def _by_text(self) -> dict[Any, int]:
        return numbers_by_text(self.classes or ())

    @cached_property
    def _by_integer(self) -> dict[Any, int]:
        return numbers_by_integer(self.field, self.classes or ())

    def _labels(self, column: Column) -> tuple[list[Any], Array]:
        """Return the labels that are present, and where the others are."""
        values = values_of(with_zeros(column))
        if (missing := missing_values(column)) is None:
            missing = values != values
        present = values[~missing]
        if values.dtype == object:
            return present.tolist(), missing
        if self.numbers(column).dtype.kind == "f":
            broken = ~np.isfinite(present) | (present != np.floor(present))
            if broken.any():
                raise DaskshardError(
                    f"A vocabulary needs text or whole numbers, and {self.field!r} holds "
                    f"{present[broken][0]}. Choose another field."
                )
        return list(map(int, present.tolist())), missing

    @property
    def aggregation(self) -> Aggregation:
        return Aggregation(self._count_labels, self._finalize)

    def measured(self, batch: Batch) -> Column:
        return column_named(batch, self.field)

    def _count_labels(self, name: str, column: Column, per_channel: bool) -> LabelCounts:
        labels, missing = self._labels(column)
        return LabelCounts(name, dict(Counter(labels)), int(missing.sum()))

    def _finalize(self, summary: LabelCounts) -> Estimates:
        labels = sorted(summary.counts)
        classes = [as_option(label) for label in labels]
        counts = [summary.counts[label] for label in labels]
        if_few = f"has {'only one' if labels else 'no'} label in the training rows"
        return Estimates(
            values={"classes": classes},
            statistics={"classes": classes, "counts": counts, "missing": summary.missing},
            warnings=warn_of(self.field, len(labels) < 2, if_few),
        )

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        column = column_named(batch, self.field)
        labels, missing = self._labels(column)
        known = self._by_text if values_of(column).dtype == object else self._by_integer
        extra = len(known)
        found = np.array([known.get(label, extra) for label in labels], np.int64)
        unseen = found == extra
        if self.unknown == "error" and (missing.any() or unseen.any()):
            what = "a missing label"
            if unseen.any():
                label = as_option(labels[unseen.argmax()])
                what = f"the label {label!r:.80}, which is not among its {extra:,} classes"
            raise DaskshardError(
                f"{self.field!r} has {what}. Filter out such rows, list the vocabulary's "
                "`classes`, or set `unknown` to extra, which adds one class for all such labels."
            )
        count(changed, Change(ChangeKind.MISSING_LABEL, self.field), missing)
        count(changed, Change(ChangeKind.UNKNOWN_LABEL, self.field), unseen)
        numbers = np.full(missing.shape, extra, np.int64)
        numbers[~missing] = found
        return with_filled(batch, self.field, with_values(with_zeros(column), numbers))

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        if earlier.rescaled(name):
            raise no_way_back(name, "its vocabulary was made from scaled values")
        if field := earlier.field(name):
            text = field.dtype == TEXT
        else:
            text = any(isinstance(label, str) for label in self.classes or ())
        return self._labels_of(values.astype(np.float64), text)

    def _labels_of(self, values: Array, text: bool) -> Array:
        """Return the labels of class numbers, with None for the extra class."""
        labels = list(self._by_text if text else self._by_integer)
        numbers = np.rint(values)
        most = len(labels) if self.unknown == "extra" else len(labels) - 1
        # Numbers that were scaled and stored as floats come back a little off.
        valid = (np.abs(values - numbers) < 0.01) & (numbers >= 0) & (numbers <= most)
        if not valid.all():
            raise UsageError(
                f"{self.field!r} has the class numbers 0 to {most}, and not {values[~valid][0]:g}. "
                "If these are a model's scores, take their argmax first."
            )
        table = np.array([*labels, None], object)
        found = table[numbers.astype(np.int64).reshape(-1)].reshape(values.shape)
        if text or (numbers == len(labels)).any() or not all(abs(n) < 2**63 for n in labels):
            return found
        return found.astype(np.int64)
