"""The further passes of a large shuffle. `planning.regrouping` says why they are needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from daskshard.cluster.activity import working_on
from daskshard.cluster.connection import Connection
from daskshard.core.batch import Array, Batch, take
from daskshard.core.permutation import sorting_order
from daskshard.core.schema import Schema
from daskshard.core.storage.files import Folder
from daskshard.display.progress import Progress
from daskshard.engine.clearing import clear
from daskshard.engine.context import TaskContext
from daskshard.engine.frames import Finished, Names
from daskshard.engine.output.checkpoints import load, save
from daskshard.engine.passes import Pass
from daskshard.engine.staging import stage, unstage
from daskshard.engine.stints import Advance, Ending
from daskshard.planning.regrouping import Regrouping
from daskshard.planning.route import Table, tally

_DONE = "regrouped"


@dataclass(frozen=True)
class StagedRows:
    """Rows of a `schema` and of about `nbytes`, which a first pass has staged in a `folder`."""

    folder: Folder
    schema: Schema
    nbytes: float
    way: Regrouping
    buckets_of: Callable[[Batch], Array]


def regroup(
    rows: StagedRows, context: TaskContext, connection: Connection, progress: Progress
) -> dict[int, int]:
    """Make the passes that no earlier attempt has made, and return each bucket's rows."""
    way, folder = rows.way, rows.folder
    done, counts = load(folder, _DONE) or (0, {})
    for level in range(max(done, 1), way.passes + 1):
        if level > done:
            files, work = way.file_count(level), RegroupPass(context, rows.schema, rows, level)
            progress.begin("regroup", files, _unit(level, way.passes))
            counts = work.run(range(files), [rows.nbytes / files] * files, connection, progress)
            save(folder, _DONE, (level, counts))
        clear(folder, way.prefix(level - 1), way.file_count(level - 1), connection)
    return dict(counts)


def _unit(level: int, passes: int) -> str:
    return "pieces" if passes == 1 else f"pieces in pass {level} of {passes}"


@dataclass(frozen=True)
class RegroupPass(Pass[int]):
    """Makes each file of a level, and counts its rows: those of the last level by bucket."""

    rows: StagedRows
    level: int

    stage = "regroup"
    names = Names("regroup", "rows", "merge-counts")

    def read(self, number: int) -> Table | Finished:
        way, folder = self.rows.way, self.rows.folder
        name = way.name(self.level, number)
        working_on(f"the staged rows for {folder / name}")
        if (counts := load(folder, name)) is not None:
            return Finished(counts)
        names, section = way.of_file(self.level, number)
        return unstage(folder, names, section, self.schema, self.context.attempt)

    def summarize(self, number: int, batch: Batch) -> Ending:
        way, folder, level = self.rows.way, self.rows.folder, self.level
        buckets = self.rows.buckets_of(batch)
        sections = way.sections_of(level, buckets)
        order = sorting_order(sections)
        batch, name = take(batch, order), way.name(level, number)
        counts = tally(buckets) if level == way.passes else {0: len(buckets)}

        def ending() -> tuple[dict[int, int], Advance]:
            stage(folder, name, batch, sections[order], way.fan_outs[level])
            save(folder, name, counts)
            return self.ended(number, counts)

        return ending

    def advance(self, number: int, summary: dict[int, int]) -> Advance:
        return Advance(sum(summary.values()))
