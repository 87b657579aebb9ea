"""Steps change rows one by one. Those that need statistics are fitted on the training rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import pydantic

from daskshard.declarations import explain
from daskshard.errors import DaskshardError
from daskshard.steps.base import Step
from daskshard.steps.fields import Drop
from daskshard.steps.scaling import ScaleByPercentile, ScaleNonzero, Standardize
from daskshard.steps.shapes import Transpose
from daskshard.steps.values import Cast, LogCompress

__all__ = [
    "Cast",
    "Drop",
    "LogCompress",
    "ScaleByPercentile",
    "ScaleNonzero",
    "Standardize",
    "Transpose",
]

AnyStep = Annotated[
    Cast | Drop | LogCompress | ScaleByPercentile | ScaleNonzero | Standardize | Transpose,
    pydantic.Field(discriminator="type"),
]


def steps_from_data(data: Sequence[dict[str, Any]], where: str) -> tuple[Step, ...]:
    """The steps that a dataset lists. Nothing that they name is imported."""
    try:
        return tuple(pydantic.TypeAdapter(list[AnyStep]).validate_python(data))
    except pydantic.ValidationError as error:
        raise DaskshardError(f"{where} lists a step that is damaged: {explain(error)}") from None
