"""One row on its way through the cuts and the steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskshard.core.batch import Batch, row_count
from daskshard.core.meaning.meaning import UNKNOWN, Meaning, Meanings
from daskshard.core.missing import expose_masks, fold_schema
from daskshard.core.schema import Schema
from daskshard.errors import DaskshardError
from daskshard.planning.choosing import Chooser, Rows
from daskshard.planning.splits import LEFT_OUT
from daskshard.report.tracing.result import Cut, Stage, Value, Values, same_values
from daskshard.steps import Vocabulary
from daskshard.steps.base import Step
from daskshard.steps.chain import Lineage, fields_along, meanings_after
from daskshard.steps.channels import channel_names
from daskshard.steps.pipeline import RowFilter
from daskshard.steps.stored import Withheld


class Way(NamedTuple):
    """A row's values as it was read, what each step did, and those known in the end."""

    as_read: Values
    stages: tuple[Stage, ...]
    final: Values


def fate_of(chooser: Chooser, row: Rows, fields: Schema, meanings: Meanings) -> int | Cut:
    """Return the split of the only one of some rows, or else the cut that drops it.

    The flat `fields` and the `meanings` are those of the input.
    """
    seen: Batch = {}

    def watch(row_filter: RowFilter, batch: Batch) -> None:
        # Later filters are shown the row too, though an earlier one has dropped it.
        if batch and row_count(batch) and not seen and not row_filter.keep(batch)[0]:
            seen.update(_named(batch, row_filter.reads))

    chosen = chooser.choose(row, watch=watch)
    if len(chosen.splits):
        return int(chosen.splits[0])
    (cause,) = chosen.dropped
    if row.splits[0] == LEFT_OUT:
        return Cut(cause, {})
    if not seen and chooser.rule and (balance := chooser.rule.split.balance):
        seen = _named(chooser.candidates(row)[0].fields, [balance])
    pipeline = chooser.selection.pipeline
    derive = pipeline.steps[: pipeline.derived]
    along = _typed_along(derive, fields)
    return Cut(cause, _values(seen, along[-1], meanings_after(derive, meanings)))


def steps_before(cut: Cut, chooser: Chooser) -> int:
    """Return how many steps lead up to the values that a cut saw."""
    pipeline, schema = chooser.selection.pipeline, chooser.selection.schema
    derive = pipeline.steps[: pipeline.derived]
    behind = Lineage.of(derive, schema).numbers_behind(cut.seen, derive) if cut.seen else []
    return max(behind, default=-1) + 1


def follow(
    batch: Batch,
    row_id: int,
    fields: Schema,
    meanings: Meanings,
    steps: Sequence[Step],
    entries: Sequence[dict[str, Any]],
) -> Way:
    """Take a row through steps, of which a manifest has these `entries`.

    A step that can't be run holds up just the fields that it writes, and what needs those.
    """
    along, lineage = _typed_along(steps, fields), Lineage.of(steps, fold_schema(fields))
    as_read = values = _values(batch, fields, meanings)
    stages: list[Stage] = []
    unknown: set[str] = set()
    for number, step in enumerate(steps):
        stage = Stage(number, entries[number])
        reads = set(values) | unknown if step.reads is None else lineage.fields(step.reads)
        try:
            result = None if reads & unknown else _applied(step, batch, row_id, along[number])
        except DaskshardError as error:
            result, stage = None, replace(stage, error=error)
        if number + 1 == len(along):  # not even the types of its results are known
            stages += [replace(stage, ran=False)]
            stages += [Stage(n, entries[n], ran=False) for n in range(number + 1, len(steps))]
            return Way(as_read, tuple(stages), {})
        after = along[number + 1]
        written = set(after) if step.writes is None else lineage.fields(step.writes)
        if result is None:
            stage = replace(stage, ran=not written and stage.error is None)
            result = {n: column for n, column in batch.items() if n in after and n not in written}
        meanings = _meanings_after(step, meanings)
        made = {name: column for name, column in result.items() if column is not batch.get(name)}
        new = _values(made, after, meanings)
        changed = {name: own for name, own in new.items() if not _is_same(own, values.get(name))}
        removed = tuple(name for name in (*values, *sorted(unknown)) if name not in after)
        changed = _with_channels(changed, steps[: number + 1], fields)
        spoiled = _spoiled(changed, values, None if step.reads is None else reads)
        stages.append(replace(stage, changed=changed, removed=removed, spoiled=spoiled))
        values = {name: new[name] if name in new else values[name] for name in result}
        batch = result
        unknown = {name for name in after.keys() - batch.keys() if not after[name].mask_of}
    return Way(as_read, tuple(stages), values)


def _applied(step: Step, batch: Batch, row_id: int, fields: Schema) -> Batch:
    with np.errstate(all="ignore"):
        return step.for_rows(np.array([row_id])).apply(batch, Counter(), list(fields))


def _typed_along(steps: Sequence[Step], fields: Schema) -> list[Schema]:
    """Return `fields_along`, up to any step of a user's whose types only its code would tell."""
    try:
        return fields_along(steps, fields)
    except Withheld:
        last = max(number for number, step in enumerate(steps) if step.runs_user_code)
        return _typed_along(steps[:last], fields)


def _named(batch: Batch, names: Iterable[str]) -> Batch:
    exposed, _ = expose_masks(batch, tuple(names))
    return {name: exposed[name] for name in names}


def _values(batch: Batch, fields: Schema, meanings: Meanings) -> Values:
    units = {name: fields[name].unit for name in batch if name in fields}
    return {
        name: Value.of(column, unit=units.get(name), meaning=meanings.get(name, UNKNOWN))
        for name, column in batch.items()
    }


def _meanings_after(step: Step, meanings: Meanings) -> Meanings:
    after = meanings_after([step], meanings)
    if isinstance(step, Vocabulary):
        names = {number: name for name, number in meanings.get(step.field, UNKNOWN).classes}
        labels = (
            names.get(one, one) if isinstance(one, int) else one for one in step.classes or ()
        )
        after[step.field] = Meaning(classes=tuple((str(one), n) for n, one in enumerate(labels)))
    return after


def _with_channels(changed: Values, steps: Sequence[Step], fields: Schema) -> Values:
    if not any(value.array.ndim for value in changed.values()):
        return changed
    channels = channel_names(steps, fields)
    return {name: replace(own, channels=channels.get(name, ())) for name, own in changed.items()}


def _is_same(value: Value, before: Value | None) -> bool:
    return (
        before is not None
        and same_values(value.array, before.array)
        and np.array_equal(value.missing, before.missing)
    )


def _spoiled(changed: Values, before: Values, reads: set[str] | None) -> tuple[str, ...]:
    """Return the fields that have a NaN or an infinity which the step didn't just hand on."""

    def is_new(name: str, flags: Any) -> bool:
        if reads is not None and not any(before[n].not_finite.any() for n in reads & before.keys()):
            return True
        if name not in before:
            return reads is None and not any(own.not_finite.any() for own in before.values())
        earlier = before[name].not_finite
        by_itself = reads is None or reads == {name}
        return by_itself and bool(flags.sum() > earlier.sum())

    flagged = {name: value.not_finite for name, value in changed.items()}
    return tuple(name for name, flags in flagged.items() if flags.any() and is_new(name, flags))
