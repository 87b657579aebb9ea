"""A user's rows as the batch that a build would have read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Ragged,
    null_items_of,
    null_rows_of,
    row_count,
    unmasked,
    values_of,
    with_masks,
)
from daskshard.core.calls import off_device, shown
from daskshard.core.missing import Mask, mask_fields
from daskshard.core.schema import Field, Schema
from daskshard.core.wording import closest, counted, listing
from daskshard.errors import DaskshardError, UsageError
from daskshard.inference.input_types import Misfit, typed
from daskshard.inference.parts import Part
from daskshard.inference.raw import Given, Raw
from daskshard.steps.noise import noisy_fields

Advice = Callable[[set[str]], str]
"""Gives a sentence on how to do without some inputs, or nothing."""


class LackingInputs(DaskshardError):
    """The rows don't have the input fields `names`."""

    names: list[str]


class Rows(NamedTuple):
    """Some of the rows, at `places` or all. With a `misfit`, they are wider than the input was."""

    batch: Batch
    places: Array | None = None
    misfit: str | None = None
    numbers: Array | None = None  # that decide their noise


def read_rows(data: object, part: Part, advice: Advice) -> list[Rows]:
    """Return the inputs of a part. Rows that don't fit their types come apart from the others.

    So the bits of a row that fits never depend on its neighbours.
    """
    raw, classes = Raw(data, part.saved.tensors), part.saved.classes
    fields = part.inputs | part.optional
    given: dict[str, Given] = {}
    batch: Batch = {}
    misfits: list[Misfit] = []
    for name, field in fields.items():
        try:
            if (own := raw.field(name, field)) is None:
                continue
            given[name] = own = _with_masks(raw, name, own, field)
            batch[name], misfit = typed(name, own, field, classes.get(name))
        except DaskshardError as error:
            raise DaskshardError(f"{error} {advice({name})}".rstrip()) from None
        if misfit:
            misfits.append(misfit)
    if lacking := [name for name in part.inputs if name not in batch]:
        text = " ".join(_lacking(raw, lacking, part))
        failure = LackingInputs(f"{text} {advice(set(lacking))}".rstrip())
        failure.names = lacking
        raise failure
    _require_one_length(batch)
    if not misfits:
        return [Rows(batch)]
    if part.runs_user_code:  # which was written for the input's types
        raise DaskshardError(misfits[0].cause)
    return list(_apart(given, fields, misfits, part))


def numbered(groups: list[Rows], part: Part, noise: object) -> list[Rows]:
    """Give rows the numbers that a user passed as `noise`, if a step needs them."""
    if not (noisy := noisy_fields(part.steps)):
        return groups
    count = sum(row_count(rows.batch) for rows in groups)
    fix = (
        f"Give noise= a whole number from 0 up for each of the {counted(count, 'row')}, such as "
        "its row_id, or noise=False for rows that have noise of their own."
    )
    if noise is None:
        raise UsageError(f"The noise of {noisy[0]!r} follows from each row's number. {fix}")
    numbers = np.asarray(off_device(noise))
    are_whole = numbers.dtype.kind in "iu" or not numbers.size
    if not are_whole or numbers.shape != (count,) or (numbers < 0).any():
        raise UsageError(f"noise is {shown(noise)}. {fix}")
    numbers = numbers.astype(np.int64)
    return [
        rows._replace(numbers=numbers if rows.places is None else numbers[rows.places])
        for rows in groups
    ]


def _apart(
    given: dict[str, Given], fields: Schema, misfits: list[Misfit], part: Part
) -> Iterator[Rows]:
    """Yield the rows that fit, and the others by the fields in which they don't."""
    kinds, kind_of_row = np.unique([own.rows for own in misfits], axis=1, return_inverse=True)
    for kind in range(kinds.shape[1]):
        places, batch, causes = np.flatnonzero(kind_of_row == kind), {}, []
        for name, (column, unit) in given.items():
            some = Given(column[places], unit)
            batch[name], misfit = typed(name, some, fields[name], part.saved.classes.get(name))
            causes += [misfit.cause] if misfit else []
        yield Rows(batch, places, " ".join(causes[:3]) or None)


def _with_masks(raw: Raw, name: str, given: Given, field: Field) -> Given:
    """Take in null masks that come under their written names, so that no filler is a value."""
    column = given.column
    for mask_name, mask in mask_fields(name, field):
        if (found := raw.direct(mask_name, mask)) is None:
            continue
        flags, _ = typed(mask_name, found, mask)
        _require_one_length({name: column, mask_name: flags})
        null_rows, null_items = null_rows_of(column), null_items_of(column)
        if mask_name == Mask(name, of_items=False).name:
            null_rows = values_of(flags) | (False if null_rows is None else null_rows)
        else:
            null_items = _item_mask(name, column, values_of(flags))
        column = with_masks(unmasked(column), null_rows, null_items)
    return Given(column, given.unit)


def _item_mask(name: str, column: Column, flags: Array) -> Array | Ragged:
    values, known = values_of(column), null_items_of(column)
    if flags.size != values.size:
        raise DaskshardError(f"The null mask of {name!r} must have a flag for each of its values.")
    flags = flags.reshape(values.shape) | (False if known is None else values_of(known))
    data = unmasked(column)
    return Ragged(flags, data.offsets) if isinstance(data, Ragged) else flags


def _require_one_length(batch: Batch) -> None:
    if len(set(map(len, batch.values()))) < 2:
        return
    by_length: dict[int, list[str]] = {}
    for name, column in batch.items():
        by_length.setdefault(len(column), []).append(repr(name))
    counts = (f"{counted(n, 'row')} in {listing(names, 4)}" for n, names in by_length.items())
    raise DaskshardError(
        f"The inputs differ in length: {listing(counts, 4)}. Give each the same rows, along its "
        "first axis."
    )


def _lacking(raw: Raw, names: list[str], part: Part) -> Iterator[str]:
    """Yield the sentences that name the inputs which aren't there."""
    tensors = part.saved.tensors
    spelled = (
        f"{name!r} (or its columns {listing(map(repr, raw.lacking_columns(name)), 4)})"
        if name in tensors
        else repr(name)
        for name in names
    )
    yield f"The rows lack {listing(spelled)}."
    spare = [name for name in raw.names if name not in part.saved.input_fields]
    if near := closest(names[0], spare):
        yield f"They have {near!r}: rename that if it is meant."
