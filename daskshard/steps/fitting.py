"""Chains of steps: applying them, and giving those that need statistics their values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from daskshard.core.batch import Batch
from daskshard.core.declarations import as_data
from daskshard.errors import DaskshardError
from daskshard.steps.base import Changed, FittedStep, Step
from daskshard.steps.chains import Steps, lineage, owners, unfitted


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
        fields = owners((*(step.reads or ()), *(step.writes or ())))
        if fields & waiting:
            waiting |= fields
        elif unfitted(step):
            summaries[number] = step.summarize(batch)
            waiting |= fields
        else:
            batch = step.apply(batch, Counter())
    return summaries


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
