"""Which rows a pipeline's filters keep, and what its derived fields are in those."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import Array, Batch, take
from daskshard.core.schema import Schema
from daskshard.steps.chain import Lineage
from daskshard.steps.pipeline import Pipeline, RowFilter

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
    """

    pipeline: Pipeline
    schema: Schema

    @cached_property
    def _lineage(self) -> Lineage:
        return Lineage.of(self.pipeline.steps[: self.pipeline.derived], self.schema)

    def _numbers_behind(self, names: Iterable[str]) -> list[int]:
        return self._lineage.numbers_behind(names, self.pipeline.steps[: self.pipeline.derived])

    def _with_filtered(self, names: Collection[str]) -> list[str]:
        return [*names, *(name for one in self.pipeline.filters for name in one.reads)]

    def inputs(self, names: Collection[str] = ()) -> Schema:
        """Return the input fields that the filters, and some further fields, come from."""
        needed = self._with_filtered(names)
        for number in self._numbers_behind(needed):
            if (reads := self.pipeline.steps[number].reads) is None:
                return self.schema
            needed += reads
        fields = self._lineage.fields(needed)
        return {name: field for name, field in self.schema.items() if name in fields}

    def select(
        self, batch: Batch, kept: Array, names: Collection[str] = (), watch: Watch = unwatched
    ) -> Selected:
        """Filter the `kept` rows of a batch that has the `inputs` for the fields `names`."""
        view = {name: batch[name] for name in self.inputs(names)}
        waiting = self._numbers_behind(self._with_filtered(names))
        places, dropped = np.arange(len(kept)), Counter[str]()
        for row_filter in self.pipeline.filters:
            last = max(self._numbers_behind(row_filter.reads), default=-1)
            if due := [number for number in waiting if number <= last]:
                view, places = self._derive(view, kept, due), places[kept]
                kept, waiting = kept[kept], waiting[len(due) :]
            watch(row_filter, view)
            passed = row_filter.keep(view)
            dropped[row_filter.cause] += int(np.count_nonzero(kept & ~passed))
            kept = kept & passed
        wanted = self._lineage.fields(names)
        if not waiting:  # so that a wide field which only a filter read isn't copied
            view = {name: column for name, column in view.items() if name in wanted}
        return Selected(places[kept], self._derive(view, kept, waiting), dict(+dropped))

    def _derive(self, batch: Batch, kept: Array, numbers: list[int]) -> Batch:
        """Return the `kept` rows after the steps of these numbers."""
        batch = take(batch, kept)
        for number in numbers:
            step = self.pipeline.steps[number]
            if step.reads is not None:  # a step that was passed over may have freed its names
                stale = set(step.writes or ()) - set(step.reads)
                batch = {name: column for name, column in batch.items() if name not in stale}
            # A step that reads no field must still learn the number of rows.
            batch, _ = self.pipeline.apply(batch or {"\0": kept[kept]}, number, number + 1)
        return batch
