"""Which Smart Pixels clusters stay: the contained ones, and those that pass a user's cut."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from daskshard.core.schema import Schema
from daskshard.core.wording import closest, listing, suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.filters import Finite, Where
from daskshard.job.job import Job
from daskshard.sources import Parquet, Tensor
from daskshard.sources.base import Input
from daskshard.sources.parquet.file import UNNAMED_INDEX
from daskshard.steps import Compute, Reduce
from daskshard.steps.base import Step
from daskshard.steps.chain import fields_after
from daskshard.steps.expressions import parse

Containment: TypeAlias = Literal["chargeOriginal_atEdge", "original_atEdge", "pixels"]

_EDGE_ELECTRONS = 50
_BACKTICKED = r"`[^`]*`"
_QUOTED = rf"""{_BACKTICKED}|'[^']*'|"[^"]*["]"""
_IN_A_SHELL = "In a shell, the whole cut goes in single quotes."
_BY_COLUMN = {
    "chargeOriginal_atEdge": Where("chargeOriginal_atEdge", below=_EDGE_ELECTRONS),
    "original_atEdge": Where("original_atEdge", equals=False),
}


@dataclass(frozen=True)
class Cut:
    """Filters, with the columns and tensors to read for them and the steps that they follow."""

    filters: tuple[Finite | Where, ...]
    columns: tuple[str, ...] = ()
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    derive: tuple[Step, ...] = ()

    @property
    def made(self) -> list[str]:
        """The fields that it adds to the columns."""
        return [*self.tensors, *(name for step in self.derive for name in step.writes or ())]


def containment(
    by: Containment | None, where: Input, columns: Collection[str], pixels: Tensor
) -> Cut:
    """Return the cut that keeps clusters with little charge at the sensor's edge."""
    if by not in (None, *get_args(Containment)):
        raise UsageError(
            f"contained_by can't be {by!r}. {suggestion(str(by), get_args(Containment))}"
        )
    if by == "pixels":
        return Cut(
            # The sum leaves out NaN, and the last slice needn't be one of X.
            (Finite("edge_pixels"), Where("edge_charge", below=_EDGE_ELECTRONS)),
            tensors={"edge_pixels": _last_border(pixels)},
            derive=(Reduce("edge_pixels", "sum", into="edge_charge"),),
        )
    present = [name for name in _BY_COLUMN if name in columns]
    if by is None and not present:
        raise DaskshardError(
            f"{where} has neither 'chargeOriginal_atEdge' nor 'original_atEdge', and `contained` "
            "needs one. To sum the charge on the border instead, give --contained-by pixels."
        )
    if by is not None and by not in present:
        ways = " or ".join([*present, "pixels"])
        raise DaskshardError(f"{where} has no column {by!r}. Give --contained-by {ways}.")
    name = by or present[0]
    return Cut((_BY_COLUMN[name],), columns=(name,))


def _last_border(pixels: Tensor) -> Tensor:
    """Declare the outermost pixels of the input's last slice."""
    assert pixels.shape
    assert pixels.numbered
    sensor = pixels.shape[1:]
    on_border = np.ones(sensor, bool)
    on_border[1:-1, 1:-1] = False
    numbers = np.flatnonzero(on_border) + pixels.numbered - math.prod(sensor)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return Tensor([(int(run[0]), int(run[-1])) for run in runs])


def condition(expression: str, source: Parquet, where: Input, columns: Collection[str]) -> Cut:
    """Return the cut that keeps the rows in which an expression of their columns is true."""
    _refuse_bare_names(expression, re.sub(_QUOTED, " ", expression), columns)
    try:
        parse(expression)
    except UsageError as error:
        _refuse_bare_names(expression, re.sub(_BACKTICKED, " ", expression), columns)
        raise UsageError(f"In the cut {expression!r}, {error} {_IN_A_SHELL}") from None
    # Dropped rows are counted under the field's name.
    step = Compute(f"({' '.join(expression.split())})", expression)
    if not step.reads:
        raise UsageError(f"The cut {expression!r} names no column. Write one like 'pt > 2'.")
    require_columns("cut", step.reads, where, columns)
    stored = [name for name in step.reads if name not in where.constants]
    fields = replace(source, fields=stored).describe(where, Job.piece_bytes, False).schema
    _require_condition(step, fields | where.constant_schema())
    return Cut((Where(step.into, equals=True),), columns=step.reads, derive=(step,))


def _refuse_bare_names(expression: str, bare: str, columns: Collection[str]) -> None:
    """Raise if the `bare` part of a cut has a column like x-midplane, which reads as arithmetic."""
    for name in sorted(name for name in columns if "-" in name or " " in name):
        if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", bare):
            raise UsageError(
                f"In the cut {expression!r}, put the column {name} in backticks: `{name}`. "
                f"{_IN_A_SHELL}"
            )


def _require_condition(step: Compute, fields: Schema) -> None:
    """Raise unless a step gives one truth a row, as far as one file's types tell."""
    if any(name not in fields or fields[name].all_null for name in step.reads):
        return
    result = fields_after([step], fields)[step.into]
    if result.dtype != "bool" or result.shape:
        raise UsageError(
            f"The cut {step.expression!r} gives {result}, and not one true or false a row. Compare "
            "columns of single values, as in 'abs(cotBeta) <= 1.5'."
        )


def require_columns(
    option: str, names: Sequence[str], where: Input, columns: Collection[str]
) -> None:
    """Raise if an option names a column that the input lacks."""
    for name in names:
        if name in columns or name.partition(".")[0] in columns or name in where.constants:
            continue  # a column, a member of one, or a folder's key
        labels = sorted(
            one
            for one in (*columns, *where.constants)
            if not (one.isdigit() or UNNAMED_INDEX.fullmatch(one))
        )
        near = closest(name, labels)
        advice = f"Did you mean {near!r}?" if near else f"Choose from {listing(labels, 20)}."
        raise DaskshardError(f"{where} has no column {name!r}, which `{option}` names. {advice}")
