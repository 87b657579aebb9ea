"""Labels as class numbers."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from daskshard.core.batch import Array, Batch, values_of, with_values, with_zeros
from daskshard.core.declarations import Items, declaration, tag
from daskshard.core.statistics.summary import Summary
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import (
    Changed,
    Fit,
    FittedStep,
    Step,
    column_named,
    count,
    missing_values,
    with_filled,
)

MOST_CLASSES = 65_536
MOST_TEXT_BYTES = 2**22


@dataclass(frozen=True)
class LabelCounts(Summary):
    """How often each label of a field comes. It refuses to grow past the limits."""

    field: str
    counts: dict[Any, int]
    missing: int

    def __post_init__(self) -> None:
        text = sum(len(label) for label in self.counts if isinstance(label, bytes))
        if len(self.counts) > MOST_CLASSES or text > MOST_TEXT_BYTES:
            raise DaskshardError(
                f"{self.field!r} has more than {MOST_CLASSES:,} different labels, or over 4 MiB of "
                "them, the limits of a vocabulary. List the `classes` that you need."
            )

    def merge(self, other: LabelCounts) -> LabelCounts:
        counts = Counter(self.counts) + Counter(other.counts)
        return LabelCounts(self.field, dict(counts), self.missing + other.missing)


@declaration
class Vocabulary(FittedStep):
    r"""Replace labels, text or whole numbers, by int64 class numbers from 0. The marks go.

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

    def __post_init__(self) -> None:
        if len(self._by_text) < len(self.classes or ()):
            raise UsageError("List each class once.")

    @property
    def fitted(self) -> bool:
        return self.classes is not None

    @cached_property
    def _by_text(self) -> dict[Any, int]:
        return {_unescaped(str(label)): n for n, label in enumerate(self.classes or ())}

    @cached_property
    def _by_integer(self) -> dict[Any, int]:
        try:
            numbers = {int(label): n for n, label in enumerate(self.classes or ())}
        except ValueError:
            numbers = {}
        if len(numbers) < len(self._by_text):
            raise UsageError(f"{self.field!r} holds numbers, so list different whole numbers.")
        return numbers

    def _labels(self, batch: Batch) -> tuple[list[Any], Array]:
        """The labels that are present, and where the others are."""
        column = with_zeros(column_named(batch, self.field))
        values = values_of(column)
        if (missing := missing_values(batch, self.field)) is None:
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

    def summarize(self, batch: Batch) -> LabelCounts:
        labels, missing = self._labels(batch)
        return LabelCounts(self.field, dict(Counter(labels)), int(missing.sum()))

    def fit(self, summary: LabelCounts) -> Fit:
        labels = sorted(summary.counts)
        classes = [_shown(label) for label in labels]
        counts = [summary.counts[label] for label in labels]
        statistics = {"classes": classes, "counts": counts, "missing": summary.missing}
        few = f"{self.field!r} has {'only one' if labels else 'no'} label in the training rows."
        return Fit(replace(self, classes=tuple(classes)), statistics, (few,) * (len(labels) < 2))

    def adopt(self, other: Any) -> Step:
        return replace(self, classes=other.classes)

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        labels, missing = self._labels(batch)
        column = with_zeros(batch[self.field])
        known = self._by_text if values_of(column).dtype == object else self._by_integer
        extra = len(known)
        found = np.array([known.get(label, extra) for label in labels], np.int64)
        unseen = found == extra
        if self.unknown == "error" and (missing.any() or unseen.any()):
            what = "a missing label"
            if unseen.any():
                label = _shown(labels[unseen.argmax()])
                what = f"the label {label!r:.80}, which is not among its {extra:,} classes"
            raise DaskshardError(
                f"{self.field!r} has {what}. Filter out such rows, list the vocabulary's "
                "`classes`, or set `unknown` to extra for a class that takes the rest."
            )
        count(changed, f"missing labels of {self.field} put in the extra class", missing)
        count(changed, f"unknown labels of {self.field} put in the extra class", unseen)
        numbers = np.full(missing.shape, extra, np.int64)
        numbers[~missing] = found
        return with_filled(batch, self.field, with_values(column, numbers))

    def undo(self, values: Array, text: bool | None = None) -> Array:
        """The labels of class numbers; None for the extra class."""
        if text is None:
            text = any(isinstance(label, str) for label in self.classes or ())
        labels = list(self._by_text if text else self._by_integer)
        numbers, most = np.rint(values), len(labels) - (self.unknown == "error")
        # Numbers that were scaled and stored as floats come back a little off.
        valid = (np.abs(values - numbers) < 0.01) & (numbers >= 0) & (numbers <= most)
        if not valid.all():
            raise UsageError(
                f"{self.field!r} has the class numbers 0 to {most}, and not {values[~valid][0]:g}. "
                "Of a model's scores, take the argmax first."
            )
        found = np.array([*labels, None], object)[numbers.astype(np.int64)[None]][0, ...]
        if text or (numbers == len(labels)).any() or not all(abs(n) < 2**63 for n in labels):
            return found
        return found.astype(np.int64)


def _shown(label: Any) -> Any:
    """A label as JSON can hold it."""
    if isinstance(label, bytes):
        return label.replace(b"\\", b"\\\\").decode(errors="backslashreplace")
    return label


def _unescaped(text: str) -> bytes:
    def byte(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 16)]) if match[1] else b"\\"

    return re.sub(rb"\\(?:x([0-9a-f]{2})|\\)", byte, text.encode())
