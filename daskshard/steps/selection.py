"""Which rows a pipeline's filters keep, and what its derived fields are in those."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import (
    Array,
    Batch,
    Rows,
    concat,
    portions,
    row_count,
    take,
    values_of,
    with_zeros,
)
from daskshard.core.schema import Schema
from daskshard.errors import DaskshardError
from daskshard.steps.chain import Lineage
from daskshard.steps.pipeline import Pipeline, RowFilter

_NO_FIELD = "\0"
_TRIED_AGAIN = 1024  # rows

Watch = Callable[[RowFilter, Batch], None]
"""Is shown each filter with the rows that it tests."""


def unwatched(row_filter: RowFilter, batch: Batch) -> None:
    """The `Watch` of a pass that has no use for one."""


class Selected(NamedTuple):
    """The places of the rows that pass, their values of some fields, and the others by cause."""

    places: Array
    fields: Batch
    dropped: dict[str, int]


@dataclass(frozen=True)
class Selection:
    """The filters of a pipeline, for input rows of a `schema`.

    It derives only what is asked for, and only for the rows that earlier filters have kept, so a
    filter can spare a step the rows that it would fail on. The rows themselves go on as they were
    read, and meet the derived steps as they meet all others.

    Attributes
    ----------
    further
        Filters that come after the pipeline's own.
    rows_at_once
        How many rows are derived together, if not all that are given.
    """

    pipeline: Pipeline
    schema: Schema
    further: tuple[RowFilter, ...] = ()
    rows_at_once: int | None = None

    @cached_property
    def filters(self) -> dict[str, RowFilter]:
        """The filters in order, by cause. Long lists of values may read alike, and get numbers."""
        by_cause: dict[str, RowFilter] = {}
        for number, own in enumerate((*self.pipeline.filters, *self.further), 1):
            if by_cause.setdefault(own.cause, own) != own:
                by_cause[f"{own.cause} (filter {number})"] = own
        return by_cause

    @cached_property
    def _lineage(self) -> Lineage:
        return Lineage.of(self.pipeline.steps[: self.pipeline.derived], self.schema)

    def _numbers_behind(self, names: Iterable[str]) -> list[int]:
        return self._lineage.numbers_behind(names, self.pipeline.steps[: self.pipeline.derived])

    def _with_filtered(self, names: Collection[str]) -> list[str]:
        return [*names, *(name for one in self.filters.values() for name in one.reads)]

    def inputs(self, names: Collection[str] = ()) -> Schema:
        """Return the input fields that the filters, and some further fields, come from."""
        behind = self._numbers_behind(self._with_filtered(names))
        if any(self.pipeline.steps[number].reads is None for number in behind):
            return self.schema
        used = self._used(names)
        return {name: field for name, field in self.schema.items() if name in used}

    def _used(self, names: Collection[str]) -> set[str]:
        """Return the fields that filters, the steps behind them, and these names refer to."""
        used = self._with_filtered(names)
        for number in self._numbers_behind(used):
            used += self.pipeline.steps[number].reads or ()
        return self._lineage.fields(used).union(used)

    def select(
        self,
        batch: Batch,
        kept: Array,
        names: Collection[str] = (),
        watch: Watch = unwatched,
        touches: dict[str, int] | None = None,
        input_rows: Array | None = None,
    ) -> Selected:
        """Filter the `kept` rows of a batch that has the `inputs` for the fields `names`.

        `touches` gets the `touch_counts` of a user's steps, which only here see rows that fail.
        Random steps need `input_rows`, each row's number in the input.
        """
        touches, count = {} if touches is None else touches, len(kept)
        parts = portions(count, self.rows_at_once if self.pipeline.derived else None)
        if len(parts) == 1:
            return self._select(batch, kept, names, watch, touches, input_rows)
        found = [
            self._select(take(batch, own), kept[own], names, watch, touches, _at(input_rows, own))
            for own in parts
        ]
        return Selected(
            np.concatenate(
                [part.start + own.places for part, own in zip(parts, found, strict=True)]
            ),
            {name: concat([own.fields[name] for own in found]) for name in found[0].fields},
            dict(sum((Counter(own.dropped) for own in found), Counter[str]())),
        )

    def _select(
        self,
        batch: Batch,
        kept: Array,
        names: Collection[str],
        watch: Watch,
        touches: dict[str, int],
        input_rows: Array | None,
    ) -> Selected:
        view, used = {name: batch[name] for name in self.inputs(names)}, self._used(names)
        waiting = self._numbers_behind(self._with_filtered(names))
        places, dropped = np.arange(len(kept)), Counter[str]()
        for cause, row_filter in self.filters.items():
            if due := self._due(waiting, row_filter.reads):
                places = places[kept]
                view = self._derive(view, kept, due, used, touches, _at(input_rows, places))
                kept, waiting = kept[kept], [number for number in waiting if number not in due]
            watch(row_filter, view)
            passed = row_filter.keep(view)
            dropped[cause] += int(np.count_nonzero(kept & ~passed))
            kept = kept & passed
        wanted = self._lineage.fields(names).union(names)
        if not waiting:  # so that a wide field which only a filter read isn't copied
            view = {name: column for name, column in view.items() if name in wanted}
        places = places[kept]
        fields = self._derive(view, kept, waiting, used, touches, _at(input_rows, places))
        return Selected(places, fields, dict(+dropped))

    def _due(self, waiting: list[int], names: Iterable[str]) -> list[int]:
        """Return the waiting steps that some fields need, and those that must precede them."""
        due, read, written = list[int](), self._lineage.fields(names), set[str]()
        takes_all = False
        for number in reversed(waiting):
            step = self.pipeline.steps[number]
            reads, writes = (self._lineage.fields(own or ()) for own in (step.reads, step.writes))
            is_needed = takes_all or step.writes is None or writes & read
            is_overtaken = written and (step.reads is None or (reads | writes) & written)
            if is_needed or is_overtaken:
                due.insert(0, number)
                read, written = read | reads, written | writes
                takes_all = takes_all or step.reads is None
        return due

    def _derive(
        self,
        batch: Batch,
        kept: Array,
        numbers: list[int],
        used: set[str],
        touches: dict[str, int],
        input_rows: Array | None,
    ) -> Batch:
        """Return the `kept` rows, which are `input_rows`, after the numbered steps."""
        batch = take(batch, kept)
        for number in numbers:
            step = self.pipeline.steps[number]
            if step.reads is not None:  # a step that was passed over may have freed its names
                stale = set(step.writes or ()) - set(step.reads)
                batch = {name: column for name, column in batch.items() if name not in stale}
            # A step that reads no field must still learn the number of rows.
            made, counts = self.pipeline.apply(
                batch or {_NO_FIELD: kept[kept]}, number, number + 1, input_rows
            )
            if step.runs_user_code:
                touches |= counts
                self._check_repeatable(number, batch, {n: made[n] for n in used & made.keys()})
            batch = made if step.writes is None else batch | made  # waiting steps need what it used
            batch.pop(_NO_FIELD, None)
        return batch

    def _check_repeatable(self, number: int, batch: Batch, made: Batch) -> None:
        """Refuse a user's step that gives other values for some rows again, as it is to write."""
        some = slice(min(_TRIED_AGAIN, (row_count(batch) + 1) // 2))
        again, _ = self.pipeline.apply(take(batch, some), number, number + 1)
        for name, column in made.items():
            one, other = (values_of(with_zeros(own)) for own in (column[some], again[name]))
            if not _are_alike(one, other):
                raise DaskshardError(
                    f"Your step in `derive` gave other values of {name!r} for the same rows, so "
                    "the rows that are written wouldn't be those that filters and splits saw. Make "
                    "each value from its own row alone, and seed any randomness by a field."
                )


def _at(input_rows: Array | None, places: Rows) -> Array | None:
    return None if input_rows is None else input_rows[places]


def _are_alike(one: Array, other: Array) -> bool:
    """Compare values, but not the last bits of floats, which may depend on the number of rows."""
    if one.dtype.kind not in "fc" or one.shape != other.shape:
        return np.array_equal(one, other)
    size = float(np.abs(one[np.isfinite(one)]).max(initial=0))
    return np.allclose(one, other, rtol=0, atol=1e-5 * size, equal_nan=True)
