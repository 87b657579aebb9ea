"""The fourth stage: repartition the rows to the planned shards, and write each."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from distributed import secede

from daskshard.cluster.activity import working_on
from daskshard.cluster.connection import Connection
from daskshard.core.batch import Array, Batch, row_count
from daskshard.core.missing import flatten_batch
from daskshard.core.schema import field_of
from daskshard.core.statistics.profile import profile_fields
from daskshard.display.progress import Progress
from daskshard.engine.blocks import read_for_shards
from daskshard.engine.context import TaskContext
from daskshard.engine.frames import Results
from daskshard.engine.output.checkpoints import FinishedShard
from daskshard.engine.summarize import RowSummary
from daskshard.engine.tracing import finding_the_row, inputs_of_shards, naming_the_row
from daskshard.errors import DaskshardError, naming
from daskshard.format.breaks import with_breaks
from daskshard.format.columns import with_columns
from daskshard.format.frames import crc32c
from daskshard.format.groups import with_groups
from daskshard.format.layout import RecordFormat, index_name
from daskshard.format.manifest import Shard
from daskshard.format.shard import ShardEncoder
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.bundles import bundle_pieces
from daskshard.planning.route import Block, blocks_of_shards
from daskshard.planning.series import within
from daskshard.planning.shards import PlannedShard, PlannedSplit, shard_starts
from daskshard.sources.bad_files import BadFiles
from daskshard.sources.base import Piece
from daskshard.sources.reading import read_piece
from daskshard.steps.pipeline import Pipeline

_SYNCING = threading.BoundedSemaphore(1)


def write(
    plan: BuildPlan,
    summary: RowSummary,
    splits: dict[str, PlannedSplit],
    context: TaskContext,
    connection: Connection,
    progress: Progress,
) -> list[FinishedShard]:
    """Write the shards that no earlier attempt finished, and return all of them in order."""
    names = [shard.name for split in splits.values() for shard in split.shards]
    finished = context.checkpoints.finished_shards(names)
    if finished:
        progress.say(f"Keeping {len(finished):,} finished shards of the earlier attempt.")
    progress.begin("write", len(names), "shards", resumed=len(finished))
    failed: dict[int, BadFiles] = {}
    if missing := [number for number in range(len(names)) if number not in finished]:
        tasks = write_pass(plan, summary, splits, context, missing)
        # Aligned blocks hold the same rows in the same order, so these serve to find one.
        with naming_the_row(summary.blocks, plan, context, connection):
            for place, written in tasks.as_finished(connection, despite=(BadFiles,)):
                if isinstance(written, BadFiles):
                    failed[missing[place]] = written
                    continue
                finished[missing[place]] = written
                progress.advance("write", place, written.shard.rows, written.shard.bytes)
    if failed:
        raise _all_bad_files(failed, summary.blocks, splits, plan, context, connection)
    return [finished[number] for number in range(len(names))]


def _all_bad_files(
    failed: dict[int, BadFiles],
    blocks: list[Block],
    splits: dict[str, PlannedSplit],
    plan: BuildPlan,
    context: TaskContext,
    connection: Connection,
) -> BadFiles:
    """Read the other pieces of the shards that failed, since each stopped at its first bad file."""
    found = BadFiles.of_all([failed[number] for number in sorted(failed)])
    held = blocks_of_shards(blocks, shard_starts(splits))
    pieces = {block.number: block.piece for number in failed for _, block in held[number]}
    doubtful = [
        piece
        for piece in pieces.values()
        if piece and piece.input.sole_location() not in found.errors
    ]
    tasks = [
        doubtful[own.start : own.stop] for own in bundle_pieces(doubtful, plan.job.piece_bytes)
    ]
    checked = dict(connection.map(_check, tasks, context, name="check-files"))
    return BadFiles.of_all([found, *(bad for task in sorted(checked) for bad in checked[task])])


def _check(pieces: list[Piece], context: TaskContext) -> list[BadFiles]:
    found = []
    for piece in pieces:
        working_on(piece.input)
        try:
            read_piece(context.source, piece, context.schema)
        except BadFiles as bad:
            found.append(bad.as_result())
    return found


def write_pass(
    plan: BuildPlan,
    summary: RowSummary,
    splits: dict[str, PlannedSplit],
    context: TaskContext,
    numbers: list[int],
) -> Results:
    """Return the tasks that write the shards with these numbers."""
    shards = [shard for split in splits.values() for shard in split.shards]
    starts = shard_starts(splits)
    writer = _ShardWriter(
        context=context,
        pipeline=summary.fitting.pipeline,
        format=plan.format,
        shards=shards,
        starts=starts,
        breaks=summary.breaks.left_out,
        inputs=inputs_of_shards(summary.blocks, starts, plan),
        split_rows={name: split.batches.rows for name, split in splits.items()},
        indexed=plan.indexed,
        group_by=plan.job.batches.group_by,
        side_fields=plan.side_fields,
        profiles_input=not summary.before,
        row_id=plan.job.row_id,
    )
    rows = read_for_shards(summary.blocks, starts, plan, context).repartition(starts.tolist())
    return rows.map_partitions(writer.write, name="write-shard", only=numbers)


@dataclass(frozen=True, eq=False)
class _ShardWriter:
    """Writes any shard of a build.

    `starts` has each one's first row, through all splits, and `breaks` those between blocks.
    """

    context: TaskContext
    pipeline: Pipeline
    format: RecordFormat
    shards: list[PlannedShard]
    starts: Array
    breaks: Array
    inputs: list[str]
    split_rows: dict[str, int]
    indexed: bool
    group_by: str | None
    side_fields: tuple[str, ...]
    profiles_input: bool
    row_id: str | None

    def write(self, first_row: int, batch: Batch) -> FinishedShard:
        """Write the shard that starts at a row, unless a worker that was lost since has done so."""
        number, checkpoints = int(self.starts.searchsorted(first_row)), self.context.checkpoints
        planned = self.shards[number]
        working_on(f"the rows of {self.inputs[number]} for {planned.name}")
        if (first_row, row_count(batch)) != (self.starts[number], planned.records.rows):
            raise DaskshardError(f"Dask gave {planned.name} other rows than were planned for it.")
        finished = checkpoints.load_shard(number, checkpoints.shards.find(planned.name))
        if finished is None:
            route = self.context.route
            flags = route.break_flags(batch)
            flags[within(self.breaks, first_row, first_row + len(flags))] = True
            rows, numbers = route.complete(batch), route.row_numbers(batch)
            finished = self._apply_and_write(number, rows, numbers, flags)
            checkpoints.save_shard(number, finished)
        return finished

    def _ids(self, numbers: Array | None) -> Batch:
        if self.row_id is None:
            return {}
        assert numbers is not None
        return {self.row_id: self.pipeline.first_row + numbers}

    def _apply_and_write(
        self, number: int, batch: Batch, numbers: Array | None, breaks: Array
    ) -> FinishedShard:
        planned, ids = self.shards[number], self._ids(numbers)
        split_rows, before = self.split_rows[planned.split], {}
        if self.profiles_input and self.pipeline.steps:
            before = profile_fields(flatten_batch(batch), split_rows, number)
        apply = functools.partial(self.pipeline.apply, start=self.context.route.steps_before)
        with (
            finding_the_row(apply, batch, numbers, start=int(self.starts[number])),
            naming(f"{self.context.source.location}, in the rows for {planned.name}"),
        ):
            batch, changed = apply(batch, numbers=numbers)
        batch = _as_written(flatten_batch(batch) | ids, self.format)
        after = profile_fields(batch, split_rows, number)
        if self.profiles_input and not self.pipeline.steps:
            before = {name: own for name, own in after.items() if name not in ids}
        return FinishedShard(self._write_files(planned, batch, breaks), changed, before, after)

    def _write_files(self, planned: PlannedShard, batch: Batch, breaks: Array) -> Shard:
        folder = self.context.checkpoints.shards
        encoder = ShardEncoder(batch, planned.records, self.format)
        folder.write(planned.name, encoder, waiting=_making_way)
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
        shard = with_breaks(shard, breaks, folder, len(self.shards))
        if self.side_fields:
            shard = with_columns(shard, batch, self.side_fields, folder)
        if not self.group_by:
            return shard
        return with_groups(shard, np.asarray(batch[self.group_by]), folder, len(self.shards))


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


@contextlib.contextmanager
def _making_way() -> Iterator[None]:
    """Let the worker start its next task while this one only waits for the disk."""
    with _SYNCING:  # one at a time, so that a slow disk doesn't pile shards up in memory
        secede()  # with no `rejoin`, which would wait for a free thread only to end the task
        yield
