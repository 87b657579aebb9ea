"""Fields from a small table, by a key."""

from __future__ import annotations

from typing import Literal

from daskshard.core.declarations import Location, Names, declaration, tag
from daskshard.steps.base import Step


@declaration
class Lookup(Step):
    """Fields from a small table, by a key."""

    key: str
    table: Location
    fields: Names
    type: Literal["lookup"] = tag("lookup")
