"""All that follows from a job and its survey, before any row is read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskshard.core.causes import cause_in_words
from daskshard.core.declarations import as_data
from daskshard.core.missing import fold_schema
from daskshard.core.schema import Field, empty_batch, row_width
from daskshard.core.statistics import SizeCounts
from daskshard.core.storage.files import Folder
from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.format.columns import is_one_number
from daskshard.format.descriptions import check_layout
from daskshard.format.layout import RecordFormat
from daskshard.format.manifest import FittedUnder, Manifest
from daskshard.format.segments import next_row
from daskshard.job.job import Job, fitted_splits, steps_of
from daskshard.planning.adoption import adopt, as_a_segment, departures, in_their_terms
from daskshard.planning.base import Base
from daskshard.planning.bundles import bundles_of
from daskshard.planning.choosing import Chooser
from daskshard.planning.conditions import for_fields, warn_of_lost_dates
from daskshard.planning.other_dataset import OtherDataset
from daskshard.planning.periods import warn_of_repeats
from daskshard.planning.rank_warnings import rank_warnings
from daskshard.planning.route import Route
from daskshard.planning.routing import choose_route
from daskshard.planning.row_sizes import TypicalRow, rows_along
from daskshard.planning.shards import PlannedSplit, RowSizes, plan_split
from daskshard.planning.split_warnings import append_warnings, split_warnings
from daskshard.planning.splits import Assignment, assign_splits
from daskshard.planning.survey import Survey
from daskshard.planning.value_splits.classes import has_one_value
from daskshard.planning.value_splits.deciding import Outcome, decide_alone, warn_of_shares
from daskshard.planning.value_splits.rule import Rule, common_folder, decision_of, whole_files
from daskshard.steps import Rename, Vocabulary, Weight
from daskshard.steps.chain import explaining_absence, fields_after, meanings_after
from daskshard.steps.columns import NoSuchField
from daskshard.steps.pipeline import Pipeline, RowFilter

_SLIGHT_GROWTH = 1.25


@dataclass(frozen=True)
class BuildPlan:
    """What the client knows of a build. `plan_build` makes it.

    Attributes
    ----------
    chooser
        The job's filters and steps, with the values of `statistics_from`, and any split by value.
    assignment
        The split of each input row.
    fitted_under
        What the dataset hands on with the statistics that it takes.
    base
        The dataset that it appends to. All else is then about the new segment alone.
    model
        The manifest and the name of the dataset whose fitted values it takes, be that its base.
    remote
        Whether the output is at a URL, where each read of staged rows is a request.
    """

    job: Job
    survey: Survey
    chooser: Chooser
    assignment: Assignment
    route: Route
    format: RecordFormat
    fitted_under: FittedUnder
    base: Base | None = None
    model: tuple[Manifest, str] | None = None
    remote: bool = False

    @property
    def pipeline(self) -> Pipeline:
        return self.chooser.selection.pipeline

    @cached_property
    def bundles(self) -> list[range]:
        """The numbers of the pieces that each task reads."""
        return bundles_of(self.survey, self.pipeline, self.job.piece_bytes)

    @property
    def awaits_census(self) -> bool:
        """Whether its split needs a look at the rows. Until then, the splits' sizes are guesses."""
        return self.chooser.rule is not None and self.chooser.decision is None

    def for_output(self, folder: Folder | None) -> BuildPlan:
        """Return the plan with the route that suits an output folder, if that is known."""
        if folder is None or folder.local:
            return self
        route = choose_route(self.job, self.survey, self.pipeline, self.assignment, remote=True)
        return replace(self, route=route, remote=True)

    def decided(self, outcome: Outcome) -> BuildPlan:
        """Return the plan with its split by value settled."""
        rule, survey, (decision, counts, warnings) = self.chooser.rule, self.survey, outcome
        assert rule is not None
        assignment = replace(self.assignment, counts=counts)
        if rule.split.by_file and not rule.reads:  # then its rows need not be looked at again
            splits = decision.splits_of(whole_files(rule, survey))
            assignment = Assignment(splits.tolist(), counts)
        if self.base is None:
            warnings = warnings + split_warnings(self.job, survey, self.pipeline, assignment)
        elif rule.has_groups and not rule.split.balance and any(counts):
            old = [split.rows for split in self.base.manifest.splits.values()]
            warnings = warnings + warn_of_shares(rule, np.add(old, counts).tolist())
        survey = replace(survey, warnings=survey.warnings + warnings)
        return replace(
            self,
            survey=survey,
            chooser=replace(
                self.chooser, rule=rule if assignment.by_value else None, decision=decision
            ),
            assignment=assignment,
            route=choose_route(self.job, survey, self.pipeline, assignment, self.remote),
        )

    @property
    def causes(self) -> list[str]:
        """The causes that rows may be dropped for, in the order in which they apply."""
        return list(dict.fromkeys([*self.survey.dropped, *self.chooser.causes]))

    def dropped_text(self, dropped: dict[str, int]) -> str:
        """Say how many rows were dropped for each cause, for a message."""
        job = {"filters": as_data(self.job.filters), "split": as_data(self.job.split) or {}}
        return "; ".join(f"{n:,} {cause_in_words(cause, job, n)}" for cause, n in dropped.items())

    @property
    def class_fields(self) -> tuple[str, ...]:
        """The fields that the job takes for classes, as far as filters and splits can see them."""
        split, steps, derived = self.job.split, self.pipeline.steps, self.pipeline.derived
        fields = fields_after(steps[:derived], self.survey.input_fields)
        unchanged = {name for name, field in fields.items() if has_one_value(field)}
        names = [name for name in (split.stratify, split.balance) if name] if split else []
        for step in steps[derived:]:
            if isinstance(step, (Vocabulary, Weight)) and step.field in unchanged:
                names.append(step.field)
            unchanged -= set(unchanged if step.writes is None else step.writes)
        return tuple(dict.fromkeys(names))

    @property
    def rows_differ_in_size(self) -> bool:
        return not all(field.fixed_size for field in self.format.fields.values())

    @property
    def indexed(self) -> bool:
        """Whether shards get an index. One of a single record needs none."""
        return self.job.layout.records_per_shard != 1

    @property
    def side_fields(self) -> tuple[str, ...]:
        """The written fields of which a copy goes beside each shard."""
        names: dict[str, None] = {}
        for step in self.pipeline.steps:
            names |= dict.fromkeys(step.side_fields)
            if isinstance(step, Rename) and step.field in names:
                names[step.into] = None
        fields = self.format.fields
        return tuple(name for name in fields if name in names and is_one_number(fields[name]))

    @cached_property
    def rows_along(self) -> list[TypicalRow]:
        """A typical row before each step, and after the last."""
        return rows_along(self.survey, self.pipeline)

    def measured_sizes(self, counts: SizeCounts) -> RowSizes:
        """Return the sizes of a split's rows, from those that the first pass measured."""
        sizes = RowSizes(counts.rows.astype(np.int64), counts.nbytes.astype(np.int64))
        return self._as_written(sizes, self.pipeline.ready_count)

    def _as_written(self, sizes: RowSizes, steps_before: int) -> RowSizes:
        """Scale the sizes of rows that have yet to go through steps, if those change them much."""
        growth = self.rows_along[-1].nbytes / max(self.rows_along[steps_before].nbytes, 1)
        if 1 / _SLIGHT_GROWTH <= growth <= _SLIGHT_GROWTH:
            return sizes
        return RowSizes(sizes.rows, np.ceil(sizes.nbytes * growth).astype(np.int64))

    def row_sizes(self, split: int, rows: int) -> RowSizes:
        """Return the sizes of a split's `rows` rows, as far as headers tell them."""
        if not (rows and self.rows_differ_in_size):
            return RowSizes.uniform(rows, rows * row_width(self.format.fields))
        survey = self.survey
        in_input_order = self.assignment.keeps_inputs_whole(survey) and not self.job.shuffle
        inputs = dict.fromkeys(
            input
            for input, own in zip(
                survey.input_numbers.tolist(), self.assignment.labels, strict=True
            )
            if not in_input_order or own == split
        )
        sizes = RowSizes(*np.array([run for input in inputs for run in survey.row_sizes(input)]).T)
        sizes = self._as_written(sizes, 0)
        if in_input_order:
            return sizes
        return RowSizes.uniform(rows, int(sizes.nbytes.sum()) * rows // survey.rows)

    def shards(self, sizes: list[RowSizes] | None = None) -> dict[str, PlannedSplit]:
        """Cut each split into batches and shards; without `sizes`, as if no row were filtered."""
        if sizes is None:
            sizes = [self.row_sizes(*counted) for counted in enumerate(self.assignment.counts)]
        held, first = self._held_bytes(), self.survey.inputs[0]
        stored = self.base.manifest.splits if self.base else {}
        return {
            name: plan_split(self.job, name, own, self.format, first, held, stored.get(name))
            for name, own in zip(self.job.split_names, sizes, strict=True)
        }

    def _held_bytes(self) -> float:
        """Return what a writer holds of a row at its largest, beyond the values that it writes."""
        largest = max(row.memory for row in self.rows_along[self.route.steps_before :])
        return max(0, largest - self.rows_along[-1].nbytes)


def plan_build(job: Job, survey: Survey, base: Base | None = None) -> BuildPlan:
    """Check a job against its inputs' fields, and decide the splits and the route of its rows.

    With a `base`, the survey is of new files, whose rows are to be appended to that.
    """
    other = None if job.statistics_from is None or base else OtherDataset.of(job)
    if other:
        survey = in_their_terms(job, other, survey)
    with _naming_the_input(job, survey):
        if base:
            survey, pipeline = _as_in_base(job, survey, base)
        else:
            pipeline = Pipeline(steps=steps_of(job), derived=len(job.derive))
            pipeline = pipeline.for_fields(survey.input_fields, survey.meanings)
    if other:
        survey, pipeline = adopt(job, other, survey, pipeline)
    with _naming_the_input(job, survey):
        if base:  # first, since advice to change the job is of no use to an append
            base.require_written(_record_format(job, survey, pipeline).fields)
        filters, rule, warnings = conditions_for(job, survey, pipeline)
        pipeline = replace(pipeline, filters=filters)
        format = base.manifest.records if base else _record_format(job, survey, pipeline)
    if base and rule:
        earlier = decision_of(base.segments[-1], rule, base.where)
        rule = replace(rule, folder=earlier.folder, first_row=pipeline.first_row, earlier=earlier)
    pipeline, of_steps = pipeline.for_input(survey.input_fields)
    warnings += of_steps
    fitted_under = FittedUnder()
    if other:
        fitted_under, departed = departures(job, other, survey, pipeline.steps, format.fields)
        warnings += departed
    warnings += rank_warnings(job, survey)
    check_layout(job)
    assignment = assign_splits(job, survey, base.segments if base else ())
    if base:
        warnings += append_warnings(job, survey, base) + warn_of_repeats(job.source, survey, base)
    elif rule is None:  # or else once the splits' sizes are known
        warnings += split_warnings(job, survey, pipeline, assignment)
    survey = replace(survey, warnings=survey.warnings + warnings)
    route = choose_route(job, survey, pipeline, assignment)
    chooser = Chooser.of(pipeline, survey.schema, rule, route.rows_at_once)
    taken = base or other
    model = (taken.manifest, taken.where) if taken and taken.manifest else None
    plan = BuildPlan(job, survey, chooser, assignment, route, format, fitted_under, base, model)
    if rule and not (rule.reads or filters):  # whole files, whose rows the headers have counted
        with _naming_the_input(job, survey):
            return plan.decided(decide_alone(rule, whole_files(rule, survey)))
    return plan


def _as_in_base(job: Job, survey: Survey, base: Base) -> tuple[Survey, Pipeline]:
    """Return the survey in a dataset's terms, and the pipeline with that dataset's values."""
    survey = as_a_segment(job, base.as_other, survey)
    base.require_inputs(survey.input_fields)
    pipeline = Pipeline(
        steps=base.fitted(steps_of(job)), derived=len(job.derive), first_row=next_row(base.segments)
    )
    steps = pipeline.for_fields(survey.input_fields, survey.meanings).steps
    return survey, replace(pipeline, steps=base.fitted(steps))


@contextlib.contextmanager
def _naming_the_input(job: Job, survey: Survey) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except DaskshardError as error:
        if error.file is not None:
            raise
        hint = ""
        if isinstance(error, NoSuchField) and job.source.fields:
            hint = " If the input has it, add it to the source's `fields`."
        first = survey.inputs[0]
        raise DaskshardError(f"{first}: {error}{hint}", file=first) from error


def conditions_for(
    job: Job, survey: Survey, pipeline: Pipeline
) -> tuple[tuple[RowFilter, ...], Rule | None, list[str]]:
    """Return the filters and any split by value for the fields that they see, and warnings."""
    derive, split = pipeline.steps[: pipeline.derived], job.split
    fields = fields_after(derive, survey.input_fields)
    meanings, conditions, warnings = meanings_after(derive, survey.meanings), [], []
    for given in (*job.filters, *(split.where.values() if split else ())):
        condition, own = for_fields(given, fields, meanings)
        own += warn_of_lost_dates(given, derive, survey.input_fields, fields)
        with explaining_absence(pipeline.steps, pipeline.derived):
            condition.keep(empty_batch(fold_schema(fields)))
        conditions.append(condition)
        warnings += own
    filters, of_splits = conditions[: len(job.filters)], conditions[len(job.filters) :]
    if split is None or not Rule.is_needed(split):
        return tuple(filters), None, warnings
    folder = common_folder(survey.inputs) if split.by_file else None
    rule = Rule(split, job.seed, fitted_splits(job), tuple(of_splits), folder)
    rule.check(fields)
    return tuple(filters), rule, warnings


def _record_format(job: Job, survey: Survey, pipeline: Pipeline) -> RecordFormat:
    written = pipeline.written_fields(survey.input_fields)
    layout, group_by = job.layout, job.batches.group_by
    if job.row_id in written:
        raise UsageError(
            f"`row_id` needs a name of its own, and {job.row_id!r} is a field already."
        )
    if job.row_id and job.row_id == group_by:
        raise UsageError("`group_by` needs a field whose values rows share, unlike `row_id`.")
    written = written | ({job.row_id: Field("int64")} if job.row_id else {})
    for name in (*layout.tensors, *layout.lengths, *filter(None, [group_by])):
        if name not in written:
            raise DaskshardError(f"No field {name!r} is written. {suggestion(name, written)}")
    if group_by and (written[group_by].shape or written[group_by].numpy_dtype.kind not in "iu"):
        raise UsageError(
            f"`group_by` needs one integer in each row, but {group_by!r} is {written[group_by]}. "
            "To turn labels into integers, add a Vocabulary step."
        )
    fields = {name: replace(field, sparse=False) for name, field in written.items()}
    format = RecordFormat(
        fields, layout.records, layout.compression, tuple(layout.tensors), layout.lengths
    )
    taken = set(written)
    for name in (name for name, field in written.items() if field.ragged):
        if format.length_name(name) in taken:
            raise DaskshardError(
                f"The lengths of {name!r} need the name {format.length_name(name)!r}, which is "
                "taken. Rename that field, or leave it out."
            )
        taken.add(format.length_name(name))
    return format
