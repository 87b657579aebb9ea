"""`statistics_from`: taking another dataset's fitted values and input types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from daskshard.core.schema import Schema, widen
from daskshard.core.storage.files import Folder
from daskshard.errors import DaskshardError
from daskshard.format.descriptions import fitted_values, follows_their_options
from daskshard.job.job import Job
from daskshard.planning.survey import Survey
from daskshard.steps import steps_from_data
from daskshard.steps.base import Step
from daskshard.steps.fitting import unfitted
from daskshard.steps.matching import with_their_options
from daskshard.steps.pipeline import Pipeline


def read_fitted(job: Job) -> tuple[tuple[Step, ...], Schema]:
    """Return the fitted steps and the input fields of the dataset that `statistics_from` names."""
    folder = Folder(str(job.statistics_from))
    steps, input_fields = fitted_values(job, folder)
    return steps_from_data(steps, str(folder)), input_fields


def adopt(job: Job, survey: Survey, pipeline: Pipeline) -> tuple[Survey, Pipeline]:
    """Return the survey with the other dataset's types, and the pipeline with its values."""
    their_steps, their_fields = read_fitted(job)
    where = str(Folder(str(job.statistics_from)))
    survey = _with_types(survey, their_fields, where)
    if follows_their_options(job):
        pipeline, warnings = _with_their_options(pipeline, their_steps, where)
        survey = replace(survey, warnings=survey.warnings + warnings)
    return survey, pipeline.adopt(their_steps, where, survey.input_fields)


def _with_their_options(
    pipeline: Pipeline, theirs: Sequence[Step], where: str
) -> tuple[Pipeline, list[str]]:
    """Make the unfitted steps measure what theirs did, and warn of each option that changes."""
    steps, warnings = list(pipeline.steps), []
    for number, step in enumerate(pipeline.steps):
        if unfitted(step):
            steps[number] = taken = with_their_options(step, theirs)
            warnings += [
                f"{step.type} of {step.field!r} takes the values of {where}, which were fitted "
                f"with {option} {getattr(taken, option)}, not {getattr(step, option)} as this job "
                "asks."
                for option in step.measuring_options
                if getattr(taken, option) != getattr(step, option)
            ]
    return replace(pipeline, steps=tuple(steps)), warnings


def _with_types(survey: Survey, theirs: Schema, where: str) -> Survey:
    """Read the input with another dataset's types, so that one model takes both."""
    fields = dict(survey.input_fields)
    # A constant's nulls belong to whole inputs, such as folders, and may come and go with those.
    stored = survey.schema.keys() - survey.inputs[0].null_constants.keys()
    _refuse_new_masks({n: f for n, f in fields.items() if f.mask_of in stored}, theirs, where)
    filled = [description for description in survey.descriptions if description.pieces]
    for name, other in theirs.items():
        if name not in fields and other.mask_of not in fields:
            continue
        field = fields.get(name, other)  # a mask that only they have is taken as it is
        if all(description.schema.get(name, field).all_null for description in filled):
            field = replace(field, all_null=True)
        wide = widen(field, other)
        if wide is None or (wide.shape, wide.unit) != (other.shape, other.unit):
            raise DaskshardError(
                f"{name!r} is {field} here, but {other} in {where}, whose fields this dataset "
                "must match. Build both with the same options, or as splits of one job."
            )
        fields[name] = replace(wide, mask_of=field.mask_of)
    in_their_order = {name: fields[name] for name in theirs if name in fields}
    return replace(survey, input_fields=in_their_order | fields)


def _refuse_new_masks(ours: Schema, theirs: Schema, where: str) -> None:
    for name, field in ours.items():
        if field.mask_of in theirs and name not in theirs:
            raise DaskshardError(
                f"{field.mask_of!r} has missing values here, but had none in {where}, whose fields "
                "this dataset must match. Build both as splits of one job."
            )
