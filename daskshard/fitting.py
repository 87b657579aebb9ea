"""Chains of steps: applying them, and giving those that need statistics their values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeGuard

from daskshard.batch import Batch
from daskshard.declarations import as_data
from daskshard.errors import DaskshardError
from daskshard.schema import Schema, empty_batch, schema_of
from daskshard.steps.base import Changed, FieldStep, FittedStep, Step, column_named, missing_rows

Steps: TypeAlias = "tuple[Step, ...]"


def unfitted(step: Step) -> TypeGuard[FittedStep]:
    return isinstance(step, FittedStep) and not step.fitted


def plain_count(steps: Steps) -> int:
    """How many steps come before the first that needs statistics."""
    return next((number for number, step in enumerate(steps) if unfitted(step)), len(steps))


def apply_steps(steps: Steps, batch: Batch, changed: Changed) -> Batch:
    for step in steps:
        batch = step.apply(batch, changed)
    return batch


def summarize_steps(steps: Steps, batch: Batch, first: int = 0) -> dict[int, Any]:
    """Summaries, by step number, for each unfitted step whose input is already known.

    `batch` has been through the steps before `first`. A step that follows an unfitted one on the
    same field has to wait for another pass.
    """
    summaries = {}
    waiting: set[str] = set()
    last = max((number for number, step in enumerate(steps) if unfitted(step)), default=-1)
    for number in range(first, last + 1):
        step = steps[number]
        if not isinstance(step, FieldStep):
            if waiting:
                break
            batch = step.apply(batch, Counter())
        elif step.field in waiting:
            continue
        elif unfitted(step):
            summaries[number] = _summary(step, batch)
            waiting.add(step.field)
        else:
            batch = step.apply(batch, Counter())
    return summaries


def _summary(step: FittedStep, batch: Batch) -> Any:
    return step.summarize(column_named(batch, step.field), missing_rows(batch, step.field))


def fit_steps(
    steps: Steps, summaries: dict[int, Any]
) -> tuple[Steps, list[dict[str, Any]], list[str]]:
    """The steps with the summarized ones fitted, what those measured, and their warnings."""
    fitted, statistics, notes = list(steps), [], []
    for number, summary in sorted(summaries.items()):
        step = steps[number]
        assert isinstance(step, FittedStep)
        fit = step.fit(summary)
        fitted[number] = fit.step
        statistics.append({"step": number, "field": step.field, **fit.statistics})
        notes += fit.warnings
    return tuple(fitted), statistics, notes


def schema_after(steps: Steps, schema: Schema) -> Schema:
    """The fields that steps give, found by running them on no rows. It checks them too."""
    batch = empty_batch(schema)
    for step in steps:
        if unfitted(step):
            step = step.fit(_summary(step, batch)).step
        batch = step.apply(batch, Counter())
    if not batch:
        raise DaskshardError("No field is left to write. Name at least one.")
    after = schema_of(batch)
    scaled = {step.field for step in steps if isinstance(step, FieldStep)}
    for name in after.keys() & schema.keys() - scaled:
        if after[name] == replace(schema[name], unit=None, marks=None):
            after[name] = schema[name]
    return after


def adopt_steps(steps: Steps, theirs: Steps, where: str) -> Steps:
    """Give each unfitted step the values of its match among another dataset's fitted steps."""
    adopted = list(steps)
    for number, step in enumerate(steps):
        if not unfitted(step):
            continue
        rank = len(_like(step, steps[:number]))
        matches = _like(step, theirs)
        if rank >= len(matches):
            raise DaskshardError(
                f"{where} has no statistics for {step.type} of {step.field!r}. "
                "Take them from a dataset that was built with the same options."
            )
        ours, other = _history(step, steps[:number]), _history(step, theirs[: matches[rank]])
        if ours != other:
            raise DaskshardError(
                f"{where} measured {step.field!r} after {_names(other)}, and this job would use "
                f"that after {_names(ours)}. Build both with the same options."
            )
        adopted[number] = step.adopt(theirs[matches[rank]])
    return tuple(adopted)


def _like(step: FittedStep, steps: Sequence[Step]) -> list[int]:
    return [
        number
        for number, other in enumerate(steps)
        if isinstance(other, type(step)) and other.field == step.field
    ]


def _history(step: FittedStep, before: Sequence[Step]) -> list[dict[str, Any]]:
    """The earlier steps on the same field, but for fitted values."""
    return [
        {"type": other.type} if isinstance(other, FittedStep) else as_data(other)
        for other in before
        if isinstance(other, FieldStep) and other.field == step.field
    ]


def _names(history: list[dict[str, Any]]) -> str:
    return ", ".join(step["type"] for step in history) or "no other step"
