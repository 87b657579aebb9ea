"""Steps change rows one by one. Those that need statistics are fitted on the training rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import pydantic

from daskshard.declarations import explain
from daskshard.errors import DaskshardError
from daskshard.steps.base import Step
from daskshard.steps.fields import Copy, Drop, Rename, Stack
from daskshard.steps.nonzero import ScaleNonzero
from daskshard.steps.repairs import Clip, FillMissing
from daskshard.steps.rows import ArgMax, AxisLength, Gradient, Reduce, ScaleRows
from daskshard.steps.scaling import (
    ScaleByMaximum,
    ScaleByPercentile,
    ScaleMinMax,
    ScaleRobust,
    Standardize,
)
from daskshard.steps.shapes import Reshape, Select, Transpose, Trim
from daskshard.steps.values import Cast, Log10, LogCompress

__all__ = [
    "ArgMax",
    "AxisLength",
    "Cast",
    "Clip",
    "Copy",
    "Drop",
    "FillMissing",
    "Gradient",
    "Log10",
    "LogCompress",
    "Reduce",
    "Rename",
    "Reshape",
    "ScaleByMaximum",
    "ScaleByPercentile",
    "ScaleMinMax",
    "ScaleNonzero",
    "ScaleRobust",
    "ScaleRows",
    "Select",
    "Stack",
    "Standardize",
    "Transpose",
    "Trim",
]

AnyStep = Annotated[
    ArgMax
    | AxisLength
    | Cast
    | Clip
    | Copy
    | Drop
    | FillMissing
    | Gradient
    | Log10
    | LogCompress
    | Reduce
    | Rename
    | Reshape
    | ScaleByMaximum
    | ScaleByPercentile
    | ScaleMinMax
    | ScaleNonzero
    | ScaleRobust
    | ScaleRows
    | Select
    | Stack
    | Standardize
    | Transpose
    | Trim,
    pydantic.Field(discriminator="type"),
]


def steps_from_data(data: Sequence[dict[str, Any]], where: str) -> tuple[Step, ...]:
    """The steps that a dataset lists. Nothing that they name is imported."""
    try:
        return tuple(pydantic.TypeAdapter(list[AnyStep]).validate_python(data))
    except pydantic.ValidationError as error:
        raise DaskshardError(f"{where} lists a step that is damaged: {explain(error)}") from None
