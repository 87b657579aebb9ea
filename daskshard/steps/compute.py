"""A field from an expression of others."""

from __future__ import annotations

from typing import Literal

from daskshard.core.declarations import declaration, tag
from daskshard.steps.base import Step


@declaration
class Compute(Step):
    """A field from an expression of others."""

    into: str
    expression: str
    type: Literal["compute"] = tag("compute")
