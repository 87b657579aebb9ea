"""The blocks of the output as tasks, for the passes that read the rows in their final order."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskshard.core.batch import Array, Batch, offsets_of, take
from daskshard.engine.context import TaskContext
from daskshard.engine.frames import BatchFrame
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.route import Block, Table
from daskshard.planning.staged_routes import Shuffled

_FEW_PIECES = 4  # the rows of so many are soon moved by `repartition`, which reads none twice


class BlockTask(NamedTuple):
    """Consecutive blocks of a pass, from its number `first` on, and the reads that give them."""

    first: int
    blocks: list[Block]
    reads: list[Block]

    def each(self, batch: Batch) -> Iterator[tuple[Block, Batch]]:
        """Yield each block with its part of the task's rows."""
        start = 0
        for block in self.blocks:
            yield block, take(batch, slice(start, start + block.rows))
            start += block.rows


def read_blocks(blocks: Sequence[Block], plan: BuildPlan, context: TaskContext) -> BatchFrame:
    """Return the blocks' rows in order, as the route gives them, for each `BlockTask`."""
    return _read_tasks(list(_block_tasks(blocks, plan)), context)


def read_for_shards(
    blocks: Sequence[Block], cuts: Array, plan: BuildPlan, context: TaskContext
) -> BatchFrame:
    """Return the same rows, in partitions that end at the shards' `cuts` where that is cheap."""
    align = functools.partial(
        plan.route.align, cuts=cuts, source=context.source, survey=plan.survey
    )
    if not plan.route.stages_rows:
        return read_blocks(align(blocks), plan, context)
    staged: Sequence[Block] = [block for task in _block_tasks(blocks, plan) for block in task.reads]
    if plan.survey.nbytes > _FEW_PIECES * plan.job.piece_bytes:
        staged = align(staged)
    return _read_tasks(
        [BlockTask(first, [own], [own]) for first, own in enumerate(staged)], context
    )


def _read_tasks(tasks: list[BlockTask], context: TaskContext) -> BatchFrame:
    route = context.route
    starts = offsets_of([sum(block.rows for block in task.reads) for task in tasks]).tolist()
    read = functools.partial(_read, context)
    return BatchFrame.read(read, tasks, route.block_schema, name=route.task_name, starts=starts)


def _block_tasks(blocks: Sequence[Block], plan: BuildPlan) -> Iterator[BlockTask]:
    """Join the blocks that a split has from one bundle. A shuffle's are large enough already."""
    if isinstance(plan.route, Shuffled):
        yield from (BlockTask(first, [block], [block]) for first, block in enumerate(blocks))
        return
    # By rows, since a source may have cut its pieces anew for the shards.
    starts = plan.survey.starts
    rows = [block.start if block.piece else starts[block.number] for block in blocks]
    numbers = starts[[own.stop for own in plan.bundles]].searchsorted(np.array(rows), "right")
    bundles = numbers.tolist()

    def task_of(place: int) -> tuple[int, ...]:
        is_shared = len(plan.bundles[bundles[place]]) > 1
        return (blocks[place].split, bundles[place]) if is_shared else (place,)

    for _, places in groupby(range(len(blocks)), task_of):
        first, *others = places
        own = reads = list(blocks[first : first + 1 + len(others)])
        if plan.route.stages_rows:  # they are one section of the bundle's file
            reads = [Block(own[0].split, bundles[first], sum(block.rows for block in own))]
        yield BlockTask(first, own, reads)


def _read(context: TaskContext, task: BlockTask) -> Table:
    tables = [context.route.read(block, context) for block in task.reads]
    # Joined here, or else each later task would pay for every piece's columns.
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables).combine_chunks()
