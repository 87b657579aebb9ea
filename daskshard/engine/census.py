"""For a split by value: read just the fields that decide, and find the cuts on the workers.

The input is read once. Each piece's candidates wait on disk for the passes that narrow the cuts.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskshard.cluster.connection import Connection
from daskshard.core.batch import Batch
from daskshard.core.declarations import as_data, checker
from daskshard.core.statistics import Summary, merge
from daskshard.core.tables import to_table
from daskshard.core.wording import listing
from daskshard.display.progress import Progress
from daskshard.engine import mixed_groups
from daskshard.engine.context import TaskContext
from daskshard.engine.doubts import Doubts, Watcher
from daskshard.engine.frames import BatchFrame, Finished, Results
from daskshard.engine.merging import Branches
from daskshard.engine.output.checkpoints import Checkpoints
from daskshard.engine.pieces import Bundle, PieceTask, bundle_tasks, naming_the_row
from daskshard.engine.staging import DamagedStaging
from daskshard.errors import DaskshardError, warn
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.route import Table
from daskshard.planning.value_splits.classes import Classes
from daskshard.planning.value_splits.deciding import Counts, Outcome, Unsplittable, decide
from daskshard.planning.value_splits.rule import Candidates, Decision
from daskshard.planning.value_splits.search import Tally
from daskshard.sources.bad_files import BadFiles

_BUNDLES_A_TASK = 8  # in the later passes, whose work on a bundle is less than Dask's on a task


@dataclass(frozen=True)
class _Census(Summary):
    """What some pieces hold. The last three attributes are as in a `PassSummary`."""

    counts: Counts = field(default_factory=Counts)
    dropped: dict[str, int] = field(default_factory=dict)
    doubts: Doubts = field(default_factory=Doubts)
    bad: dict[int, BadFiles] = field(default_factory=dict)

    def merge(self, other: _Census) -> _Census:
        return _Census(*merge(tuple(vars(self).values()), tuple(vars(other).values())))


def take_census(
    plan: BuildPlan, checkpoints: Checkpoints, connection: Connection, progress: Progress
) -> BuildPlan:
    """Return the plan with its split decided, if that was waiting for the rows' values."""
    if not plan.awaits_census:
        return plan
    if (saved := checkpoints.load_decision()) is not None:
        decision, rows, warnings = saved
        return plan.decided(Outcome(checker(Decision).validate_python(decision), rows, warnings))
    outcome = _decide(plan, TaskContext.of(plan, checkpoints), connection, progress)
    checkpoints.save_decision((as_data(outcome.decision), outcome.rows, outcome.warnings))
    checkpoints.census.remove_all()
    return plan.decided(outcome)


def _decide(
    plan: BuildPlan, context: TaskContext, connection: Connection, progress: Progress
) -> Outcome:
    rule, tasks = plan.chooser.rule, bundle_tasks(plan)
    assert rule is not None
    context.checkpoints.census.create()
    progress.begin("split", len(plan.survey.pieces), "pieces")
    work = _Counting(context, mixed_groups.section_count(rule, plan.survey.rows))
    pieces = BatchFrame.read(work.read, tasks, plan.chooser.inputs, name="read-split-fields")
    with (
        context.following("split", connection, progress),
        context.telling_of_bad_files(connection, progress),
    ):
        found: _Census = pieces.reduction(work.count).compute(connection).root
    if found.bad:
        raise BadFiles.of_all([found.bad[number] for number in sorted(found.bad)])

    def run(tally: Callable[[Candidates], Tally]) -> Tally:
        numbers = range(len(tasks))
        runs = [numbers[start : start + _BUNDLES_A_TASK] for start in numbers[::_BUNDLES_A_TASK]]
        each = functools.partial(_tally, context.checkpoints, tally)
        result: Tally = Results.reduction(each, runs, name="find-cuts").compute(connection)
        return result

    unchecked = mixed_groups.check(work.sections, plan, context, connection)
    try:
        outcome = decide(rule, found.counts, run)
        return outcome._replace(warnings=outcome.warnings + unchecked)
    except Unsplittable as error:
        for warning in plan.survey.warnings + found.doubts.warnings():  # which may explain it
            warn(warning)
        where = listing(plan.survey.inputs, 1)
        causes = "; ".join(f"{cause}: {count:,}" for cause, count in found.dropped.items())
        left_out = f" Left out were these rows: {causes}." if causes else ""
        raise DaskshardError(f"{where}: {error}{left_out}", file=where) from None


@dataclass(frozen=True)
class _Counting:
    context: TaskContext
    sections: int

    def read(self, bundle: Bundle) -> Table | Finished:
        """Read a bundle's deciding fields, unless it is counted already, or bad."""
        context = self.context
        found = context.checkpoints.load_census(f"counts-{bundle.number}")
        if found is None:
            read = functools.partial(context.read_fields, schema=context.chooser.inputs)
            batch, bad = bundle.read(read, context)
            if not bad:
                return to_table(batch)
            found = bundle.failed(_Census(bad=bad), _Census())
        self._report(bundle)
        return Finished(found)

    def count(self, bundle: Bundle, batch: Batch) -> Branches:
        chooser, checkpoints = self.context.chooser, self.context.checkpoints
        rule, saved = chooser.rule, []
        assert rule is not None
        pairs = mixed_groups.staging_of(bundle, self.context)

        def count_piece(task: PieceTask, own: Batch) -> _Census:
            rows, watcher = task.rows(own), Watcher(task.piece.input)
            with naming_the_row(self.context, task, lambda at: chooser.candidates(rows.only(at))):
                chosen, candidates = chooser.candidates(rows, watch=watcher)
            saved.append(candidates)
            if self.sections:
                mixed_groups.stage(self.sections, task, chosen, candidates, pairs)
            return _Census(Counts.of(rule, candidates), chosen.dropped, watcher.doubts)

        found = bundle.summarize(count_piece, batch, self.context)
        if rule.deals or rule.split.balance:
            checkpoints.save_census(str(bundle.number), _as_tuples(_joined(saved)))
        checkpoints.save_census(f"counts-{bundle.number}", found)
        self._report(bundle)
        return found

    def _report(self, bundle: Bundle) -> None:
        self.context.report("split", bundle.number, bundle.rows, 0, {}, len(bundle.tasks))


def _joined(pieces: list[Candidates]) -> Candidates:
    """Return the candidates of a bundle's pieces as one, so that each later pass tallies once."""

    def join(parts: tuple[Any, ...]) -> Any:
        if len(parts) == 1 or parts[0] is None:
            return parts[0]
        return Classes.joined(parts) if isinstance(parts[0], Classes) else np.concatenate(parts)

    return Candidates(*map(join, zip(*pieces, strict=True)))


def _as_tuples(candidates: Candidates) -> tuple[Any, ...]:
    return tuple(tuple(part) if isinstance(part, Classes) else part for part in candidates)


def _tally(checkpoints: Checkpoints, tally: Callable[[Candidates], Tally], bundles: range) -> Tally:
    def of_bundle(number: int) -> Tally:
        if (parts := checkpoints.load_census(str(number))) is None:
            raise DamagedStaging(checkpoints.census)
        own: list[Any] = [Classes(*part) if isinstance(part, tuple) else part for part in parts]
        return tally(Candidates(*own))

    return functools.reduce(Tally.merge, map(of_bundle, bundles))
