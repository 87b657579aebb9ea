"""The tasks of a very large shuffle's extra pass. `planning.shuffle` says why it is needed."""

from __future__ import annotations

from dataclasses import dataclass

from daskshard.core.batch import Batch
from daskshard.engine.context import TaskContext
from daskshard.engine.frames import BatchFrame, Finished, Results
from daskshard.engine.staging import unstage
from daskshard.planning.route import Counts, Table
from daskshard.planning.staged_routes import Regrouped, Regrouping


def regroup_pass(route: Regrouped, context: TaskContext) -> Results:
    """Return the reduction that regroups the staged rows, and counts those of each bucket."""
    work = _RegroupPass(route, context)
    coarse = BatchFrame.read(work.read, route.regroupings(), route.staged_schema, name="regroup")
    return coarse.reduction(work.regroup)


@dataclass(frozen=True)
class _RegroupPass:
    route: Regrouped
    context: TaskContext

    def read(self, task: Regrouping) -> Table | Finished:
        checkpoints = self.context.checkpoints
        if (counts := checkpoints.load_staged(task.name)) is not None:
            self.context.report("regroup", task.name, sum(counts.values()))
            return Finished(counts)
        names = map(str, task.pieces)
        return unstage(checkpoints.staged, names, task.coarse_bucket, self.route.staged_schema)

    def regroup(self, task: Regrouping, batch: Batch) -> Counts:
        counts = self.route.regroup(task, batch, self.context)
        self.context.checkpoints.save_staged(task.name, counts)
        self.context.report("regroup", task.name, sum(counts.values()))
        return counts
