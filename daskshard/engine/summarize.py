"""The second stage: count the rows that stay, and fit the steps on the training rows."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field, replace
from typing import Any

from daskshard.cluster.connection import Connection
from daskshard.core.batch import Batch, portions, row_count, take
from daskshard.core.statistics import Profile, merge
from daskshard.display.progress import Progress
from daskshard.engine.blocks import BlockTask, block_tasks, read_task
from daskshard.engine.context import TaskContext
from daskshard.engine.first_pass import PassSummary, first_pass
from daskshard.engine.frames import Names
from daskshard.engine.merging import Branches
from daskshard.engine.passes import Pass
from daskshard.engine.regroup import StagedRows, regroup
from daskshard.engine.staging import DamagedStaging
from daskshard.engine.stints import Advance, Ending
from daskshard.engine.tracing import finding_the_row, naming_the_row
from daskshard.errors import DaskshardError, warn
from daskshard.job.job import fitted_splits
from daskshard.job.stored import SlicedJob
from daskshard.planning.build_plan import BuildPlan
from daskshard.planning.disk import staged_row_bytes
from daskshard.planning.route import Block, Table
from daskshard.planning.series import Breaks, breaks_between
from daskshard.planning.shards import RowSizes
from daskshard.planning.splits import LEFT_OUT, LEFT_OUT_CAUSE
from daskshard.planning.staged_routes import Regrouped
from daskshard.planning.value_splits.classes import ClassCounts
from daskshard.sources.bad_files import BadFiles
from daskshard.steps.pipeline import Fitting, Pipeline


@dataclass(frozen=True)
class RowSummary:
    """What the later stages need to know of the rows.

    Attributes
    ----------
    blocks
        The kept rows, in the order of the output.
    breaks
        Where a block doesn't continue the one before.
    sizes
        The sizes of each split's rows.
    dropped, changed
        The other rows, and the values that steps have changed so far, by cause.
    before
        The profile of each field as it was read, by split. It is empty if no row was read yet.
    warnings
        Those of the filters and of the fitted steps.
    classes
        The rows of each class, by split and by field.
    """

    blocks: list[Block]
    breaks: Breaks
    sizes: list[RowSizes]
    fitting: Fitting
    dropped: dict[str, int]
    changed: dict[str, int]
    before: dict[int, dict[str, Profile]]
    warnings: list[str] = field(default_factory=list)
    classes: dict[int, dict[str, ClassCounts]] = field(default_factory=dict)


def summarize(
    plan: BuildPlan, context: TaskContext, connection: Connection, progress: Progress
) -> RowSummary:
    """Make the passes that the route needs before any shard can be cut."""
    found = _count_and_measure(plan, context, connection, progress)
    blocks = plan.route.blocks(found.blocks, plan.survey)
    dropped = merge(found.dropped, plan.survey.dropped)
    dropped = {cause: dropped[cause] for cause in plan.causes if cause in dropped}
    doubts = found.doubts.warnings()
    sizes = [
        plan.measured_sizes(found.sizes[split]) if found.sizes else plan.row_sizes(split, rows)
        for split, rows in enumerate(_split_rows(plan, blocks, dropped, doubts))
    ]
    fitted = fitted_splits(plan.job)
    progress.dropped = dropped
    progress.distributions = {
        name: profile.distribution() for name, profile in found.before.get(fitted[0], {}).items()
    }
    training_blocks = [block for block in blocks if block.split in fitted]
    with naming_the_row(training_blocks, plan, context, connection):
        fitting = plan.pipeline.fit(found.steps)
        fitting = _fit_in_turn(fitting, training_blocks, plan, context, connection, progress)
    warnings = doubts + fitting.warnings
    for warning in plan.survey.warnings + warnings:
        warn(warning)
    breaks = breaks_between(blocks, found.ends, plan.job, plan.survey)
    return RowSummary(
        blocks,
        breaks,
        sizes,
        fitting,
        dropped,
        found.changed,
        found.before,
        warnings,
        found.classes,
    )


def _count_and_measure(
    plan: BuildPlan, context: TaskContext, connection: Connection, progress: Progress
) -> PassSummary:
    route, checkpoints = plan.route, context.checkpoints
    if not route.has_first_pass:
        return _from_headers(plan)
    found: PassSummary | None = checkpoints.load_pass(0)
    if found is not None:
        progress.say("Keeping the statistics of the earlier attempt.")
    else:
        found = first_pass(plan, context, connection, progress)
        if found.bad:
            raise BadFiles.of_all([found.bad[number] for number in sorted(found.bad)])
        checkpoints.save_pass(0, found)
    if not isinstance(route, Regrouped):
        return found

    kept = plan.survey.rows - sum(found.dropped.values())
    nbytes = kept * staged_row_bytes(plan)
    rows = StagedRows(checkpoints.staged, route.staged_schema, nbytes, route.way, route.buckets_of)
    counts = regroup(rows, context, connection, progress)
    if sum(counts.values()) != kept:
        raise DamagedStaging(checkpoints.staged)
    return replace(found, blocks=route.counts(counts))


def _from_headers(plan: BuildPlan) -> PassSummary:
    """Count the rows of pieces that each lie whole in one split, or are left out."""
    blocks, ends, left_out, starts = {}, {}, 0, plan.survey.starts.tolist()
    for number, piece in enumerate(plan.survey.pieces):
        split = plan.assignment.labels[number]
        assert isinstance(split, int)
        if split == LEFT_OUT:
            left_out += piece.rows
        else:
            blocks[split, number] = piece.rows
            ends[split, number] = starts[number], starts[number + 1] - 1
    return PassSummary(blocks, {LEFT_OUT_CAUSE: left_out} if left_out else {}, ends=ends)


def _split_rows(
    plan: BuildPlan, blocks: list[Block], dropped: dict[str, int], doubts: list[str]
) -> list[int]:
    """Return each split's number of rows. None is an error, which `doubts` may explain."""
    counts = [0] * len(plan.job.split_names)
    for block in blocks:
        counts[block.split] += block.rows
    if 0 in counts and plan.base is None:
        causes = plan.dropped_text(dropped)
        fix = " ".join(doubts) or "Check the filters."
        if isinstance(plan.job, SlicedJob):
            fix += " To score rows without labels, give --no-filters, and the inputs as --fields."
        raise DaskshardError(
            f"No row of {plan.survey.inputs[0]} or the other inputs is left in split "
            f"{plan.job.split_names[counts.index(0)]!r} ({causes}). {fix}"
        )
    if plan.chooser.rule and counts != plan.assignment.counts:
        raise DaskshardError(
            f"The rows of {plan.job.source.location} fell into other splits when they were read "
            "again. If a step of your own in `derive` is random, seed it by a field of the row."
        )
    return counts


def _fit_in_turn(
    fitting: Fitting,
    training: list[Block],
    plan: BuildPlan,
    context: TaskContext,
    connection: Connection,
    progress: Progress,
) -> Fitting:
    """Fit the steps that needed others fitted first, in a further pass for each round of them."""
    number = 0
    while fitting.pipeline.unfitted_count:
        number += 1
        if (summaries := context.checkpoints.load_pass(number)) is None:
            work = _FurtherFit(context, plan.route.block_schema, fitting.pipeline, len(training))
            tasks, row = block_tasks(training, plan), staged_row_bytes(plan)
            summaries = work.run(
                tasks, [one.rows * row for one in tasks], connection, progress
            ).root
            context.checkpoints.save_pass(number, summaries)
        pipeline, statistics, warnings = fitting.pipeline.fit(summaries)
        fitting = Fitting(pipeline, fitting.statistics + statistics, fitting.warnings + warnings)
    return fitting


@dataclass(frozen=True)
class _FurtherFit(Pass[BlockTask]):
    pipeline: Pipeline
    all_blocks: int

    stage = "fit"  # it has no bar of its own, so its reports only show that it gets on
    names = Names("read", "fit", "merge-summaries")

    def read(self, task: BlockTask) -> Table:
        return read_task(self.context, task)

    def summarize(self, task: BlockTask, batch: Batch) -> Ending:
        summaries = (self._of_block(*own) for own in task.each(batch))
        found = Branches.of(summaries, task.first, self.all_blocks)
        return functools.partial(self.ended, task, found)

    def advance(self, task: BlockTask, summary: Branches) -> Advance:
        return Advance(task.rows)

    def _of_block(self, block: Block, batch: Batch) -> dict[int, Any]:
        route = self.context.route
        batch, numbers = route.complete(batch), route.row_numbers(batch)
        summarize = functools.partial(self.pipeline.summarize, start=route.steps_before)
        with finding_the_row(summarize, batch, numbers, block=block):
            summaries = (
                summarize(take(batch, own), numbers=None if numbers is None else numbers[own])
                for own in portions(row_count(batch), route.rows_at_once)
            )
            return functools.reduce(merge, summaries)
