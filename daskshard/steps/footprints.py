"""What a user's step did to the fields in a build, so that later it holds up only those."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pydantic

from daskshard.core.declarations import as_data, checker, explain
from daskshard.core.schema import Schema
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.chain import fields_along
from daskshard.steps.function import Function, made_up, parse_type
from daskshard.steps.pipeline import Pipeline
from daskshard.steps.touches import for_people, touch_counts, touched


@dataclass(frozen=True)
class Footprint:
    """What one step did to the flat fields. It names none that the step only handed on.

    Attributes
    ----------
    digest
        Of its code.
    writes
        The fields that it added or changed in any row, and the null masks that it removed.
    rewrites
        Further fields that it assigned the same values to. Other rows may come out changed.
    removes
        The fields that are gone after it.
    types
        Of the fields that it added or retyped, as `makes` states them.
    masks
        Those of them that are null masks, each with its field.
    order
        The fields after it, unless the old ones keep their order and the new ones follow.
    cut_down
        Whether it was taken from another dataset's job, for only some of the fields.
    """

    digest: str
    writes: tuple[str, ...] = ()
    rewrites: tuple[str, ...] = ()
    removes: tuple[str, ...] = ()
    types: dict[str, str] = field(default_factory=dict)
    masks: dict[str, str] = field(default_factory=dict)
    order: tuple[str, ...] = ()
    cut_down: bool = False

    def fields_after(self, before: Schema) -> Schema:
        """Return the flat fields after the step, given those before it."""
        made = {
            name: replace(parse_type(text), mask_of=self.masks.get(name))
            for name, text in self.types.items()
        }
        for name in made.keys() & before.keys():
            if before[name].shape == made[name].shape and made[name].fixed_size:
                made[name] = replace(made[name], sparse=before[name].sparse)
        after = {name: own for name, own in before.items() if name not in self.removes} | made
        return {name: after[name] for name in self.order if name in after} | after


def footprints_from_data(data: Mapping[str, Any], where: str) -> dict[int, Footprint]:
    """Return a manifest's `footprints`, by the steps' numbers."""
    try:
        footprints: dict[int, Footprint] = checker(dict[int, Footprint]).validate_python(data)
        for footprint in footprints.values():
            footprint.fields_after({})
    except (pydantic.ValidationError, UsageError) as error:
        cause = error if isinstance(error, UsageError) else explain(error, dict[int, Footprint])
        raise DaskshardError(f"The footprints in {where} are damaged: {cause}") from None
    return footprints


def recorded(
    pipeline: Pipeline, input_fields: Schema, changed: Mapping[str, int], earlier: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, int]]:
    """Return a manifest's `footprints`, and the counts in `changed` that are for people.

    `changed` is the sum of what `Pipeline.apply` counted in a build. `earlier` are the footprints
    of the dataset that it appends to, which the result takes in.
    """
    functions = {n: step for n, step in enumerate(pipeline.steps) if isinstance(step, Function)}
    if not functions:
        return {}, dict(changed)
    along = fields_along(pipeline.steps, input_fields)
    old, footprints = footprints_from_data(earlier, "the dataset"), {}
    for number, step in functions.items():
        names = touched(changed, number).union(old[number].writes if number in old else ())
        footprints[str(number)] = as_data(_footprint(step, along[number], along[number + 1], names))
    return footprints, for_people(changed)


def footprint_in_trial(step: Function, before: Schema, after: Schema) -> Footprint | None:
    """Return what a function does to made-up rows, or None if it fails on those."""
    rows = {name: made_up(own) for name, own in before.items()}
    try:
        with np.errstate(all="ignore"):
            counts = touch_counts(0, rows, step.apply(rows, Counter()))
    except DaskshardError:
        return None
    return _footprint(step, before, after, touched(counts, 0))


def _footprint(step: Function, before: Schema, after: Schema, changed: set[str]) -> Footprint:
    retyped = {
        name: replace(own, unit=None)
        for name, own in after.items()
        if name not in before or replace(before[name], unit=own.unit) != own
    }
    removes = tuple(name for name in before if name not in after)
    written = changed.union(retyped, step.makes, step.known_writes)
    writes = [name for name in after if name in written]
    writes += [name for name in removes if before[name].mask_of in after]
    footprint = Footprint(
        step.digest,
        tuple(writes),
        tuple(name for name in step.rewrites(before) if name in after and name not in written),
        removes,
        {name: str(own) for name, own in retyped.items()},
        {name: own.mask_of for name, own in retyped.items() if own.mask_of},
        cut_down=step.is_cut_down(before, after),
    )
    in_order = list(footprint.fields_after(before)) == list(after)
    return footprint if in_order else replace(footprint, order=tuple(after))
