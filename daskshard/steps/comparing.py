"""Two jobs' steps as `statistics_from` compares them: a user's own writes what it touches."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from daskshard.core.schema import Schema
from daskshard.errors import DaskshardError
from daskshard.steps.base import Step
from daskshard.steps.chain import fields_along
from daskshard.steps.footprints import Footprint, footprint_in_trial
from daskshard.steps.function import Function
from daskshard.steps.stored import StoredFunction


class _Compared(StoredFunction):
    """A user's step that is only compared, and never run."""

    touches: tuple[str, ...] | None

    @property
    def writes(self) -> tuple[str, ...] | None:
        return self.touches


def as_compared(
    ours: Sequence[Step],
    theirs: Sequence[Step],
    input_fields: Schema,
    real: Mapping[int, Footprint],
) -> tuple[tuple[Step, ...], tuple[Step, ...]]:
    """Return a job's steps and a dataset's `stored_steps`, with the fields that functions touch.

    What the job's functions touch is found on made-up rows, which may miss some. So compare again
    when the job has run, and there are `real` footprints.
    """
    here, there = _open_ended(ours), _open_ended(theirs)
    our_fields = _touched(ours, input_fields, real) if here else {}
    their_fields = {number: step.writes for number, step in there.items()}
    # One function may touch other fields in other rows, which is no difference between the jobs.
    for group, their_group in _twins(here, there):
        known = [our_fields.get(n) for n in group] + [their_fields[n] for n in their_group]
        names = None if None in known else tuple({n for own in known for n in own or ()})
        our_fields |= dict.fromkeys(group, names)
        their_fields |= dict.fromkeys(their_group, names)
    return _with(ours, here, our_fields), _with(theirs, there, their_fields)


def _open_ended(steps: Sequence[Step]) -> dict[int, Function]:
    """Return the functions that don't state what they write, by their numbers."""
    return {
        n: step for n, step in enumerate(steps) if isinstance(step, Function) and not step.makes
    }


def _touched(
    steps: Sequence[Step], input_fields: Schema, real: Mapping[int, Footprint]
) -> dict[int, tuple[str, ...] | None]:
    """Return the fields that a job's functions touch, as far as they can be tried."""
    touched: dict[int, tuple[str, ...] | None] = {}
    try:
        along = fields_along(steps, input_fields)
    except DaskshardError:  # the plan reports it, with the input's name
        return touched
    for number, step in _open_ended(steps).items():
        if tried := footprint_in_trial(step, along[number], along[number + 1]):
            touched[number] = (*tried.writes, *tried.rewrites, *real.get(number, tried).writes)
    return touched


def _twins(
    ours: Mapping[int, Function], theirs: Mapping[int, Function]
) -> list[tuple[list[int], list[int]]]:
    """Group the functions that both sides run with the same options: by code, or else by name."""
    groups, paired = [], set[tuple[int, int]]()
    for identity in ("digest", "function"):
        alike: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, steps in enumerate((ours, theirs)):
            for number, step in steps.items():
                if (side, number) not in paired:
                    key = json.dumps([getattr(step, identity), step.options], sort_keys=True)
                    alike[key][side].append(number)
        for group in filter(all, alike.values()):
            groups.append(group)
            paired |= {(side, number) for side in (0, 1) for number in group[side]}
    return groups


def _with(
    steps: Sequence[Step],
    functions: Mapping[int, Function],
    touched: Mapping[int, tuple[str, ...] | None],
) -> tuple[Step, ...]:
    compared = {n: _Compared.of(step, touches=touched.get(n)) for n, step in functions.items()}
    return tuple(compared.get(number, step) for number, step in enumerate(steps))
