"""What every step does."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from daskshard.core.batch import Array, Batch, Column, Ragged, values_of, with_values, with_zeros
from daskshard.core.declarations import declaration
from daskshard.core.schema import ITEM_MARK, ROW_MARK, field_of
from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError, UsageError

Changed: TypeAlias = "Counter[str]"


class Fit(NamedTuple):
    """A step with its values filled in, what was measured (JSON data), and what to warn of."""

    step: Step
    statistics: dict[str, Any]
    warnings: tuple[str, ...] = ()


class Step(ABC):
    """Batch to batch, row by row, so that partitioning can't change a result."""

    type: str
    keeps_units: ClassVar[bool] = False

    @property
    @abstractmethod
    def reads(self) -> tuple[str, ...] | None:
        """The fields that it needs, the main one first. None stands for all."""

    @property
    @abstractmethod
    def writes(self) -> tuple[str, ...] | None:
        """The fields that it makes or changes. None stands for any."""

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
    """A step that reads one field, and replaces it or makes another from it."""

    field: str

    @property
    def target(self) -> str:
        return self.field

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.field,)

    @property
    def writes(self) -> tuple[str, ...]:
        return (self.target,)

    def numbers(self, column: Column) -> Array:
        """The stored values, which must be real numbers."""
        values = values_of(column)
        if values.dtype.kind not in "biuf":
            raise DaskshardError(
                f"{self.type} needs real numbers, and {self.field!r} is {field_of(column)}. "
                "Choose another field."
            )
        return values

    def operand(self, batch: Batch, changed: Changed | None = None) -> Column:
        """The field, for arithmetic in floats: NaN where a mark says that it is missing."""
        column = column_named(batch, self.field)
        if (values := self.numbers(column)).dtype.kind == "f":
            return column
        if changed is not None:
            cause = f"integers of {self.field} above 2^53 rounded to floats"
            count(changed, cause, beyond_floats(values))
        return with_nans(batch, self.field)

    def axis_of(self, column: Column, axis: int, *, ragged: bool = True) -> int:
        """An axis within the rows, counted from the front."""
        field = field_of(column)
        rank = len(field.shape)
        if not 1 <= abs(axis) <= rank:
            fix = f"Choose from 1 to {rank}; 0 is the rows." if rank else "Choose another field."
            raise UsageError(
                f"{self.field!r} is {field}, so {self.type} can't take axis {axis}. {fix}"
            )
        axis %= rank + 1
        if axis == 1 and field.ragged and not ragged:
            raise UsageError(
                f"{self.field!r} is {field}, and {self.type} can't work along a ragged axis. "
                "Choose another axis or field."
            )
        return axis


class ValueStep(FieldStep):
    """A step that computes new floats in the places of a field's values."""

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        return {**batch, self.field: self.transform(self.operand(batch, changed), changed)}

    @abstractmethod
    def transform(self, column: Column, changed: Changed) -> Column: ...


class FittedStep(FieldStep):
    """A step whose values come from the training rows, unless they are given."""

    must_match: ClassVar[tuple[str, ...]] = ()
    """The options that say what is measured, which another dataset's step must share."""

    @property
    @abstractmethod
    def fitted(self) -> bool: ...

    @abstractmethod
    def summarize(self, batch: Batch) -> Any:
        """A summary that `statistics.merge` takes."""

    @abstractmethod
    def fit(self, summary: Any) -> Fit: ...

    def adopt(self, other: Any) -> Step:
        """This step with the values that `other`, of the same type, was fitted to."""
        step: Step = other
        return step


def count(changed: Changed, cause: str, flags: Array) -> None:
    if number := int(np.count_nonzero(flags)):
        changed[cause] += number


def column_named(batch: Batch, name: str) -> Column:
    if name not in batch:
        raise DaskshardError(f"There is no field {name!r}. {suggestion(name, batch)}")
    return batch[name]


def marks_of(batch: Batch, name: str) -> Batch:
    """The fields that mark a field's missing rows and items, by their names' endings."""
    shapes = {ROW_MARK: (), ITEM_MARK: field_of(column_named(batch, name)).shape}
    return {
        ending: mark
        for ending, shape in shapes.items()
        if (mark := batch.get(name + ending)) is not None
        and (field_of(mark).dtype, field_of(mark).shape) == ("bool", shape)
    }


def without(batch: Batch, *names: str) -> Batch:
    """The batch without some fields and their marks."""
    gone = {name + ending for name in names for ending in ("", *marks_of(batch, name))}
    return {name: column for name, column in batch.items() if name not in gone}


def with_field(batch: Batch, name: str, column: Column, marks: Batch | None = None) -> Batch:
    """The batch with a new field and its marks, whose names must be free."""
    new = {name: column, **{name + ending: mark for ending, mark in (marks or {}).items()}}
    if taken := sorted(new.keys() & batch.keys()):
        raise UsageError(f"There is a field {taken[0]!r} already. Drop it, or choose another name.")
    return {**batch, **new}


def with_filled(batch: Batch, name: str, column: Column) -> Batch:
    """The batch with a field whose values are all present now, so that it needs no marks.

    A ragged field's missing rows have no values, and stay marked.
    """
    endings = marks_of(batch, name).keys() - ({ROW_MARK} if isinstance(column, Ragged) else set())
    gone = {name + ending for ending in endings}
    return {other: old for other, old in batch.items() if other not in gone} | {name: column}


def missing_values(batch: Batch, name: str) -> Array | None:
    """Where marks say that integers, booleans or text are fillers; None if there is no mark.

    It is laid out like the values with their zeros. Floats need no mark, since they hold NaN.
    """
    column, marks = column_named(batch, name), marks_of(batch, name)
    if isinstance(column, Ragged):
        marks.pop(ROW_MARK, None)  # a missing row is empty
    if not marks or values_of(column).dtype.kind in "fc":
        return None
    missing = np.zeros(values_of(with_zeros(column)).shape, bool)
    for mark in marks.values():
        missing[values_of(with_zeros(mark))] = True
    return missing


def with_nans(batch: Batch, name: str) -> Column:
    """A field of numbers; if it has marks, as float64 with NaN for the fillers."""
    if (missing := missing_values(batch, name)) is None:
        return batch[name]
    column = with_zeros(batch[name])
    return with_values(column, np.where(missing, np.nan, values_of(column).astype(np.float64)))


def beyond_floats(values: Array) -> Array:
    """The integers that float64 can't hold."""
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return values[:0].reshape(-1)
    large = values[(values > 2**53) | (values < -(2**53))]
    floats = large.astype(np.float64)
    # The largest integers round up to a float that their dtype can't hold.
    over = floats >= float(np.iinfo(values.dtype).max)
    return np.asarray(large[over | (np.where(over, 0, floats).astype(values.dtype) != large)])
