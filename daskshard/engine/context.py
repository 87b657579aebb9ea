"""What every task of a build is given."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import get_worker

from daskshard.cluster.activity import working_on
from daskshard.cluster.connection import Connection
from daskshard.core.batch import Array, Batch, take
from daskshard.core.schema import Schema
from daskshard.core.storage.numbering import numbered
from daskshard.core.tables import to_table
from daskshard.display.progress import Progress
from daskshard.engine import staging
from daskshard.engine.drifted_files import note_drift
from daskshard.engine.heartbeat import Heartbeat
from daskshard.engine.output.checkpoints import Checkpoints
from daskshard.engine.valid_ranges import count_invalid
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.choosing import Chooser
from daskshard.planning.distances import Sizes
from daskshard.planning.drift import usual_sizes
from daskshard.planning.route import Block, Route, Section, Table
from daskshard.sources.bad_files import BadFiles
from daskshard.sources.base import ChangedInput, Piece, Source
from daskshard.sources.reading import read_piece
from daskshard.steps.pipeline import Pipeline


@dataclass(frozen=True)
class TaskContext:
    """The part of a `BuildPlan` that doesn't grow with the input. It is the route's `Store`.

    Attributes
    ----------
    attempt
        New for each build, so that builds on one cluster don't hear each other's progress.
    schema
        The fields of the input.
    usual_sizes
        Of the inputs that another dataset's values scale, in that one's training rows.
    """

    attempt: str
    source: Source
    schema: Schema
    chooser: Chooser
    route: Route
    checkpoints: Checkpoints
    usual_sizes: dict[str, Sizes]

    @classmethod
    def of(cls, plan: BuildPlan, checkpoints: Checkpoints) -> TaskContext:
        source, attempt = plan.job.source.for_tasks(), secrets.token_hex(8)
        schema = plan.survey.schema
        usual = usual_sizes(*plan.model, schema) if plan.model else {}
        return cls(attempt, source, schema, plan.chooser, plan.route, checkpoints, usual)

    @property
    def pipeline(self) -> Pipeline:
        return self.chooser.selection.pipeline

    @property
    def heartbeat(self) -> Heartbeat:
        return Heartbeat(f"{self.attempt}-heartbeat")

    def read_input(self, piece: Piece) -> Batch:
        """On a worker: return all of a piece's rows."""
        batch = self.read_fields(piece, self.schema)
        count_invalid(piece, batch, self.checkpoints)
        return batch

    def read_fields(self, piece: Piece, schema: Schema) -> Batch:
        """On a worker: return some fields of all of a piece's rows."""
        working_on(piece.input)
        try:
            return read_piece(self.source, piece, schema)
        except BadFiles as bad:
            get_worker().log_event(f"{self.attempt}-bad", str(bad))
            bad.__cause__ = bad.__context__ = None  # a reader's own error may have no pickle
            raise

    def read_kept(self, block: Block) -> Table:
        piece = block.piece
        assert piece is not None
        batch = self.read_input(piece)
        numbers, every = block.start + np.arange(piece.rows), np.ones(piece.rows, bool)
        places = self.chooser.selection.select(batch, every, input_rows=numbers).places
        kept = batch if len(places) == piece.rows else take(batch, places)
        if not self.route.has_first_pass:
            self.note_drift(piece, kept)
        table = to_table(self.route.for_writers(kept, piece, places, numbers[places]))
        if table.num_rows != block.rows:
            raise ChangedInput(piece.input)
        return table

    def note_drift(self, piece: Piece, kept: Batch) -> None:
        note_drift(piece, kept, self.usual_sizes, self.checkpoints)

    def stage(self, bundle: int, batch: Batch, sections: Array, count: int) -> None:
        divided = self.route.divide(sections, count)
        staging.stage(self.checkpoints.staged, numbered(bundle), batch, *divided)

    def unstage(self, sections: Sequence[Section], schema: Schema, key: str | None = None) -> Table:
        return staging.gather(self.checkpoints.staged, sections, schema, key, self.attempt)

    def report(self, stage: str, *advance: Any) -> None:
        """On a worker: have the client call `Progress.advance` with these arguments."""
        get_worker().log_event(f"{self.attempt}-{stage}", list(advance))

    @contextlib.contextmanager
    def following(self, stage: str, connection: Connection, progress: Progress) -> Iterator[None]:
        """On the client: show what the tasks of a stage `report` within the block."""

        def hear(advance: list[Any]) -> None:
            progress.advance(stage, *advance)
            progress.changed()  # even work that is done again shows that the build isn't stalled

        with (
            connection.listening(f"{self.attempt}-{stage}", hear),
            self.heartbeat.heard(connection, progress),
        ):
            yield

    def telling_of_bad_files(
        self, connection: Connection, progress: Progress
    ) -> contextlib.AbstractContextManager[None]:
        """On the client: show the first bad file that tasks meet, since the pass may take hours."""
        told: list[str] = []

        def tell(error: str) -> None:
            if not told:
                told.append(error)
                progress.say(f"{error} The other files are still being read.")

        return connection.listening(f"{self.attempt}-bad", tell)
