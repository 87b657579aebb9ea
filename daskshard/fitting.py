"""Chains of steps: applying them, and giving those that need statistics their values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeGuard

from daskshard.batch import Batch
from daskshard.declarations import as_data
from daskshard.errors import DaskshardError
from daskshard.schema import Schema, empty_batch, schema_of
from daskshard.steps.base import ITEM_MARK, MARKS, ROW_MARK, Changed, FieldStep, FittedStep, Step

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

    `batch` has been through the steps before `first`. A step whose input comes from an unfitted
    one has to wait for another pass.
    """
    summaries = {}
    waiting: set[str] = set()
    last = max((number for number, step in enumerate(steps) if unfitted(step)), default=-1)
    for number in range(first, last + 1):
        step = steps[number]
        if step.reads is None and waiting:
            break
        fields = _owners((*(step.reads or ()), *(step.writes or ())))
        if fields & waiting:
            waiting |= fields
        elif unfitted(step):
            summaries[number] = step.summarize(batch)
            waiting |= fields
        else:
            batch = step.apply(batch, Counter())
    return summaries


def _owners(names: Iterable[str]) -> set[str]:
    """The fields, with each mark counted as the field that it marks, since steps move both."""
    return {name.removesuffix(ITEM_MARK).removesuffix(ROW_MARK) for name in names}


def fit_steps(
    steps: Steps, summaries: dict[int, Any]
) -> tuple[Steps, list[dict[str, Any]], list[str]]:
    """The steps with the summarized ones fitted, what those measured, and their warnings."""
    fitted, statistics, notes = list(steps), [], list[str]()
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
        marks = old.marks if old.marks in after else None
        after[name] = replace(new, unit=old.unit if old.dtype == new.dtype else None, marks=marks)
    sources = (step.field,) if isinstance(step, FieldStep) else step.reads or ()
    for name in after.keys() & set(step.writes or ()) if sources else ():
        units = {before[source].unit for source in sources}
        if step.keeps_units and len(units) == 1 and after[name].numpy_dtype.kind in "iu":
            after[name] = replace(after[name], unit=units.pop())
        for end in MARKS:
            if name + end in after and any(
                before[s + end].marks for s in sources if s + end in before
            ):
                after[name + end] = replace(after[name + end], marks=name)
    return after


def adopt_steps(steps: Steps, theirs: Steps, where: str) -> Steps:
    """Give each unfitted step the values of its match among another dataset's fitted steps."""
    adopted = list(steps)
    for number, step in enumerate(steps):
        if not unfitted(step):
            continue
        rank = len(_like(step, steps[:number]))
        matches = _like(step, theirs)
        if rank >= len(matches) or unfitted(match := theirs[matches[rank]]):
            raise DaskshardError(
                f"{where} has no statistics for {step.type} of {step.field!r}. "
                "Take them from a dataset that was built with the same options."
            )
        for option in step.must_match:
            if (asked := getattr(step, option)) != (found := getattr(match, option)):
                raise DaskshardError(
                    f"{where} fitted {step.type} of {step.field!r} with {option} {as_data(found)}, "
                    f"and this job asks for {as_data(asked)}. Build both with the same options."
                )
        ours = _history(step.field, adopted[:number])
        other = _history(step.field, theirs[: matches[rank]])
        if ours != other:
            there, here = _differing(other, ours)
            raise DaskshardError(
                f"{where} measured {step.field!r} after {there}, and this job would use "
                f"that after {here}. Build both with the same options."
            )
        adopted[number] = step.adopt(match)
    return tuple(adopted)


def _like(step: FittedStep, steps: Sequence[Step]) -> list[int]:
    return [
        number
        for number, other in enumerate(steps)
        if isinstance(other, type(step)) and other.field == step.field
    ]


def lineage(field: str, steps: Sequence[Step]) -> list[Step]:
    """The steps that the values of a field went through, or that made it, in order."""
    found: list[Step] = []
    needed: set[str] | None = _owners([field])
    for step in reversed(steps):
        if step.writes is None or (
            step.writes and (needed is None or needed & _owners(step.writes))
        ):
            found.append(step)
            needed = None if needed is None or step.reads is None else needed | _owners(step.reads)
    return found[::-1]


def _history(field: str, steps: Sequence[Step]) -> list[dict[str, Any]]:
    """A field's lineage as data, but for options that decide no value in the training rows."""
    return [
        {key: value for key, value in as_data(step).items() if key not in ("folder", "unknown")}
        for step in lineage(field, steps)
    ]


def _differing(*histories: list[dict[str, Any]]) -> list[str]:
    """Two histories in words that tell them apart."""
    names = [", ".join(step["type"] for step in steps) or "no other step" for steps in histories]
    if names[0] != names[1]:
        return names
    pair = next((one, other) for one, other in zip(*histories, strict=True) if one != other)
    key = next(key for key in pair[0] | pair[1] if pair[0].get(key) != pair[1].get(key))
    return [f"{step['type']} with {key} {step.get(key, 'unset')!s:.80}" for step in pair]
