"""What follows from a chain of steps without any row: its fields, and where they come from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeGuard

from daskshard.core.schema import ITEM_MARK, MARKS, ROW_MARK, Schema, empty_batch, schema_of
from daskshard.errors import DaskshardError
from daskshard.steps.base import FieldStep, FittedStep, Step

Steps: TypeAlias = "tuple[Step, ...]"


def unfitted(step: Step) -> TypeGuard[FittedStep]:
    return isinstance(step, FittedStep) and not step.fitted


def owners(names: Iterable[str]) -> set[str]:
    """The fields, with each mark counted as the field that it marks, since steps move both."""
    return {name.removesuffix(ITEM_MARK).removesuffix(ROW_MARK) for name in names}


def schema_after(steps: Steps, schema: Schema) -> Schema:
    """The fields that steps give, found by running them on no rows. It checks them too."""
    batch = empty_batch(schema)
    for step in steps:
        if unfitted(step):
            step = step.fit(step.summarize(batch)).step
        batch = step.apply(batch, Counter())
        schema = _with_meanings(step, schema, schema_of(batch))
    if not batch:
        raise DaskshardError("No field is left to write. Name at least one.")
    return dict(schema)


def _with_meanings(step: Step, before: Schema, after: Schema) -> Schema:
    """Carry over a step what arrays don't tell: units, and which fields are marks."""
    for name in after.keys() & before.keys() - set(step.writes or ()):
        old, new = before[name], after[name]
        marks = old.mask_of if old.mask_of in after else None
        after[name] = replace(new, unit=old.unit if old.dtype == new.dtype else None, mask_of=marks)
    sources = (step.field,) if isinstance(step, FieldStep) else step.reads or ()
    for name in after.keys() & set(step.writes or ()) if sources else ():
        units = {before[source].unit for source in sources}
        if step.keeps_units and len(units) == 1 and after[name].numpy_dtype.kind in "iu":
            after[name] = replace(after[name], unit=units.pop())
        for end in MARKS:
            if name + end in after and any(
                before[s + end].mask_of for s in sources if s + end in before
            ):
                after[name + end] = replace(after[name + end], mask_of=name)
    return after


def lineage(field: str, steps: Sequence[Step]) -> list[Step]:
    """The steps that the values of a field went through, or that made it, in order."""
    found: list[Step] = []
    needed: set[str] | None = owners([field])
    for step in reversed(steps):
        if step.writes is None or (
            step.writes and (needed is None or needed & owners(step.writes))
        ):
            found.append(step)
            needed = None if needed is None or step.reads is None else needed | owners(step.reads)
    return found[::-1]
