"""The pieces of the input as tasks, for the passes that read it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from daskshard.cluster.activity import working_on
from daskshard.core.batch import Array, Batch, concat, take
from daskshard.engine.context import TaskContext
from daskshard.engine.merging import Branches
from daskshard.errors import DaskshardError, naming
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.choosing import Rows
from daskshard.planning.splits import Labels, drawn_together, label_rows
from daskshard.sources.bad_files import BadFiles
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


class Bundle(NamedTuple):
    """The pieces of one task, with that task's number, and the number of all pieces."""

    number: int
    tasks: list[PieceTask]
    all_pieces: int

    @property
    def rows(self) -> int:
        return sum(task.piece.rows for task in self.tasks)

    @property
    def nbytes(self) -> int:
        return sum(task.piece.nbytes for task in self.tasks)

    def read(
        self, read: Callable[[Piece], Batch], context: TaskContext
    ) -> tuple[Batch, dict[int, BadFiles]]:
        """Return the rows of all pieces; or else no rows, and each bad piece's error by number."""
        batches, bad = [], {}
        for task in context.heartbeat.during(self.tasks):
            try:
                batches.append(read(task.piece))
            except BadFiles as error:
                bad[task.number] = error.as_result()
        if bad:
            return {}, bad
        return {name: concat([batch[name] for batch in batches]) for name in batches[0]}, {}

    def summarize(
        self, summarize: Callable[[PieceTask, Batch], Any], batch: Batch, context: TaskContext
    ) -> Branches:
        """Summarize each piece by itself, from the rows that `read` gave."""

        def of_piece(task: PieceTask) -> Any:
            working_on(task.piece.input)
            start = task.start - self.tasks[0].start
            return summarize(task, take(batch, slice(start, start + task.piece.rows)))

        rows = [task.piece.rows for task in self.tasks]
        labels = drawn_together([task.labels for task in self.tasks], rows)
        tasks = [task._replace(labels=own) for task, own in zip(self.tasks, labels, strict=True)]
        summaries = map(of_piece, context.heartbeat.during(tasks))
        return Branches.of(summaries, self.tasks[0].number, self.all_pieces)

    def failed(self, summary: Any, nothing: Any) -> Branches:
        """Return a summary of the errors that `read` gave, in the place of those of all pieces."""
        summaries = [summary] + [nothing] * (len(self.tasks) - 1)
        return Branches.of(summaries, self.tasks[0].number, self.all_pieces)


def bundle_tasks(plan: BuildPlan) -> list[Bundle]:
    tasks = piece_tasks(plan)
    return [
        Bundle(number, tasks[own.start : own.stop], len(tasks))
        for number, own in enumerate(plan.bundles)
    ]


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
