"""One segment of a finished dataset, planned again from its files' headers."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from daskshard.core.storage.files import Folder
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.format.manifest import Manifest
from daskshard.format.segments import Segment
from daskshard.job.job import Job, steps_of
from daskshard.planning.adoption import as_a_segment
from daskshard.planning.base import Base
from daskshard.planning.build_plan import conditions_for
from daskshard.planning.choosing import Chooser
from daskshard.planning.origin import input_names, input_versions
from daskshard.planning.splits import Assignment, assign_splits, with_file_splits
from daskshard.planning.stretches import with_stretches
from daskshard.planning.survey import Survey, survey_inputs
from daskshard.planning.value_splits.rule import decision_of
from daskshard.steps.pipeline import Pipeline


class Replay(NamedTuple):
    """What decided a segment's rows. The survey numbers those from 0, as do shuffles and rules.

    Attributes
    ----------
    segment
        With its stretches and its true number of rows, also where the manifest has neither.
    survey
        Its pieces read in the dataset's types and meanings.
    chooser
        With the job's fitted pipeline, and what was decided for this segment. The pipeline has
        been through `for_fields` and `for_input` only as far as its derived steps.
    """

    segment: Segment
    survey: Survey
    assignment: Assignment
    chooser: Chooser


def replay(job: Job, manifest: Manifest, where: str, number: int) -> Replay:
    """Survey a segment's files here, or raise if they have changed. `job` is the `stored_job`."""
    base = Base(manifest, Folder(where))
    segment, known = base.segments[number], manifest.origin.inputs
    located, _ = job.source.locate()
    names, versions, files = input_names(located), input_versions(located), base.files_of([segment])
    if changed := [name for name in files if versions.get(name) != known[name]]:
        raise DaskshardError(
            f"These input files have changed or gone since {where} was built: "
            f"{listing(changed, 3)}.",
            file=changed[0],
        )
    inputs = with_file_splits(job.split, base.inputs_among(job.source, located, set(files)))
    survey = survey_inputs(job.source, inputs, job.piece_bytes, exact=True)
    survey = as_a_segment(job, base.as_other, survey)
    numbers = {name: place for place, name in enumerate(known)}
    numbers = {location: numbers[name] for location, name in names.items() if name in numbers}
    found = with_stretches(segment, job.source, survey, numbers)
    if segment.stretches and found.stretches != segment.stretches:
        raise DaskshardError(f"{listing(files, 3)} no longer give the rows of {where}.", file=where)

    derived = Pipeline(
        steps=tuple(job.derive), derived=len(job.derive), first_row=segment.first_row
    )
    derived, _ = derived.for_fields(survey.input_fields, survey.meanings).for_input(
        survey.input_fields
    )
    pipeline = replace(derived, steps=(*derived.steps, *steps_of(job)[len(job.derive) :]))
    filters, rule, _ = conditions_for(job, survey, pipeline)
    chooser = Chooser.of(replace(pipeline, filters=filters), survey.schema, rule)
    if rule:
        decision = decision_of(segment, rule, where)
        rule = replace(rule, folder=decision.folder, first_row=segment.first_row)
        chooser = replace(chooser, rule=rule, decision=decision)
    assignment = assign_splits(job, survey, base.segments[:number], again=segment)
    return Replay(found, survey, assignment, chooser)
