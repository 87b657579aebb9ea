"""Steps change rows one by one. Those that need statistics are fitted on the training rows."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import pydantic

from daskshard.core.declarations import checker
from daskshard.core.mistakes import Mistake, find_mistake
from daskshard.errors import DaskshardError
from daskshard.steps.base import Step
from daskshard.steps.clip_and_fill import Clip, FillMissing
from daskshard.steps.compute import Compute
from daskshard.steps.fields import Copy, Drop, Rename, Stack
from daskshard.steps.function import Function
from daskshard.steps.lookup import Lookup
from daskshard.steps.noise import GaussianNoise
from daskshard.steps.nonzero import ScaleNonzero
from daskshard.steps.pad import Pad
from daskshard.steps.rows import ArgMax, AxisLength, Gradient, Reduce, ScaleRows
from daskshard.steps.scaling import (
    ScaleByMaximum,
    ScaleByPercentile,
    ScaleMinMax,
    ScaleRobust,
    Standardize,
)
from daskshard.steps.shapes import Reshape, Select, Transpose, Trim
from daskshard.steps.thresholds import Digitize, Threshold
from daskshard.steps.values import Cast, Log10, LogCompress
from daskshard.steps.vocabulary import Vocabulary
from daskshard.steps.weight import Weight

# The one list of the steps: jobs, job files and the reference take these, and no others.
__all__ = [
    "ArgMax",
    "AxisLength",
    "Cast",
    "Clip",
    "Compute",
    "Copy",
    "Digitize",
    "Drop",
    "FillMissing",
    "Function",
    "GaussianNoise",
    "Gradient",
    "Log10",
    "LogCompress",
    "Lookup",
    "Pad",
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
    "Threshold",
    "Transpose",
    "Trim",
    "Vocabulary",
    "Weight",
]


def _as_step(step: Any) -> Any:
    """Take a user's function for a step, but not a class, whose call was forgotten."""
    return Function(step) if callable(step) and not isinstance(step, type) else step


if TYPE_CHECKING:
    AnyStep: TypeAlias = Step
else:
    AnyStep = Annotated[
        functools.reduce(operator.or_, [globals()[name] for name in __all__]),
        pydantic.Field(discriminator="type"),
        pydantic.BeforeValidator(_as_step),
    ]


def steps_from_data(data: Sequence[dict[str, Any]], where: str) -> tuple[Step, ...]:
    """Return the steps that a dataset lists. Nothing that they name is imported."""
    try:
        return tuple(checker(list[AnyStep]).validate_python(data))
    except pydantic.ValidationError as error:
        place, text = find_mistake(error, list[AnyStep])
        cause = Mistake(("steps", *place), text)
        raise DaskshardError(f"{where} lists a step that is damaged: {cause}") from None
