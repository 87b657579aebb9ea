"""On a worker: apply the fitted steps to a shard's rows, and write its files."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskshard.cluster.activity import working_on
from daskshard.core.batch import Array, Batch, Masked, row_count
from daskshard.core.missing import flatten_batch
from daskshard.core.schema import field_of
from daskshard.core.statistics.profile import profile_fields, profile_input
from daskshard.engine.context import TaskContext
from daskshard.engine.output.checkpoints import FinishedShard
from daskshard.engine.tracing import finding_the_row
from daskshard.errors import DaskshardError, naming
from daskshard.format.breaks import with_breaks
from daskshard.format.columns import with_columns
from daskshard.format.frames import crc32c
from daskshard.format.groups import with_groups
from daskshard.format.layout import RecordFormat, index_name
from daskshard.format.manifest import Shard
from daskshard.format.shard import ShardEncoder
from daskshard.planning.series import within
from daskshard.planning.shards import PlannedShard
from daskshard.steps.pipeline import Pipeline

Waiting = Callable[[], AbstractContextManager[None]]


class ShardTask(NamedTuple):
    """A shard with its number, its first row through all splits, and its inputs in words."""

    number: int
    planned: PlannedShard
    start: int
    inputs: str

    @property
    def stop(self) -> int:
        return self.start + self.planned.records.rows


@dataclass(frozen=True, eq=False)
class ShardWriter:
    """Writes any of a build's so many `shards`. It doesn't grow with their number."""

    context: TaskContext
    pipeline: Pipeline
    format: RecordFormat
    shards: int
    split_rows: dict[str, int]
    indexed: bool
    group_by: str | None
    side_fields: tuple[str, ...]
    profiles_input: bool
    row_id: str | None

    def announce(self, task: ShardTask) -> None:
        working_on(f"the rows of {task.inputs} for {task.planned.name}")

    def finished(self, task: ShardTask) -> FinishedShard | None:
        """Return the shard, if a lost worker or an earlier attempt has written it."""
        self.announce(task)
        return self.context.checkpoints.load_shard(task.number, task.planned.name)

    def prepare(
        self,
        task: ShardTask,
        batch: Batch,
        breaks: Array,
        waiting: Waiting = contextlib.nullcontext,
    ) -> Callable[[], FinishedShard]:
        """Take the route's rows through the steps, and return the call that writes them.

        `breaks` are the rows of the output that start a block after rows that were left out.
        """
        planned, route = task.planned, self.context.route
        if row_count(batch) != planned.records.rows:
            raise DaskshardError(
                f"Dask gave {planned.name} other rows than were planned for it. This is a fault "
                "in daskshard: please report it."
            )
        flags = route.break_flags(batch)
        flags[within(breaks, task.start, task.stop)] = True
        batch, numbers = route.complete(batch), route.row_numbers(batch)
        ids, split_rows, before = self._ids(numbers), self.split_rows[planned.split], {}
        as_written = not self.pipeline.steps and not any(
            isinstance(column, Masked) for column in batch.values()
        )
        if self.profiles_input and not as_written:
            before = profile_input(batch, split_rows, task.number)
        apply = functools.partial(self.pipeline.apply, start=route.steps_before)
        with (
            finding_the_row(apply, batch, numbers, start=task.start),
            naming(f"{self.context.source.location}, in the rows for {planned.name}"),
        ):
            batch, changed = apply(batch, numbers=numbers)
        batch = _as_written(flatten_batch(batch) | ids, self.format)
        after = profile_fields(batch, split_rows, task.number)
        if self.profiles_input and as_written:
            before = {name: own for name, own in after.items() if name not in ids}

        def write() -> FinishedShard:
            shard = self._write_files(planned, batch, flags, waiting)
            finished = FinishedShard(shard, changed, before, after)
            self.context.checkpoints.save_shard(task.number, finished)
            return finished

        return write

    def _ids(self, numbers: Array | None) -> Batch:
        if self.row_id is None:
            return {}
        assert numbers is not None
        return {self.row_id: self.pipeline.first_row + numbers}

    def _write_files(
        self, planned: PlannedShard, batch: Batch, breaks: Array, waiting: Waiting
    ) -> Shard:
        folder = self.context.checkpoints.shards
        encoder = ShardEncoder(batch, planned.records, self.format)
        folder.write(planned.name, encoder, waiting=waiting)
        index = encoder.index() if self.indexed else None
        if index is not None:
            folder.write(index_name(planned.name), [index])
        shard = Shard(
            name=planned.name,
            rows=planned.records.rows,
            records=len(planned.records),
            bytes=encoder.size,
            crc32c=encoder.crc32c,
            tail=encoder.tail.hex(),
            index_crc32c=None if index is None else crc32c(index),
        )
        shard = with_breaks(shard, breaks, folder, self.shards)
        if self.side_fields:
            shard = with_columns(shard, batch, self.side_fields, folder)
        if not self.group_by:
            return shard
        return with_groups(shard, np.asarray(batch[self.group_by]), folder, self.shards)


def _as_written(batch: Batch, format: RecordFormat) -> Batch:
    """Return the columns in the order of the records, whose types they must have."""
    for name in batch.keys() | format.fields.keys():
        found, planned = field_of(batch[name]) if name in batch else None, format.fields.get(name)
        if not (found and planned and (found.dtype, found.shape) == (planned.dtype, planned.shape)):
            raise DaskshardError(
                f"The steps made {name!r} {found or 'vanish'} for some rows, and "
                f"{planned or 'not at all'} for others. A step must give one type for all rows."
            )
    return {name: batch[name] for name in format.fields}
