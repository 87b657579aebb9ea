"""The pieces of the input as tasks, for the passes that read it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import Array, Batch
from daskshard.engine.context import TaskContext
from daskshard.errors import DaskshardError, naming
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.choosing import Rows
from daskshard.planning.splits import Labels, label_rows
from daskshard.sources.base import Piece
from daskshard.steps.failing_row import find_failing_row


class PieceTask(NamedTuple):
    """A piece with its number, the number of its first row, and its rows' splits by headers."""

    number: int
    piece: Piece
    start: int
    labels: Labels

    def rows(self, batch: Batch) -> Rows:
        """Return the piece's rows, of which a batch has some fields."""
        numbers = np.arange(self.start, self.start + self.piece.rows)
        return Rows(self.piece, batch, numbers, label_rows(self.labels, self.piece.rows))


def piece_tasks(plan: BuildPlan) -> list[PieceTask]:
    survey, starts = plan.survey, plan.survey.starts.tolist()
    return [
        PieceTask(number, piece, starts[number], plan.assignment.labels[number])
        for number, piece in enumerate(survey.pieces)
    ]


@contextlib.contextmanager
def naming_the_row(
    context: TaskContext,
    task: PieceTask,
    run: Callable[[Array], object],
    offsets: Array | None = None,
) -> Iterator[None]:
    """Put the file and row in front of an error, or the file alone if no one row is at fault.

    `run` does the block's work again, on some places among the rows that lie so many `offsets`
    into the piece. By default, those are all of them in order.
    """
    with naming(task.piece.input):
        try:
            yield
        except DaskshardError:
            offsets = np.arange(task.piece.rows) if offsets is None else offsets
            if (found := find_failing_row(run, np.argsort(offsets))) is None:
                raise
            raise context.source.error_at(
                task.piece, int(offsets[found.row]), found.cause
            ) from None
