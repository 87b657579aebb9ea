"""A pass: read each of many units of rows, work on it, and merge the summaries in a tree."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from daskshard.cluster.connection import Connection
from daskshard.core.batch import Batch
from daskshard.core.schema import Schema
from daskshard.core.tables import from_table
from daskshard.display.progress import Progress
from daskshard.engine.context import TaskContext
from daskshard.engine.frames import BatchFrame, Finished, Names
from daskshard.engine.stints import Advance, Ending, Stints
from daskshard.planning.route import Table
from daskshard.planning.stints import cut_stints, stint_count

Unit = TypeVar("Unit")


@dataclass(frozen=True)
class Pass(ABC, Generic[Unit]):
    """What a pass does with each unit, such as a bundle, whose rows are of `schema`.

    In a small build, a unit's rows are a partition. In a large one, a partition lists a stint of
    units, and its task holds the rows of one at a time.
    """

    context: TaskContext
    schema: Schema

    stage: ClassVar[str]
    names: ClassVar[Names]

    @abstractmethod
    def read(self, unit: Unit) -> Table | Finished:
        """Return a unit's rows, unless a lost worker or an earlier attempt has done its work."""

    @abstractmethod
    def summarize(self, unit: Unit, batch: Batch) -> Ending:
        """Work on a unit's rows, but leave all writing to the ending."""

    @abstractmethod
    def advance(self, unit: Unit, summary: Any) -> Advance:
        """Return what a finished unit adds to the progress."""

    def run(
        self,
        units: Sequence[Unit],
        sizes: Sequence[float],
        connection: Connection,
        progress: Progress,
    ) -> Any:
        """On the client: return the merged summary of units of about so many bytes each."""
        threads = connection.threads()
        count = stint_count(len(units), sum(sizes), threads)
        if count == len(units):
            rows = BatchFrame.read(
                self._read_alone, list(enumerate(units)), self.schema, name=self.names.reading
            )
            tree = rows.reduction(self._summarize_alone, self.names)
        else:
            remote = not self.context.checkpoints.folder.local
            tasks = Stints(self.in_turn, self.context, self.stage, threads, waits=remote)
            stints = (units[own.start : own.stop] for own in cut_stints(sizes, count))
            tree = tasks.reduction(stints, self.names)
        with self.context.following(self.stage, connection, progress):
            return tree.compute(connection)

    def in_turn(self, units: Sequence[Unit]) -> Iterator[Ending]:
        return map(self._ending, units)

    def _ending(self, unit: Unit) -> Ending:
        rows = self.read(unit)
        if isinstance(rows, Finished):
            return functools.partial(self.ended, unit, rows.summary)
        batch, rows = from_table(rows, self.schema), None
        return self.summarize(unit, batch)

    def ended(self, unit: Unit, summary: Any) -> tuple[Any, Advance]:
        return summary, self.advance(unit, summary)

    def _read_alone(self, task: tuple[int, Unit]) -> Table | Finished:
        number, unit = task
        if isinstance(rows := self.read(unit), Finished):
            self.context.report(self.stage, number, *self.advance(unit, rows.summary))
        return rows

    def _summarize_alone(self, task: tuple[int, Unit], batch: Batch) -> Any:
        number, unit = task
        summary, advance = self.summarize(unit, batch)()
        self.context.report(self.stage, number, *advance)
        return summary
