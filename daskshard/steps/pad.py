"""Lists of one length, with a mask."""

from __future__ import annotations

from typing import Literal

from daskshard.core.declarations import Count, Names, declaration, tag
from daskshard.steps.base import Step


@declaration
class Pad(Step):
    """Lists of one length, with a mask."""

    fields: Names
    length: Count
    type: Literal["pad"] = tag("pad")
