"""The fourth stage: bring the rows to the planned shards, and write each."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from distributed import Status, get_worker, secede

from daskshard.cluster.activity import working_on
from daskshard.cluster.connection import Connection
from daskshard.core.batch import Array, Batch, offsets_of
from daskshard.display.progress import Progress
from daskshard.engine.blocks import BlockTask, read_task, tasks_for_shards
from daskshard.engine.context import TaskContext
from daskshard.engine.frames import BatchFrame, Names
from daskshard.engine.output.checkpoints import FinishedShard
from daskshard.engine.receipts import Receipts
from daskshard.engine.shard_stints import ShardStint, write_in_turn
from daskshard.engine.shard_writer import ShardTask, ShardWriter
from daskshard.engine.stints import Stints
from daskshard.engine.summarize import RowSummary
from daskshard.engine.tracing import inputs_of_shards, naming_the_row
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.bundles import bundle_pieces
from daskshard.planning.route import Block, blocks_of_shards
from daskshard.planning.series import within
from daskshard.planning.shards import PlannedSplit, shard_starts
from daskshard.planning.stints import shard_stints
from daskshard.sources.bad_files import BadFiles
from daskshard.sources.base import Piece
from daskshard.sources.reading import read_piece

_SYNCING = threading.BoundedSemaphore(1)


def write(
    plan: BuildPlan,
    summary: RowSummary,
    splits: dict[str, PlannedSplit],
    context: TaskContext,
    connection: Connection,
    progress: Progress,
) -> Receipts:
    """Write the shards that no earlier attempt finished, and return the receipts of all."""
    planned, cuts = [shard for one in splits.values() for shard in one.shards], shard_starts(splits)
    inputs = inputs_of_shards(summary.blocks, cuts, plan)
    shards = list(map(ShardTask, range(len(planned)), planned, cuts.tolist(), inputs))
    reads = tasks_for_shards(summary.blocks, cuts, plan)
    edges = offsets_of([read.rows for read in reads])
    writer = ShardWriter(
        context=context,
        pipeline=summary.fitting.pipeline,
        format=plan.format,
        shards=len(shards),
        split_rows={name: split.batches.rows for name, split in splits.items()},
        indexed=plan.indexed,
        group_by=plan.job.batches.group_by,
        side_fields=plan.side_fields,
        profiles_input=not summary.before,
        row_id=plan.job.row_id,
    )
    work = _Writing(writer, shards, reads, edges, summary.breaks.left_out, connection, progress)
    nbytes = sum(split.nbytes for split in splits.values())
    nbytes = max(nbytes, 0 if plan.route.stages_rows else plan.survey.nbytes)
    # Aligned blocks hold the same rows in the same order, so these serve to find one.
    with naming_the_row(summary.blocks, plan, context, connection):
        if stints := shard_stints(cuts, edges, nbytes, connection.threads()):
            receipts = work.in_stints(stints)
        else:
            receipts = work.one_by_one()
    if receipts.bad:
        raise _all_bad_files(receipts.bad, summary.blocks, splits, plan, context, connection)
    return receipts


@dataclass(frozen=True, eq=False)
class _Writing:
    """On the client: the tasks that write. `edges` has each read's first row, and then the end."""

    writer: ShardWriter
    shards: list[ShardTask]
    reads: list[BlockTask]
    edges: Array
    breaks: Array
    connection: Connection
    progress: Progress

    def one_by_one(self) -> Receipts:
        """Have `repartition` make each shard a partition, and `map_partitions` write it."""
        context, shards = self.writer.context, self.shards
        names, checkpoints = [task.planned.name for task in shards], context.checkpoints
        finished = checkpoints.load_shards(checkpoints.listed_shards(names), names)
        self._begin(len(finished))
        receipts = {n: Receipts.of(shards[n].planned.split, one) for n, one in finished.items()}
        if missing := [task.number for task in shards if task.number not in finished]:
            rows = BatchFrame.read(
                functools.partial(read_task, context),
                self.reads,
                context.route.block_schema,
                name=context.route.task_name,
                starts=self.edges.tolist(),
            ).repartition([*(task.start for task in shards), shards[-1].stop])
            by_start = {task.start: task for task in shards}
            each = functools.partial(_write_shard, self.writer, by_start, self.breaks)
            tasks = rows.map_partitions(each, name="write-shard", only=missing)
            for place, written in tasks.as_finished(self.connection, despite=(BadFiles,)):
                number = missing[place]
                if isinstance(written, BadFiles):
                    receipts[number] = Receipts(bad={number: written})
                else:
                    receipts[number] = Receipts.of(shards[number].planned.split, written)
                    self.progress.advance("write", number, written.shard.rows, written.shard.bytes)
        return functools.reduce(Receipts.merge, (receipts[n] for n in sorted(receipts)), Receipts())

    def in_stints(self, stints: list[range]) -> Receipts:
        """Have each task write some shards, and merge their receipts in a tree."""
        context, threads = self.writer.context, self.connection.threads()
        resumed = {*context.checkpoints.listed_shards([task.planned.name for task in self.shards])}
        self._begin(len(resumed))
        work = functools.partial(write_in_turn, self.writer)
        tree = Stints(work, context, "write", threads, waits=True).reduction(
            (self._stint(own, resumed) for own in stints),
            Names("write", "shards", "merge-receipts"),
        )
        with context.following("write", self.connection, self.progress):
            receipts: Receipts = tree.compute(self.connection)
        return receipts

    def _stint(self, numbers: range, resumed: set[int]) -> ShardStint:
        shards = self.shards[numbers.start : numbers.stop]
        start, stop = shards[0].start, shards[-1].stop
        first, end = self.edges.searchsorted(start, "right") - 1, self.edges.searchsorted(stop)
        return ShardStint(
            shards,
            reads=self.reads[first:end],
            start=int(self.edges[first]),
            breaks=start + within(self.breaks, start, stop),
            resumed=frozenset(resumed.intersection(numbers)),
        )

    def _begin(self, resumed: int) -> None:
        if resumed:
            self.progress.say(f"Keeping {resumed:,} finished shards of the earlier attempt.")
        self.progress.begin("write", len(self.shards), "shards", resumed=resumed)


def _write_shard(
    writer: ShardWriter, shards: dict[int, ShardTask], breaks: Array, first_row: int, batch: Batch
) -> FinishedShard:
    task = shards[first_row]
    return writer.finished(task) or writer.prepare(task, batch, breaks, _making_way)()


@contextlib.contextmanager
def _making_way() -> Iterator[None]:
    """Let the worker start its next task while this one only waits for the disk."""
    with _SYNCING:  # one at a time, so that a slow disk doesn't pile shards up in memory
        # A worker that is closing holds the lock that `secede` needs, and waits 30 s for this task.
        if get_worker().status == Status.running:
            secede()  # with no `rejoin`, which would wait for a free thread only to end the task
        yield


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
