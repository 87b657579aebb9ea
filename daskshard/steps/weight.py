"""Weights that even out classes."""

from __future__ import annotations

from typing import Literal

from daskshard.core.declarations import declaration, tag
from daskshard.steps.base import Step


@declaration
class Weight(Step):
    """Weights that even out classes."""

    field: str
    type: Literal["weight"] = tag("weight")
