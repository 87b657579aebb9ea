"""All that follows from a job and its survey, before any row is read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskshard.core.schema import Schema, row_width
from daskshard.core.statistics import SizeCounts
from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.format.descriptions import check_layout
from daskshard.format.layout import RecordFormat
from daskshard.format.manifest import FittedUnder
from daskshard.job.job import Job
from daskshard.planning.adoption import adopt, departures
from daskshard.planning.other_dataset import OtherDataset
from daskshard.planning.rank_warnings import rank_warnings
from daskshard.planning.route import Route
from daskshard.planning.routing import choose_route
from daskshard.planning.row_sizes import TypicalRow, rows_along
from daskshard.planning.shards import PlannedSplit, RowSizes, plan_split
from daskshard.planning.split_warnings import split_warnings
from daskshard.planning.splits import Assignment, assign_splits
from daskshard.planning.survey import Survey
from daskshard.steps.fields import Rename
from daskshard.steps.pipeline import Pipeline

_SLIGHT_GROWTH = 1.25


@dataclass(frozen=True)
class BuildPlan:
    """What the client knows of a build. `plan_build` makes it.

    Attributes
    ----------
    pipeline
        The job's filters and steps, with the values of `statistics_from`.
    assignment
        The split of each input row.
    fitted_under
        What the dataset hands on with the statistics that it takes.
    """

    job: Job
    survey: Survey
    pipeline: Pipeline
    assignment: Assignment
    route: Route
    format: RecordFormat
    fitted_under: FittedUnder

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
        numbers = (n for n, f in fields.items() if not f.shape and f.numpy_dtype.kind in "biuf")
        return tuple(name for name in numbers if name in names)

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
        if not self.rows_differ_in_size:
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
        held = self._held_bytes()
        return {
            name: plan_split(self.job, name, own, self.format, self.survey.inputs[0], held)
            for name, own in zip(self.job.split_names, sizes, strict=True)
        }

    def _held_bytes(self) -> float:
        """Return what a writer holds of a row at its largest, beyond the values that it writes."""
        largest = max(row.memory for row in self.rows_along[self.route.steps_before :])
        return max(0, largest - self.rows_along[-1].nbytes)


def plan_build(job: Job, survey: Survey) -> BuildPlan:
    """Check a job against its inputs' fields, and decide the splits and the route of its rows."""
    pipeline = Pipeline(tuple(job.filters), (*job.derive, *job.steps), len(job.derive))
    other = None if job.statistics_from is None else OtherDataset.of(job)
    if other:
        survey, pipeline = adopt(job, other, survey, pipeline)
    try:
        format = _record_format(job, pipeline.written_fields(survey.input_fields))
    except UsageError:
        raise
    except DaskshardError as error:
        raise DaskshardError(f"{survey.inputs[0]}: {error}", file=survey.inputs[0]) from error
    pipeline, warnings = pipeline.for_input(survey.input_fields)
    fitted_under = FittedUnder()
    if other:
        fitted_under, departed = departures(job, other, survey, pipeline.steps, format.fields)
        warnings += departed
    warnings += rank_warnings(job, survey)
    check_layout(job)
    assignment = assign_splits(job, survey)
    warnings += split_warnings(job, survey, pipeline, assignment)
    survey = replace(survey, warnings=survey.warnings + warnings)
    route = choose_route(job, survey, pipeline, assignment)
    return BuildPlan(job, survey, pipeline, assignment, route, format, fitted_under)


def _record_format(job: Job, written: Schema) -> RecordFormat:
    layout, group_by = job.layout, job.batches.group_by
    for name in (*layout.tensors, *layout.lengths, *filter(None, [group_by])):
        if name not in written:
            raise DaskshardError(f"No field {name!r} is written. {suggestion(name, written)}")
    if group_by and (written[group_by].shape or written[group_by].numpy_dtype.kind not in "iu"):
        raise UsageError(
            f"`group_by` needs one integer a row; {group_by!r} is {written[group_by]}."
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
