"""What a job that takes another dataset's statistics does otherwise than that dataset's job."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from daskshard.core.declarations import as_data
from daskshard.core.missing import fold_schema
from daskshard.core.schema import Schema
from daskshard.core.wording import listing
from daskshard.steps.base import Step
from daskshard.steps.chain import Lineage
from daskshard.steps.fitting import FittedStep
from daskshard.steps.function import Function

Digests: TypeAlias = "Mapping[str, Sequence[str]]"
"""By a function's name, the digest of its code in each step that runs it."""

_SAME_STEPS = (
    "`statistics_from` only supplies fitted values, so give this job the same steps, such as "
    "with --standardize."
)


class Processing(NamedTuple):
    """What a job does to its rows.

    Attributes
    ----------
    steps
        With their values.
    fitted
        The numbers of the steps whose values the job left to a fit, or to another dataset.
    written
        The names of the fields that it writes.
    """

    steps: Sequence[Step]
    fitted: Collection[int]
    digests: Digests
    written: Collection[str]


class _Effect(NamedTuple):
    """A step, and as JSON text all that decides its result."""

    step: Step
    key: str


def warn_of_departures(
    ours: Processing, theirs: Processing, input_fields: Schema, where: str
) -> list[str]:
    """Warn of the fields that both jobs write, but after other steps, or that nothing is taken."""
    lineage = Lineage.of([*ours.steps, *theirs.steps], fold_schema(input_fields))
    shared = [n for n in ours.written if n in theirs.written and n not in lineage.masked_fields]
    here, there = _effects(ours), _effects(theirs)
    our_histories, their_histories = (_histories(shared, own, lineage) for own in (here, there))
    if differing := [name for name in shared if our_histories[name] != their_histories[name]]:
        difference = _difference(
            _behind(differing, here, lineage), _behind(differing, there, lineage), where
        )
        return [
            f"The steps behind {listing(map(repr, differing))} aren't those of {where}, so a model "
            f"of that dataset may misread the values. {difference}"
        ]
    fitted = [effect for number, effect in there.items() if number in theirs.fitted]
    if not ours.fitted and (unused := _without(fitted, here.values())):
        return [
            f"This job takes no statistics from {where}, which fitted {_names(unused)}. "
            f"{_SAME_STEPS}"
        ]
    return []


def _effects(processing: Processing) -> dict[int, _Effect]:
    """Return the steps that change something, by their numbers."""
    digests = {name: iter(own) for name, own in processing.digests.items()}
    effects = {}
    for number, step in enumerate(own.in_one_spelling() for own in processing.steps):
        options = _options(step)
        if isinstance(step, Function):  # known by its code, whatever its module is called
            options["function"] = next(digests[str(step.function)])
        if not step.only_measures:
            effects[number] = _Effect(step, json.dumps(options, sort_keys=True))
    return effects


def _options(step: Step) -> dict[str, Any]:
    """Return the options that decide the result of a step which has its values."""
    idle = step.incidental_options
    if isinstance(step, FittedStep):
        idle += step.percentile_options
    return {name: value for name, value in as_data(step).items() if name not in idle}


def _histories(names: list[str], effects: dict[int, _Effect], lineage: Lineage) -> dict[str, str]:
    """Digest all that each field went through. Steps that share no field may come in any order."""
    digests: dict[str, str] = {}
    of_others = ""  # the history of each field that isn't in `digests`
    for step, key in effects.values():
        if step.reads is None:
            sources = [of_others, sorted(digests.items())]
        else:
            sources = [digests.get(n, of_others) for n in sorted(lineage.fields(step.reads))]
        digest = hashlib.sha256(json.dumps([key, sources]).encode()).hexdigest()
        if step.writes is None:
            digests, of_others = {}, digest
        else:
            digests |= dict.fromkeys(lineage.fields(step.writes), digest)
    return {name: digests.get(name, of_others) for name in names}


def _behind(names: list[str], effects: dict[int, _Effect], lineage: Lineage) -> list[_Effect]:
    listed = list(effects.values())
    return [listed[n] for n in lineage.numbers_behind(names, [step for step, _ in listed])]


def _without(effects: Iterable[_Effect], others: Iterable[_Effect]) -> list[Step]:
    """Return the steps that are left when each of the `others` has cancelled one like it."""
    unmatched, left = Counter(key for _, key in others), []
    for step, key in effects:
        unmatched[key] -= 1
        if unmatched[key] < 0:
            left.append(step)
    return left


def _difference(ours: list[_Effect], theirs: list[_Effect], where: str) -> str:
    """Say how two lists of steps differ first, and what settles it."""
    lacking, extra = _without(theirs, ours), _without(ours, theirs)
    if lacking and (twins := [step for step in extra if _name(step) == _name(lacking[0])]):
        return _other_option(twins[0], lacking[0], where)
    if lacking:
        return f"That dataset was built with {_names(lacking)}, which this job lacks. {_SAME_STEPS}"
    if extra:
        return f"This job adds {_names(extra)}. Give both the same steps."
    pairs = zip(ours, theirs, strict=True)
    moved = next((own.step for own, other in pairs if own.key != other.key), ours[0].step)
    return f"They come in another order, from {_name(moved)} on. Give both one order."


def _other_option(ours: Step, theirs: Step, where: str) -> str:
    here, there = _options(ours), _options(theirs)
    option = next((name for name in there | here if here.get(name) != there.get(name)), None)
    if option is not None:
        return (
            f"The step {_name(ours)} has {option} {as_data(getattr(theirs, option))!s:.80} there, "
            f"but {as_data(getattr(ours, option))!s:.80} here. Give both the same options."
        )
    if not isinstance(ours, Function):  # such as 1 and 1.0, which give other types
        return f"The step {_name(ours)} has its values in other types. Give both the same options."
    return (
        f"The code of {ours.function} has changed since {where} was built, or since the statistics "
        "that it took were fitted. Go back to that code, or fit them again with --overwrite."
    )


def _name(step: Step) -> str:
    if isinstance(step, Function):
        return str(step.function)
    return f"{step.type} of {listing(map(repr, step.writes or ()))}"


def _names(steps: list[Step]) -> str:
    return listing(map(_name, steps), 4)
