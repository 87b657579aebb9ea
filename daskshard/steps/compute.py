"""A field from an expression of others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from daskshard.core.batch import Array, Batch, Column, row_count
from daskshard.core.dates import holds_dates, looks_like_a_date
from daskshard.core.declarations import declaration, tag
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.missing import expose_masks
from daskshard.core.schema import Schema
from daskshard.core.units import calendar_of, counts_dates, duration_ratio, is_duration, time_dtype
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, UsageError, warn
from daskshard.steps.alignment import Aligned, align
from daskshard.steps.arithmetic import Hazard, Operand
from daskshard.steps.base import Earlier, Step, no_way_back
from daskshard.steps.changes import Change, Changed, ChangeKind, count
from daskshard.steps.columns import column_named, with_field, without
from daskshard.steps.expressions import LENGTH_LIMIT, parse
from daskshard.steps.fields import Name

_LARGE = 2**16  # a constant beyond it, such as a time's origin, leaves float32 too few digits


@declaration
class Compute(Step):
    """Make a field from an expression of others, value by value.

    Integers are exact, as int64, or else there is an error. Whatever comes from a missing value
    or NaN is missing, a comparison too. A row's single number applies to all of that row's items.

    Parameters
    ----------
    into
        The field to make, or to replace.
    expression
        Arithmetic, comparisons, ``and``, ``or``, ``not``, and functions such as ``sqrt`` and
        ``where``, as NumPy names them. An odd name goes in backticks, and a text in quotes.

    Examples
    --------
    >>> step = Compute("r", "hypot(x, `y [cm]`)")
    >>> step.apply({"x": np.array([3, 5]), "y [cm]": np.array([4, 12])}, {})["r"]
    array([ 5., 13.])
    """

    into: Name
    expression: str
    type: Literal["compute"] = tag("compute")
    format_version = 2
    needs_fields = makes_null_masks = True
    rescales = False  # its result has units of its own

    def __post_init__(self) -> None:
        try:
            parse(self.expression)
        except UsageError as error:
            raise UsageError(f"In {self._quoted}, {error}") from None

    @property
    def _quoted(self) -> str:
        return repr(self.expression if len(self.expression) <= 60 else f"{self.expression[:57]}...")

    @property
    def _place(self) -> str:
        return f"In {self._quoted}, for {self.into!r},"

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(parse(self.expression).fields.values())

    @property
    def writes(self) -> tuple[str, ...]:
        return (self.into,)

    @property
    def is_irreversible(self) -> bool:
        return self.into in self.reads

    def in_one_spelling(self) -> Compute:
        spelling = parse(self.expression).spelling
        return replace(self, expression=spelling) if len(spelling) <= LENGTH_LIMIT else self

    def for_fields(
        self, fields: Schema, meanings: Meanings, earlier: Sequence[Step] = ()
    ) -> Compute:
        """Return the step, after checking what only the flat `fields` before it can tell."""
        for name in parse(self.expression).named_constants:
            if name in fields:
                raise UsageError(
                    f"{self._place} {name} is both a constant and a field. Put the field in "
                    "backticks, or write the constant's value."
                )
        units = {n: unit for n in self.reads if n in fields and (unit := fields[n].unit)}
        for name, value in parse(self.expression).thresholds:
            if holds_dates(units.get(name)) and looks_like_a_date(value, units[name]):
                raise UsageError(
                    f"{self._place} {name!r} counts {units[name]}, so {value} is no year or date. "
                    "Test dates with Where, or give the count."
                )
        times = {n: unit for n, unit in units.items() if _tick(unit) or is_duration(unit)}
        if not _count_alike(list(times.values())):
            named = listing(f"{name!r} in {unit}" for name, unit in times.items())
            raise UsageError(
                f"{self._place} times have different units or calendars: {named}. First bring "
                "them to one, each in a Compute of its own, such as `t * 1000`."
            )
        return self

    def apply(self, batch: Batch, changed: Changed, order: Sequence[str] = ()) -> Batch:
        # It only reads null masks. Handing them back would put an old one on a replaced field.
        return self.compute(batch, changed)

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        reads = self.reads
        exposed, _ = expose_masks(batch, reads)
        columns = {name: column_named(exposed, name) for name in reads}
        try:
            column = self._evaluate(align(columns, row_count(batch) if batch else 0), changed)
        except DaskshardError as error:
            raise type(error)(f"{self._place} {error}") from None
        others = without(batch, self.into) if self.into in batch else batch
        return batch | with_field(others, self.into, column)

    def _evaluate(self, aligned: Aligned, changed: Changed) -> Column:
        values, missing, hazards = parse(self.expression).evaluate(aligned.operands)
        for hazard, flags in hazards:
            flags = np.broadcast_to(flags, aligned.shape)
            if hazard is Hazard.ROUNDED:
                count(changed, Change(ChangeKind.ROUNDED, self.into), flags)
            elif flags.any():
                raise DaskshardError(f"{hazard.value}{_example(aligned, flags)}")
        if values.dtype.kind == "f":
            values = _as_stored(values, aligned, parse(self.expression).constants.values())
        return aligned.column(values, missing)

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        for source in self.reads:
            if earlier.rescaled(source):
                raise no_way_back(name, f"it was computed from {source!r} after a scaling")
        if self.is_irreversible:
            warn(f"{name!r} is restored to what {self._quoted} gave, which can't be undone.")
        return values


def _as_stored(values: Array, aligned: Aligned, constants: Iterable[Operand]) -> Array:
    """Return floats as float32 if they come from such fields, and from nothing that needs more."""
    dtypes = [own.values.dtype for own in aligned.operands.values() if own.kind != "O"]
    narrow = all(np.can_cast(dtype, np.complex64) for dtype in dtypes)
    large = any(own.kind in "iuf" and _LARGE < own.values < np.inf for own in constants)
    if large or not (narrow and any(dtype.kind in "fc" for dtype in dtypes)):
        return values.astype(np.float64, copy=False)
    with np.errstate(all="ignore"):
        stored = values.astype(np.float32, copy=False)
    if (infinite := np.isinf(stored)).any() and (lost := infinite & np.isfinite(values)).any():
        example = _example(aligned, np.broadcast_to(lost, aligned.shape))
        raise DaskshardError(f"a result exceeds float32. Cast a field to float64 first.{example}")
    return stored


def _example(aligned: Aligned, flags: Array) -> str:
    """Return a sentence with the fields' values in the first place that is flagged."""
    place = np.unravel_index(flags.argmax(), aligned.shape)
    values = (
        f"{name} = {np.broadcast_to(operand.values, aligned.shape)[place]!s:.40}"
        for name, operand in aligned.operands.items()
    )
    return f" That was with {listing(values, 4)}." if aligned.operands else ""


def _tick(unit: str) -> str | None:
    """Return what a date or one of NumPy's durations counts, such as `ns`."""
    if calendar_of(unit):
        return "us"
    return None if time_dtype(unit) is None else unit.partition("[")[2].removesuffix("]")


def _count_alike(units: list[str]) -> bool:
    """Tell whether dates and durations can be added to each other as plain numbers."""
    ticks = set(filter(None, map(_tick, units)))
    calendars = {calendar_of(unit) for unit in units if calendar_of(unit) or counts_dates(unit)}
    in_words = [unit for unit in units if is_duration(unit)]
    alike = all(duration_ratio(unit, tick) == 1 for unit in in_words for tick in ticks)
    return alike and len(ticks) <= 1 and len(calendars) <= 1
