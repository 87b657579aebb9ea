"""Tracing a row that a step failed on, after the first pass, back to its place in the input.

Rows don't carry their origin, which would cost every good build. A task only finds the row's place
in the output. The client knows the block that lies there, and one more task follows the route back.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from daskshard.cluster.connection import Connection
from daskshard.core.batch import Array, Batch, offsets_of, row_count, take
from daskshard.core.wording import listing
from daskshard.engine.context import TaskContext
from daskshard.engine.pieces import PieceTask, piece_tasks
from daskshard.errors import DaskshardError
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.route import Block
from daskshard.planning.staged_routes import Shuffled
from daskshard.sources.base import Piece
from daskshard.steps.failing_row import FailingRow, find_failing_row


class _FailedOnRow(DaskshardError):
    """A step's error, and its row: in `block`, or else as counted through all blocks."""

    failing: FailingRow
    block: Block | None


@contextlib.contextmanager
def finding_the_row(
    run: Callable[..., object],
    batch: Batch,
    numbers: Array | None,
    *,
    start: int = 0,
    block: Block | None = None,
) -> Iterator[None]:
    """In a task: record the row that `run(batch, numbers=numbers)` fails on, if one is at fault.

    The batch is a `block`, or else the rows of the output from number `start` on.
    """

    def run_on(rows: Array) -> None:
        run(take(batch, rows), numbers=None if numbers is None else numbers[rows])

    try:
        yield
    except DaskshardError as error:
        found = find_failing_row(run_on, np.arange(row_count(batch)))
        if found is None:
            raise
        placed = _FailedOnRow(str(error), file=error.file)
        placed.failing, placed.block = found._replace(row=start + found.row), block
        raise placed from None


@contextlib.contextmanager
def naming_the_row(
    blocks: Sequence[Block], plan: BuildPlan, context: TaskContext, connection: Connection
) -> Iterator[None]:
    """On the client: put the file and row in front of a step's error in a pass over `blocks`."""
    try:
        yield
    except _FailedOnRow as error:
        block, place = error.block, error.failing.row
        if block is None:
            starts = offsets_of([one.rows for one in blocks])
            number = int(starts.searchsorted(place, "right")) - 1
            block, place = blocks[number], place - int(starts[number])
        try:
            piece, offset = _origin(block, place, plan, context, connection)
        except DaskshardError:  # the step's error matters more than this one
            raise DaskshardError(str(error), file=error.file) from None
        raise plan.job.source.error_at(piece, offset, error.failing.cause) from None


def inputs_of_shards(blocks: Sequence[Block], cuts: Array, plan: BuildPlan) -> list[str]:
    """Name the inputs that each shard's rows come from. `cuts` has the shards' first rows."""
    if isinstance(plan.route, Shuffled):
        return [str(plan.job.source.location)] * (len(cuts) - 1)
    names = [str(plan.survey.pieces[block.number].input) for block in blocks]
    starts = offsets_of([block.rows for block in blocks])
    firsts, ends = starts.searchsorted(cuts[:-1], "right") - 1, starts.searchsorted(cuts[1:])
    return [listing(dict.fromkeys(names[a:b]), 2) for a, b in zip(firsts, ends, strict=True)]


def _origin(
    block: Block, place: int, plan: BuildPlan, context: TaskContext, connection: Connection
) -> tuple[Piece, int]:
    """Return the piece that a block's row came from, and how far into it the row lies."""
    survey = plan.survey
    if isinstance(plan.route, Shuffled):
        ((_, row),) = connection.map(_unshuffle, [(block, place)], context, name="trace-row")
        number = int(survey.starts.searchsorted(row, "right")) - 1
        return survey.pieces[number], row - int(survey.starts[number])
    piece = survey.pieces[block.number]
    task = piece_tasks(plan)[block.number], block.split, place
    ((_, offset),) = connection.map(_unfilter, [task], context, name="trace-row")
    return piece, offset


def _unshuffle(task: tuple[Block, int], context: TaskContext) -> int:
    assert isinstance(context.route, Shuffled)
    return context.route.input_number(*task, context)


def _unfilter(task: tuple[PieceTask, int, int], context: TaskContext) -> int:
    """Return how far into a piece the row lies that has a place among a split's kept rows."""
    own, split, place = task
    chosen = context.chooser.choose(
        own.rows(context.read_fields(own.piece, context.chooser.inputs))
    )
    return int(chosen.places[chosen.splits == split][place])
