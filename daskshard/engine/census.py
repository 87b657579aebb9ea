"""For a split by value: read just the fields that decide, and find the cuts on the workers.

The input is read once. Each piece's candidates are saved for the passes that narrow the cuts.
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
from daskshard.core.storage.numbering import numbered
from daskshard.core.tables import to_table
from daskshard.core.wording import listing
from daskshard.display.progress import Progress
from daskshard.engine import mixed_groups
from daskshard.engine.bundled_staging import BundledStaging
from daskshard.engine.clearing import clear_if_many
from daskshard.engine.context import TaskContext
from daskshard.engine.doubts import Doubts, Watcher
from daskshard.engine.frames import Finished, Names, Results
from daskshard.engine.merging import Branches
from daskshard.engine.output.checkpoints import Checkpoints, load, save
from daskshard.engine.passes import Pass
from daskshard.engine.pieces import Bundle, PieceTask, bundle_tasks, naming_the_row
from daskshard.engine.staging import DamagedStaging
from daskshard.engine.stints import Advance, Ending
from daskshard.errors import DaskshardError, warn
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.disk import CENSUS_BYTES
from daskshard.planning.regrouping import Regrouping
from daskshard.planning.route import Table
from daskshard.planning.stints import cut_stints, stint_count
from daskshard.planning.value_splits.classes import Classes
from daskshard.planning.value_splits.deciding import Counts, Outcome, Unsplittable, decide
from daskshard.planning.value_splits.rule import Candidates, Decision
from daskshard.planning.value_splits.search import Tally
from daskshard.sources.bad_files import BadFiles

_BUNDLES_A_TASK = 8  # in the later passes, whose work on a bundle is less than Dask's on a task
_COUNTS = "counts-"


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
    for prefix in ("", _COUNTS):
        clear_if_many(checkpoints.census, prefix, len(plan.bundles), connection)
    checkpoints.census.remove_all()
    return plan.decided(outcome)


def _decide(
    plan: BuildPlan, context: TaskContext, connection: Connection, progress: Progress
) -> Outcome:
    rule, tasks = plan.chooser.rule, bundle_tasks(plan)
    assert rule is not None
    context.checkpoints.census.create()
    progress.begin("split", len(plan.survey.pieces), "pieces")
    pairs = mixed_groups.prepare(plan, context)
    work = _Counting(context, plan.chooser.inputs, pairs)
    with context.telling_of_bad_files(connection, progress):
        found: _Census = work.run(tasks, [one.nbytes for one in tasks], connection, progress).root
    if found.bad:
        raise BadFiles.of_all([found.bad[number] for number in sorted(found.bad)])

    count = stint_count(len(tasks), plan.survey.rows * CENSUS_BYTES, connection.threads())
    stints = cut_stints([one.rows for one in tasks], min(count, -(-len(tasks) // _BUNDLES_A_TASK)))

    def run(tally: Callable[[Candidates], Tally]) -> Tally:
        each = functools.partial(_tally, context, tally)
        tree = Results.reduction(each, stints, Names("find", "cuts", "merge-counts"))
        with context.heartbeat.heard(connection, progress):
            result: Tally = tree.compute(connection)
        return result

    unchecked = mixed_groups.check(pairs, plan, context, connection, progress) if pairs else []
    try:
        outcome = decide(rule, found.counts, run)
        return outcome._replace(warnings=outcome.warnings + unchecked)
    except Unsplittable as error:
        for warning in plan.survey.warnings + found.doubts.warnings():  # which may explain it
            warn(warning)
        where = listing(plan.survey.inputs, 1)
        causes = plan.dropped_text(found.dropped)
        left_out = f" Rows were dropped before the split: {causes}." if causes else ""
        raise DaskshardError(f"{where}: {error}{left_out}", file=where) from None


@dataclass(frozen=True)
class _Counting(Pass[Bundle]):
    """Reads the fields that decide. `pairs` is the way of those that `mixed_groups` checks."""

    pairs: Regrouping | None

    stage = "split"
    names = Names("count", "splits", "merge-counts")

    def read(self, bundle: Bundle) -> Table | Finished:
        context = self.context
        found = load(context.checkpoints.census, numbered(bundle.number, _COUNTS))
        if found is None:
            read = functools.partial(context.read_fields, schema=self.schema)
            batch, bad = bundle.read(read, context)
            if not bad:
                return to_table(batch)
            found = bundle.failed(_Census(bad=bad), _Census())
        return Finished(found)

    def summarize(self, bundle: Bundle, batch: Batch) -> Ending:
        chooser, folder = self.context.chooser, self.context.checkpoints.census
        rule, saved, file = chooser.rule, [], BundledStaging(len(bundle.tasks))
        assert rule is not None

        def count_piece(task: PieceTask, own: Batch) -> _Census:
            rows, watcher = task.rows(own), Watcher(task.piece.input)
            with naming_the_row(self.context, task, lambda at: chooser.candidates(rows.only(at))):
                chosen, candidates = chooser.candidates(rows, watch=watcher)
            saved.append(candidates)
            if self.pairs:
                mixed_groups.hold(self.pairs, task, chosen, candidates, file)
            return _Census(Counts.of(rule, candidates), chosen.dropped, watcher.doubts)

        found = bundle.summarize(count_piece, batch, self.context)

        def ending() -> tuple[Branches, Advance]:
            if self.pairs:
                mixed_groups.stage(bundle, file, self.context)
            if rule.deals or rule.split.balance:
                save(folder, numbered(bundle.number), _as_tuples(_joined(saved)))
            save(folder, numbered(bundle.number, _COUNTS), found)
            return self.ended(bundle, found)

        return ending

    def advance(self, bundle: Bundle, summary: Branches) -> Advance:
        return Advance(bundle.rows, units=len(bundle.tasks))


def _joined(pieces: list[Candidates]) -> Candidates:
    """Return the candidates of a bundle's pieces as one, so that each later pass tallies once."""

    def join(parts: tuple[Any, ...]) -> Any:
        if len(parts) == 1 or parts[0] is None:
            return parts[0]
        return Classes.joined(parts) if isinstance(parts[0], Classes) else np.concatenate(parts)

    return Candidates(*map(join, zip(*pieces, strict=True)))


def _as_tuples(candidates: Candidates) -> tuple[Any, ...]:
    return tuple(tuple(part) if isinstance(part, Classes) else part for part in candidates)


def _tally(context: TaskContext, tally: Callable[[Candidates], Tally], bundles: range) -> Tally:
    folder = context.checkpoints.census

    def of_bundle(number: int) -> Tally:
        if (parts := load(folder, numbered(number))) is None:
            raise DamagedStaging(folder)
        own: list[Any] = [Classes(*part) if isinstance(part, tuple) else part for part in parts]
        return tally(Candidates(*own))

    return functools.reduce(Tally.merge, map(of_bundle, context.heartbeat.during(bundles)))
