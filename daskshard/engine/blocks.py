"""The blocks of the output as tasks, for the passes that read the rows in their final order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskshard.core.batch import Array, Batch, take
from daskshard.engine.context import TaskContext
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.route import Block, Table
from daskshard.planning.staged_routes import Shuffled

_FEW_PIECES = 4  # the rows of so many are soon moved by `repartition`, which reads none twice


class BlockTask(NamedTuple):
    """Consecutive blocks of a pass, from its number `first` on, and the reads that give them."""

    first: int
    blocks: list[Block]
    reads: list[Block]

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self.reads)

    def each(self, batch: Batch) -> Iterator[tuple[Block, Batch]]:
        """Yield each block with its part of the task's rows."""
        start = 0
        for block in self.blocks:
            yield block, take(batch, slice(start, start + block.rows))
            start += block.rows


def tasks_for_shards(blocks: Sequence[Block], cuts: Array, plan: BuildPlan) -> list[BlockTask]:
    """Return reads of the blocks' rows in order, ending at the shards' `cuts` if that is cheap."""
    route, source, survey = plan.route, plan.job.source.for_tasks(), plan.survey
    if not route.stages_rows:
        return block_tasks(route.align(blocks, cuts, source, survey), plan)
    if not isinstance(route, Shuffled):
        blocks = [block for task in block_tasks(blocks, plan) for block in task.reads]
    if survey.nbytes > _FEW_PIECES * plan.job.piece_bytes:
        blocks = route.align(blocks, cuts, source, survey)
    return _one_each(blocks)


def block_tasks(blocks: Sequence[Block], plan: BuildPlan) -> list[BlockTask]:
    """Join the blocks that a split has from one bundle. A shuffle's are large enough already."""
    return _one_each(blocks) if isinstance(plan.route, Shuffled) else list(_joined(blocks, plan))


def _one_each(blocks: Sequence[Block]) -> list[BlockTask]:
    return [BlockTask(first, own := [block], own) for first, block in enumerate(blocks)]


def _joined(blocks: Sequence[Block], plan: BuildPlan) -> Iterator[BlockTask]:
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


def read_task(context: TaskContext, task: BlockTask) -> Table:
    tables = [context.route.read(block, context) for block in task.reads]
    # Joined here, or else each later task would pay for every piece's columns.
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables).combine_chunks()
