"""`per_channel`, `axis` and `mask`: which values of a field a fitted step takes together."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeGuard, TypeVar

import numpy as np
import pydantic
from typing_extensions import Self

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Ragged,
    Unmasked,
    unmasked,
    values_of,
    with_data,
    with_values,
    with_zeros,
)
from daskshard.core.declarations import Items, OneOrMore
from daskshard.core.missing import with_nans
from daskshard.core.schema import Field, Schema, field_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import Step, ValueStep
from daskshard.steps.changes import Changed
from daskshard.steps.columns import column_named
from daskshard.steps.fitting import Aggregation, Estimates, FittedStep
from daskshard.steps.measure import PlaceWarning, channel_count, for_channels

AnyKind = TypeVar("AnyKind", bound=Step)
Axes = Annotated[Items[int], OneOrMore, pydantic.Field(min_length=1)]


class PlacewiseStep(FittedStep):
    """A step that may have values for each place along some axes, and may leave padding out.

    A subclass declares those of the options that it offers. They aren't declared here, since that
    would move them before its own in a manifest.

    Attributes
    ----------
    per_channel, axis
        The axes whose places are fitted apart. Values for several are nested lists, with the axes
        in the field's order.
    mask
        The field that is True where a place is real. The others count as missing in the fit and in
        the arithmetic, and then become 0.
    """

    per_channel: bool = False
    axis: Axes | None = None
    mask: str | None = None

    def __post_init__(self) -> None:
        if self.mask == self.field:
            raise UsageError(f"{self.field!r} can't be its own mask. Name a field of flags.")
        for name in self.fitted_options:
            depth = np.ndim(getattr(self, name))
            if depth not in (0, self._axis_count):
                raise UsageError(
                    f"`{name}` has {depth} levels of lists, and needs {self._axis_count}: "
                    "one for each `axis`."
                )
        shapes = {name: np.shape(getattr(self, name)) for name in self.fitted_options}
        try:
            np.broadcast_shapes(*shapes.values())
        except ValueError:
            counts = " and ".join(f"{_times(shape)} for `{name}`" for name, shape in shapes.items())
            raise UsageError(f"Give equally many values, not {counts}.") from None

    @property
    def _axis_count(self) -> int:
        return len(self.axis) if self.axis else 1

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.field,) if self.mask is None else (self.field, self.mask)

    @property
    def format_version(self) -> int:
        return 1 if self.axis is None and self.mask is None else 2

    @property
    def fits_padding(self) -> bool:
        """Whether it is yet to be fitted, and offers a `mask` that isn't given."""
        offers_mask = any(option.name == "mask" for option in dataclasses.fields(self))
        return offers_mask and self.mask is None and not self.fitted

    def doubts(self, fields: Schema, later: Sequence[Step]) -> list[str]:
        if not self.fits_padding or not (shape := fields[self.field].shape):
            return []
        return [
            f"The {self.type} step of {self.field!r} counts every place in its statistics, padding "
            f"too. If {name!r} tells which places are real, give the step mask={name!r}."
            for name, flags in fields.items()
            if names_real_places(name) and name != self.field
            if flags.shape and flags.shape == shape[: len(flags.shape)]
        ][:1]

    def in_one_spelling(self) -> Self:
        return _with_options(self, per_channel=True, axis=None) if self.axis == (-1,) else self

    def worded(self, warning: PlaceWarning, names: Sequence[str]) -> str:
        return warning.text(names, self.axis or ())

    def fits_channels(self, field: Field) -> bool:
        if self.axis is None:
            return super().fits_channels(field)
        return bool({-1, len(field.shape)}.intersection(self.axis))

    def by_place(
        self, summarize: Callable[..., Any], finalize: Callable[[Any], Estimates]
    ) -> Aggregation:
        """Return the aggregation by `moments_of` or `sketches_of` that the options ask for."""
        along_axes = functools.partial(summarize, last_axes=self._axis_count)
        return Aggregation(along_axes, finalize, self.per_channel or self.axis is not None)

    def measured(self, batch: Batch) -> Column:
        """Return the values with the chosen axes last, where summaries take them."""
        column = self.operand(batch)
        axes = self._axes(column)
        if axes in ((), (-1,)):
            return column
        values = np.moveaxis(values_of(with_zeros(column)), axes, range(-len(axes), 0))
        return values.reshape(math.prod(values.shape[: -len(axes)]), *values.shape[-len(axes) :])

    def laid_out(self, given: Any, column: Column) -> Array:
        """Return one value, or the one for each place, ready to broadcast against dense rows."""
        axes = self._axes(column)
        if not axes:
            return for_channels(self.field, given, channel_count(column))
        values, item_shape = np.array(given, np.float64), field_of(column).item_shape
        if not values.ndim:
            return values.reshape(1)
        needed = [item_shape[axis] for axis in axes]
        if list(values.shape) != needed:
            raise UsageError(
                f"{self.field!r} has {_times(needed)} places along axis {list(self.axis or ())}, "
                f"and {_times(values.shape)} values were given for them. Give one for each."
            )
        return values.reshape([item_shape[n] if n in axes else 1 for n in range(axes[0], 0)])

    def _axes(self, column: Column) -> tuple[int, ...]:
        """Return `axis` in order and counted from the end, as a ragged column's values have it."""
        if self.axis is None:
            return ()
        field = field_of(column)
        from_front = {self.axis_of(column, axis, ragged=False) for axis in self.axis}
        axes = tuple(sorted(axis - len(field.shape) - 1 for axis in from_front))
        if len(axes) < len(self.axis):
            raise UsageError(
                f"{self.field!r} is {field}, so axis {list(self.axis)} of {self.type} names one "
                "axis twice. List each once."
            )
        if self.per_channel and axes != (-1,):
            raise UsageError(
                f"{self.field!r} is {field}, so {self.type} can't take both axis {list(self.axis)} "
                "and `per_channel`, which is axis -1. Give only one of them."
            )
        return axes

    def operand(self, batch: Batch, changed: Changed | None = None) -> Unmasked:
        """Return the field for arithmetic in floats, with NaN where it is missing or padding."""
        real = self.real_places(batch)
        if real is None:
            return super().operand(batch, changed)
        column = batch[self.field]
        if self.numbers(column).dtype.kind != "f":  # so that no padding is counted as rounded
            column = with_data(column, with_padding(unmasked(column), real))
        data = with_zeros(super().operand({self.field: column}, changed))
        values = values_of(data)
        floats = values if values.dtype.kind == "f" else values.astype(np.float64)
        return with_values(data, np.where(real, floats, floats.dtype.type(np.nan)))

    def real_places(self, batch: Batch) -> Array | None:
        """Return the mask's flags, ready to broadcast against the field's values with its zeros."""
        if self.mask is None:
            return None
        column, mask = unmasked(column_named(batch, self.field)), column_named(batch, self.mask)
        field, flags = field_of(column), field_of(mask)
        if flags.numpy_dtype.kind not in "biuf" or flags.shape != field.shape[: len(flags.shape)]:
            raise UsageError(
                f"{self.mask!r} is {flags}, so it can't be the mask of {self.field!r}, which is "
                f"{field}. Give booleans in the shape of its rows, or of their first axes."
            )
        real = self._as_booleans(values_of(with_zeros(with_nans(mask))))
        if isinstance(column, Ragged):
            if not isinstance(own := unmasked(mask), Ragged):
                real = np.repeat(real, column.lengths)
            elif (differ := own.lengths != column.lengths).any():
                raise DaskshardError(
                    f"The mask {self.mask!r} has length {own.lengths[differ][0]} in a row where "
                    f"{self.field!r} has {column.lengths[differ][0]}. Give one flag for each place."
                )
        return real.reshape(real.shape + (1,) * (len(field.item_shape) + 1 - real.ndim))

    def _as_booleans(self, flags: Array) -> Array:
        if flags.dtype != bool and (others := flags[(flags != 0) & (flags != 1)]).size:
            if np.isnan(others[0]):
                raise DaskshardError(
                    f"The mask {self.mask!r} has a missing value, so a place of {self.field!r} is "
                    "neither real nor padding. Fill it first, with fill_missing."
                )
            raise DaskshardError(
                f"The mask {self.mask!r} holds {others[0]:g}. Give 1 where a place of "
                f"{self.field!r} is real, and 0 elsewhere."
            )
        return flags.astype(bool, copy=False)


class PlacewiseValueStep(PlacewiseStep, ValueStep):
    """A placewise step whose `transform` gets padding as NaN, and so passes over it."""

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        data = self.transform(self.operand(batch, changed), changed)
        data = with_padding(data, self.real_places(batch))
        return {**batch, self.field: with_data(batch[self.field], data)}


def with_padding(column: Unmasked, real: Array | None) -> Unmasked:
    """Return the column with 0, or empty text, in the places that aren't `real`."""
    if real is None:
        return column
    data = with_zeros(column)
    values = values_of(data)
    padding = np.array(b"" if values.dtype == object else 0, values.dtype)
    return with_values(data, np.where(real, values, padding))


def names_real_places(name: str | None) -> bool:
    """Tell whether a field is named like flags of real places, as `tracks.valid` is."""
    return bool(re.search(r"(?i)(^|[._/]|is)valid$", name or ""))


def has_mask(step: Step) -> TypeGuard[PlacewiseStep]:
    """Tell whether a step leaves padding out."""
    return isinstance(step, PlacewiseStep) and step.mask is not None


def without_mask(step: Step) -> Step:
    """Return a step that reads only the field whose values it changes."""
    return _with_options(step, mask=None) if has_mask(step) else step


def _with_options(step: AnyKind, **options: Any) -> AnyKind:
    return dataclasses.replace(step, **options)  # type: ignore[type-var]


def _times(lengths: Sequence[int]) -> str:
    return " x ".join(map(str, lengths))
