"""What every step does: it changes rows, and says how their values go back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Protocol

import numpy as np
from typing_extensions import Self

from daskshard.core.batch import Array, Batch, Column, Unmasked, unmasked, values_of, with_data
from daskshard.core.declarations import declaration
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.missing import Mask, absorb_masks, expose_masks, with_nans
from daskshard.core.schema import Field, Schema, field_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.changes import Change, Changed, ChangeKind, count
from daskshard.steps.columns import beyond_floats, column_named


class Earlier(Protocol):
    """The steps before some step, which it needs to bring values back to the input's units."""

    def restore(self, name: str, values: Array) -> Array:
        """Undo these steps for values of a field as they left it, and keep the shape."""

    def rescaled(self, name: str | None = None) -> bool:
        """Tell whether these steps rescaled a field or its sources; without a name, any field."""

    def field(self, name: str) -> Field | None:
        """Return a field's type after these steps, or None if that is unknown."""


class Step(ABC):
    """Batch to batch, row by row, so that partitioning can't change a result."""

    type: str
    keeps_units: ClassVar[bool] = False
    """Whether the integers that it writes have the unit of what it reads, such as a time's."""
    moves_values: ClassVar[bool] = False
    """Whether it gives values other places within their rows."""
    keeps_value_count: ClassVar[bool] = False
    """Whether the field that it writes has as many values as before, with NaN counted as none."""
    keeps_fields_apart: ClassVar[bool] = False
    """Whether each field that it writes holds only values that the same field held before."""
    makes_null_masks: ClassVar[bool] = False
    """Whether what it writes may have null masks, though what it reads has none."""
    needs_fields: ClassVar[bool] = False
    """Whether a build must call its `for_fields`."""
    runs_user_code: ClassVar[bool] = False
    incidental_options: ClassVar[tuple[str, ...]] = ()
    """The options that decide no value in the training rows, so `statistics_from` ignores them."""

    @property
    @abstractmethod
    def reads(self) -> tuple[str, ...] | None:
        """The fields that it needs, the main one first. None stands for all."""

    @property
    @abstractmethod
    def writes(self) -> tuple[str, ...] | None:
        """The fields that it makes or changes. None stands for any."""

    @property
    def stated_writes(self) -> tuple[str, ...] | None:
        """What it `writes` by its options alone, which is all that a build knows beforehand."""
        return self.writes

    @property
    def rescales(self) -> bool:
        """Whether it takes values out of their units. `restore` passes over steps that don't."""
        return True

    @property
    def only_measures(self) -> bool:
        """Whether it leaves the rows as they are, and is there for its statistics alone."""
        return False

    @property
    def is_random(self) -> bool:
        """Whether it draws by the rows' numbers, which `for_rows` must give it."""
        return False

    @property
    def format_version(self) -> int:
        """The oldest version of the dataset format whose readers know it, with its options."""
        return 1

    @property
    def side_fields(self) -> tuple[str, ...]:
        """The fields of one number a row that it writes for samplers to draw by."""
        return ()

    @property
    def is_irreversible(self) -> bool:
        """Whether it may change values in a way that `restore` can only warn of."""
        return self.runs_user_code

    def in_one_spelling(self) -> Self:
        """Return the step with its options spelt so that steps which do the same are equal."""
        return self

    def for_fields(self, fields: Schema, meanings: Meanings, earlier: Sequence[Step] = ()) -> Step:
        """Return the step as it is applied and stored, given the flat fields before it.

        The `meanings` are those of the input, which has gone through the `earlier` steps.
        """
        return self

    def for_rows(self, numbers: Array) -> Step:
        """Return the step for one batch, whose rows have these numbers in the input."""
        return self

    def apply(self, batch: Batch, changed: Changed, order: Sequence[str] = ()) -> Batch:
        """Return the new rows, and count in `changed` the values that were filled or clipped.

        The batch may have no rows, and its arrays may be read-only. A step that reads all fields
        gets them, and their null masks, in any `order` that is given.
        """
        exposed, masks = expose_masks(batch, self.reads)
        if order and self.reads is None:
            exposed = {name: exposed[name] for name in order}
        result = self.compute(exposed, changed)
        if not masks:
            return result
        # A mask that is handed on under the name of another field's mask becomes that one.
        mask_names = {mask.name for mask in masks}
        handed_on = [
            mask
            for name, source in self.handed_on(exposed).items()
            if source in mask_names and name not in mask_names
            for mask in Mask.written_as(name)
        ]
        return absorb_masks(result, masks + handed_on)

    def handed_on(self, batch: Batch) -> dict[str, str]:
        """Return each field that `compute` gives just as it got it, with the name that it had."""
        return {}

    @abstractmethod
    def compute(self, batch: Batch, changed: Changed) -> Batch:
        """Do the work of `apply`, on a batch in which each null mask that it `reads` is a field."""

    @abstractmethod
    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        """Return values of a field that it wrote in the input's units, in the shape they have.

        It undoes its own part, and leaves the rest to `earlier.restore`.
        """

    def field_order(self, before: Schema) -> list[str]:
        """Return the order in which fields are written after it. Those not listed come last.

        The fields `before` it are flat, with their null masks among them.
        """
        return list(before)

    def doubts(self, fields: Schema, later: Sequence[Step]) -> list[str]:
        """Return warnings of what it does to these flat fields, which `later` steps go on with."""
        return []

    def dependencies(self) -> dict[str, str]:
        """Return a digest of whatever decides the result besides the step's own options."""
        return {}


@declaration
class FieldStep(Step):
    """A step that reads one field, and replaces it or makes another from it."""

    field: str

    @property
    def target(self) -> str:
        """The field that it writes."""
        return self.field

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.field,)

    @property
    def writes(self) -> tuple[str, ...]:
        return (self.target,)

    def numbers(self, column: Column) -> Array:
        """Return the stored values, which must be real numbers."""
        values = values_of(column)
        if values.dtype.kind not in "biuf":
            or_cast = (
                ", or Cast it first if its text spells numbers" if values.dtype == object else ""
            )
            raise DaskshardError(
                f"The {self.type} step needs real numbers, and {self.field!r} is "
                f"{field_of(column)}. Choose another field{or_cast}."
            )
        return values

    def operand(self, batch: Batch, changed: Changed | None = None) -> Unmasked:
        """Return the field for arithmetic in floats, with NaN where it is missing."""
        column = column_named(batch, self.field)
        values = self.numbers(column)
        if values.dtype.kind == "f":
            return unmasked(column)
        if changed is not None:
            count(changed, Change(ChangeKind.ROUNDED, self.field), beyond_floats(values))
        return with_nans(column)

    def axis_of(self, column: Column, axis: int, *, ragged: bool = True) -> int:
        """Return an axis within the rows, counted from the front."""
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
    """A step that computes new floats in the places of a field's values. Null masks stay."""

    keeps_value_count = True

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        data = self.transform(self.operand(batch, changed), changed)
        return {**batch, self.field: with_data(batch[self.field], data)}

    @abstractmethod
    def transform(self, column: Unmasked, changed: Changed) -> Unmasked:
        """Return the new values. A missing one comes as NaN, and must stay so."""


class InvertibleStep(ValueStep):
    """A step whose arithmetic can be undone value by value."""

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        return earlier.restore(name, np.asarray(self.undo(values.astype(np.float64))))

    @abstractmethod
    def undo(self, values: Array) -> Array:
        """Return the floats that `transform` turns into these."""


def no_way_back(name: str, cause: str) -> DaskshardError:
    """Return the error for a field that can't be restored."""
    return DaskshardError(
        f"{name!r} can't be restored to its input's units: {cause}. "
        "Keep the original in another field, with a copy step."
    )


def known_field(name: str, earlier: Earlier) -> Field:
    """Return a field's earlier type, for a step that can't be undone without it."""
    field = earlier.field(name)
    if field is None:
        raise no_way_back(name, "its earlier shape is unknown, since your own step has no `makes`")
    return field
