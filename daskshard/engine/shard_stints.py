"""Writing consecutive shards in one task, which reads their rows as it goes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa

from daskshard.core.batch import Array, offsets_of
from daskshard.core.tables import from_table
from daskshard.engine.blocks import BlockTask, read_task
from daskshard.engine.context import TaskContext
from daskshard.engine.output.checkpoints import FinishedShard
from daskshard.engine.receipts import Receipts
from daskshard.engine.shard_writer import ShardTask, ShardWriter
from daskshard.engine.stints import Advance, Ending
from daskshard.planning.route import Table
from daskshard.sources.bad_files import BadFiles


class ShardStint(NamedTuple):
    """Consecutive shards, and all that a task needs to know of their rows.

    Attributes
    ----------
    reads, start
        The reads that cover those rows, and the first row that they give.
    breaks
        As for `ShardWriter.prepare`.
    resumed
        The numbers of the shards that the progress has counted already.
    """

    shards: list[ShardTask]
    reads: list[BlockTask]
    start: int
    breaks: Array
    resumed: frozenset[int]


def write_in_turn(writer: ShardWriter, stint: ShardStint) -> Iterator[Ending]:
    rows = _Rows(writer.context, stint.reads, stint.start)
    return map(functools.partial(_ending, writer, stint, rows), stint.shards)


def _ending(writer: ShardWriter, stint: ShardStint, rows: _Rows, task: ShardTask) -> Ending:
    def ended(write: Callable[[], FinishedShard]) -> tuple[Receipts, Advance]:
        finished = write()
        own = Advance(finished.shard.rows, finished.shard.bytes)
        receipts = Receipts.of(task.planned.split, finished)
        return receipts, Advance(units=0) if task.number in stint.resumed else own

    if earlier := writer.finished(task):
        return functools.partial(ended, lambda: earlier)
    try:
        batch = from_table(rows.between(task.start, task.stop), writer.context.route.block_schema)
        writer.announce(task)  # again, since the reads have named their own inputs
        return functools.partial(ended, writer.prepare(task, batch, stint.breaks))
    except BadFiles as error:  # the other shards are worth having
        receipts = Receipts(bad={task.number: error.as_result()})
        return lambda: (receipts, Advance(units=0))


class _Rows:
    """Gives the rows of some reads, part by part. It does within a task what `repartition` does."""

    def __init__(self, context: TaskContext, reads: list[BlockTask], start: int) -> None:
        self._context, self._reads = context, reads
        self._starts = start + offsets_of([read.rows for read in reads])
        self._rest: dict[int, Table] = {}  # the read that the next part begins in

    def between(self, start: int, stop: int) -> Table:
        first, end = self._starts.searchsorted(start, "right") - 1, self._starts.searchsorted(stop)
        held, self._rest, parts = self._rest, {}, []
        for number in range(first, end):
            table = held.pop(number) if number in held else self._read(number)
            offset = int(self._starts[number])
            parts.append(table[max(start - offset, 0) : stop - offset])
            if offset + table.num_rows > stop:
                self._rest = {number: table}
        return pa.concat_tables(parts)

    def _read(self, number: int) -> Table:
        return read_task(self._context, self._reads[number])
