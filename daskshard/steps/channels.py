"""The names of a field's channels, which follow from the steps that made it."""

from __future__ import annotations

from collections.abc import Sequence

from daskshard.core.schema import Schema
from daskshard.steps.base import Step


def channel_names(steps: Sequence[Step], input_fields: Schema) -> dict[str, tuple[str, ...]]:
    """Return the names along the last axis of each field that has any after the steps."""
    return {}
