"""Each row's class, as a number into a short list of labels, and how often each comes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from daskshard.core.batch import Array, Column, values_of
from daskshard.core.missing import complete_rows
from daskshard.core.schema import Field
from daskshard.core.statistics import Summary, merge
from daskshard.core.statistics.summary import narrowed
from daskshard.steps.labels import as_option

Label: TypeAlias = "int | float | str | None"
"""A class as JSON holds it. None stands for a missing one."""


def has_one_value(field: Field) -> bool:
    """Tell whether each row is one real number, boolean or text."""
    is_single = not (field.ragged or field.sparse) and math.prod(field.item_shape) == 1
    return is_single and field.numpy_dtype.kind != "c"


class Classes(NamedTuple):
    """Row `i` is of the class `labels[codes[i]]`."""

    labels: list[Label]
    codes: Array

    @classmethod
    def of(cls, column: Column) -> Classes:
        """Return the classes in a column of one value a row."""
        import pandas as pd

        codes, distinct = pd.factorize(values_of(column).reshape(-1))  # NaN gets -1
        labels: list[Label] = list(map(label_of, distinct.tolist()))
        if (missing := (codes < 0) | ~complete_rows(column)).any():
            codes[missing] = len(labels)
            labels.append(None)
        return cls(labels, narrowed(codes))

    @classmethod
    def joined(cls, parts: Sequence[Classes]) -> Classes:
        """Return the classes of the parts' rows, one part after another."""
        labels = list(dict.fromkeys(label for part in parts for label in part.labels))
        numbers = {label: number for number, label in enumerate(labels)}
        return cls(labels, narrowed(np.concatenate([part.numbered(numbers) for part in parts])))

    def counts(self, wanted: Array | None = None) -> dict[Label, int]:
        """Return the rows of each class that has any, among all rows or the `wanted` ones."""
        codes = self.codes if wanted is None else self.codes[wanted]
        rows = np.bincount(codes, minlength=len(self.labels)).tolist()
        return {label: count for label, count in zip(self.labels, rows, strict=True) if count}

    def numbered(self, numbers: dict[Label, int]) -> Array:
        """Return the number that each row's class has in a list of classes, or else -1."""
        return np.array([numbers.get(label, -1) for label in self.labels], np.int64)[self.codes]


def label_of(value: bytes | int | float) -> int | float | str:
    """Return a field's value as a label. Two texts never get the same."""
    if isinstance(value, bytes):
        return as_option(value)
    return int(value) if isinstance(value, bool) or float(value).is_integer() else value


@dataclass(frozen=True)
class ClassCounts(Summary):
    """The rows of each class, or None for `rows` once there are more than `most` classes."""

    rows: dict[Label, int] | None
    most: int

    @classmethod
    def of(cls, rows: dict[Label, int], most: int) -> ClassCounts:
        return cls(rows if len(rows) <= most else None, most)

    def merge(self, other: ClassCounts) -> ClassCounts:
        if self.rows is None or other.rows is None:
            return ClassCounts(None, self.most)
        return ClassCounts.of(merge(self.rows, other.rows), self.most)

    def in_order(self) -> dict[Label, int]:
        """Return the counts by rising label, with a missing one last."""
        return dict(sorted((self.rows or {}).items(), key=lambda pair: (pair[0] is None, pair[0])))
