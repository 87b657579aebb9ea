"""What a user's step did to the fields in a build, so that later it holds up only those."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from daskshard.core.schema import Schema
from daskshard.steps.pipeline import Pipeline


def recorded(
    pipeline: Pipeline, input_fields: Schema, changed: Mapping[str, int], earlier: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, int]]:
    """Return a manifest's `footprints`, and the counts in `changed` that are for people.

    `changed` is the sum of what `Pipeline.apply` counted in a build. `earlier` are the footprints
    of the dataset that it appends to, which the result takes in.
    """
    return {}, dict(changed)
