"""What every step does."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daskshard.batch import Array, Batch, Column, values_of
from daskshard.declarations import declaration
from daskshard.errors import DaskshardError, suggestion
from daskshard.schema import field_of

Changed: TypeAlias = "Counter[str]"


class Fit(NamedTuple):
    """A step with its values filled in, what was measured (JSON data), and what to warn of."""

    step: Step
    statistics: dict[str, Any]
    warnings: tuple[str, ...] = ()


class Step(ABC):
    """Batch to batch, row by row, so that partitioning can't change a result."""

    type: str

    @abstractmethod
    def apply(self, batch: Batch, changed: Changed) -> Batch:
        """The new rows. Values that were filled or clipped are counted in `changed`, by cause.

        The batch may have no rows, and its arrays may be read-only.
        """

    def dependencies(self) -> dict[str, str]:
        """A digest of whatever decides the result besides the step's own options."""
        return {}


@declaration
class FieldStep(Step):
    """A step that reads and replaces one field."""

    field: str

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        return {**batch, self.field: self.transform(column_named(batch, self.field), changed)}

    @abstractmethod
    def transform(self, column: Column, changed: Changed) -> Column: ...

    def numbers(self, column: Column) -> Array:
        """The stored values, which must be real numbers."""
        values = values_of(column)
        if values.dtype.kind not in "biuf":
            raise DaskshardError(
                f"{self.type} needs real numbers, and {self.field!r} is {field_of(column)}. "
                "Choose another field."
            )
        return values


class FittedStep(FieldStep):
    """A step whose values come from the training rows, unless they are given."""

    @property
    @abstractmethod
    def fitted(self) -> bool: ...

    @abstractmethod
    def summarize(self, column: Column, missing: Array | None) -> Any:
        """A summary that `statistics.merge` takes. `missing` marks rows that hold a filler."""

    @abstractmethod
    def fit(self, summary: Any) -> Fit: ...

    def adopt(self, other: Any) -> Step:
        """This step with the values that `other`, of the same type, was fitted to."""
        step: Step = other
        return step


def column_named(batch: Batch, name: str) -> Column:
    if name not in batch:
        raise DaskshardError(f"There is no field {name!r}. {suggestion(name, batch)}")
    return batch[name]


def missing_rows(batch: Batch, name: str) -> Array | None:
    """The rows where a field of integers, booleans or text holds a filler for a null."""
    mark, values = batch.get(f"{name}_missing"), values_of(column_named(batch, name))
    if isinstance(mark, np.ndarray) and mark.dtype == bool and mark.ndim == 1:
        return mark if values.dtype.kind != "f" and mark.any() else None
    return None
