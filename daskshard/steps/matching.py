"""Which of another dataset's steps measured what a step of this job would."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from daskshard.core.declarations import as_data
from daskshard.errors import DaskshardError
from daskshard.steps.base import Step
from daskshard.steps.chain import Lineage
from daskshard.steps.fitting import FittedStep


def find_match(
    step: FittedStep, before: Sequence[Step], theirs: Sequence[Step], lineage: Lineage, where: str
) -> FittedStep:
    """Return the step among `theirs` whose values `step` may take, or say why there is none.

    The steps `before` it must be fitted. `where` names the other dataset.
    """
    rank, candidates = len(_alike(step, before)), _alike(step, theirs)
    if rank >= len(candidates) or not candidates[rank][1].fitted:
        raise DaskshardError(
            f"{where} has no statistics for {step.type} of {step.field!r}. "
            "Take them from a dataset that was built with the same options."
        )
    number, match = candidates[rank]
    for option in step.measuring_options:
        asked, found = (getattr(own.in_one_spelling(), option) for own in (step, match))
        if asked != found:
            raise DaskshardError(
                f"{where} fitted {step.type} of {step.field!r} with {option} {as_data(found)}, "
                f"and this job asks for {as_data(asked)}. Build both with the same options."
            )
    for name in step.reads:
        our_history = _as_history(lineage.steps_behind(name, before))
        their_history = _as_history(lineage.steps_behind(name, theirs[:number]))
        if our_history != their_history:
            there, here = _tell_apart(their_history, our_history)
            what = repr(name) if name == step.field else f"{step.field!r} with {name!r}"
            raise DaskshardError(
                f"{where} measured {what} after {there}, and this job would use "
                f"that after {here}. Build both with the same options."
            )
    return match


def needs_match(step: FittedStep, theirs: Sequence[Step]) -> bool:
    """Tell whether a step takes its values from `theirs`. One that only measures may do without."""
    return not step.only_measures or bool(_alike(step, theirs))


def with_their_options(step: FittedStep, theirs: Sequence[Step]) -> FittedStep:
    """Return the step with the measuring options of the first of its kind among `theirs`."""
    candidates = _alike(step, theirs)
    if not candidates:
        return step
    _, match = candidates[0]
    return replace(step, **{option: getattr(match, option) for option in step.measuring_options})


def _alike(step: FittedStep, steps: Sequence[Step]) -> list[tuple[int, FittedStep]]:
    """Return the steps of the same type and field, with their numbers."""
    return [
        (number, other)
        for number, other in enumerate(steps)
        if isinstance(other, type(step)) and other.field == step.field
    ]


def _as_history(steps: Sequence[Step]) -> list[dict[str, Any]]:
    """Return steps as data, with only the options that decide values in the training rows."""
    return [
        {key: value for key, value in as_data(step).items() if key not in step.incidental_options}
        for step in (own.in_one_spelling() for own in steps)
    ]


def _tell_apart(*histories: list[dict[str, Any]]) -> list[str]:
    """Describe two histories by their steps, or else by the first option that differs."""
    names = [", ".join(step["type"] for step in steps) or "no other step" for steps in histories]
    if names[0] != names[1]:
        return names
    one, other = next(pair for pair in zip(*histories, strict=True) if pair[0] != pair[1])
    key = next(key for key in one | other if one.get(key) != other.get(key))
    return [f"{step['type']} with {key} {step.get(key, 'unset')!s:.80}" for step in (one, other)]
