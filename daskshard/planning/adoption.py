"""`statistics_from`: taking another dataset's fitted values, input types and meanings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from daskshard.core.declarations import as_data
from daskshard.core.meaning.comparison import Comparison, compare
from daskshard.core.meaning.meaning import UNKNOWN, Meaning, Meanings
from daskshard.core.meaning.mismatch import STATISTICS, Findings
from daskshard.core.meaning.reconciling import Conversions, converted_field, in_step
from daskshard.core.missing import fold_schema
from daskshard.core.schema import Field, Schema, widen
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.format.descriptions import follows_their_options
from daskshard.format.manifest import FittedUnder, Manifest
from daskshard.format.meanings import Abridged, meanings_as_data
from daskshard.job.job import Job, conditions_of, steps_of
from daskshard.job.stored import SlicedJob
from daskshard.planning.meanings import with_conversions
from daskshard.planning.other_dataset import OtherDataset, other_digests, own_processing
from daskshard.planning.survey import Survey
from daskshard.sources.path_fields import holds_own_numbers, spelled_classes
from daskshard.steps.base import Step
from daskshard.steps.chain import Lineage, dropped_unread
from daskshard.steps.comparing import as_compared
from daskshard.steps.departures import Processing, warn_of_departures
from daskshard.steps.fitting import FittedStep, unfitted
from daskshard.steps.footprints import footprints_from_data
from daskshard.steps.matching import find_match, needs_match, with_their_options
from daskshard.steps.noise import GaussianNoise
from daskshard.steps.pipeline import Pipeline

_FOR_STATISTICS = (
    "Values stay as they are, so that dataset's statistics may not suit them. "
    "Bring the input into line with it, or leave out `statistics_from`."
)
_AS_THE_OLD = "Save the new files with the same types and units as the dataset's own input."
_FOR_LIKE = f"Values stay as they are, so that dataset's scales may not suit them. {_AS_THE_OLD}"
_FOR_SEGMENTS = (
    "Values stay as they are, so new rows may not mean what old ones do. If they don't, correct "
    "the new files, and rebuild the dataset with --overwrite."
)


def taken_data(job: Job) -> Any:
    """Return all that `statistics_from` takes from the other dataset, as JSON data."""
    other = OtherDataset.of(job)
    manifest = other.manifest
    besides = [manifest.meanings, as_data(manifest.fitted_under)] if manifest else []
    return as_data((other.steps, other.input_fields, *filter(None, besides)))


def in_their_terms(job: Job, other: OtherDataset, survey: Survey) -> Survey:
    """Return the survey with the other dataset's meanings and types."""
    if isinstance(job, SlicedJob):  # whose steps may fill new nulls, as `departures` checks
        survey = _with_meanings(job, survey, other, _FOR_LIKE)
        return _with_types(survey, other.input_fields, other.where, _AS_THE_OLD)
    survey = _with_meanings(job, survey, other, _FOR_STATISTICS)
    # A constant's nulls belong to whole inputs, such as folders, and may come and go with those.
    stored = survey.schema.keys() - survey.inputs[0].null_constants.keys()
    masks = {name: field for name, field in survey.input_fields.items() if field.mask_of in stored}
    _refuse_new_masks(masks, other.input_fields, other.where)
    advice = "Build both with the same options, or as splits of one job."
    return _with_types(survey, other.input_fields, other.where, advice)


def as_a_segment(job: Job, own: OtherDataset, survey: Survey) -> Survey:
    """Return the survey with the meanings and types of the dataset that it is to be a part of."""
    survey = _with_meanings(job, survey, own, _FOR_SEGMENTS)
    advice = (
        "Save the new files with the types of the old ones, or rebuild the dataset with "
        "--overwrite."
    )
    return _with_types(survey, own.input_fields, own.where, advice)


def adopt(
    job: Job, other: OtherDataset, survey: Survey, pipeline: Pipeline
) -> tuple[Survey, Pipeline]:
    """Return the survey with any further warnings, and the pipeline with the other's values."""
    if follows_their_options(job):
        pipeline, warnings = _with_their_options(pipeline, other.steps, other.where)
    else:
        warnings = _warn_of_given_values(pipeline.steps, other)
    ours, theirs = as_compared(pipeline.steps, other.steps, survey.input_fields, {})
    adopted = Pipeline(steps=ours).adopt(theirs, other.where, survey.input_fields).steps
    pairs = zip(pipeline.steps, adopted, strict=True)
    pipeline = replace(pipeline, steps=tuple(new if unfitted(old) else old for old, new in pairs))
    if other.manifest and not isinstance(job, SlicedJob):
        warnings += _warn_of_the_same_noise(pipeline.steps, other)
    return replace(survey, warnings=[*survey.warnings, *other.warnings, *warnings]), pipeline


def _warn_of_the_same_noise(steps: Sequence[Step], other: OtherDataset) -> list[str]:
    return [
        f"The noise of {step.field!r} has the seed {step.seed} in {other.where} too, so rows of "
        "the same number get the same noise. For independent noise, give the step another seed."
        for step in steps
        if isinstance(step, GaussianNoise) and step.draws_like(other.steps)
    ]


def departures(
    job: Job, other: OtherDataset, survey: Survey, steps: Sequence[Step], written: Schema
) -> tuple[FittedUnder, list[str]]:
    """Return where a job that has adopted values still differs: to hand on, and as warnings."""
    steps, their_steps = as_compared(steps, other.steps, survey.input_fields, {})
    ours, theirs = _processings(job, replace(other, steps=their_steps), steps, written)
    fitted_under = FittedUnder(
        meanings_as_data(_meanings_to_hand_on(survey, other)),
        other_digests(ours.digests, theirs.digests),
    )
    if isinstance(job, SlicedJob):
        _require_their_types(written, other, survey)
        return fitted_under, []
    return fitted_under, warn_of_departures(ours, theirs, survey.input_fields, other.where)


def _require_their_types(written: Schema, other: OtherDataset, survey: Survey) -> None:
    """Refuse records that a model of the other dataset's couldn't take."""
    theirs, files = (
        other.manifest.records.fields if other.manifest else {},
        listing(survey.inputs, 1),
    )
    for name, own in written.items():
        if own.mask_of and name not in theirs:
            cause = f"{own.mask_of!r} has missing values, but had none in {other.where}"
        elif name in theirs and own.dtype != theirs[name].dtype:
            cause = f"{name!r} would be written as {own}, but is {theirs[name]} in {other.where}"
        else:
            continue
        raise DaskshardError(f"{files}: {cause}. {_AS_THE_OLD}", file=files)


def late_departures(job: Job, survey: Survey, steps: Sequence[Step], made: Manifest) -> list[str]:
    """Match and compare the steps again, now that it is known what the job's functions touch.

    Return the warnings that the plan didn't give.
    """
    if job.statistics_from is None or isinstance(job, SlicedJob) or not made.footprints:
        return []
    other, real = OtherDataset.of(job), footprints_from_data(made.footprints, "the dataset")
    steps, their_steps = as_compared(steps, other.steps, survey.input_fields, real)
    lineage = Lineage.of(steps + their_steps, fold_schema(survey.input_fields))
    for number, (step, declared) in enumerate(zip(steps, steps_of(job), strict=True)):
        if isinstance(step, FittedStep) and unfitted(declared) and needs_match(step, their_steps):
            find_match(step, steps[:number], their_steps, lineage, other.where)
    both = _processings(job, replace(other, steps=their_steps), steps, made.records.fields)
    warnings = warn_of_departures(*both, survey.input_fields, other.where)
    return [warning for warning in warnings if warning not in survey.warnings]


def _processings(
    job: Job, other: OtherDataset, steps: Sequence[Step], written: Schema
) -> tuple[Processing, Processing]:
    if other.manifest is None:  # another program's description lists only the scalings
        steps = [step for step in steps if step.rescales]
    ours = own_processing(job, steps, written)
    return ours, other.processing(ours.digests)


def _meanings_to_hand_on(survey: Survey, other: OtherDataset) -> Meanings:
    """Return what fields meant where the statistics were fitted, if the converted ones don't."""
    meanings = {}
    for name in survey.schema:
        own = survey.meanings.get(name, UNKNOWN)
        if name in other.input_fields or other.manifest is None:
            model = other.meanings.get(name, UNKNOWN)
            if model.classes and own.classes and not own.fixed_numbers:
                model = replace(model, classes=own.classes)  # new classes keep their new numbers
            if model != own:
                meanings[name] = model
    return meanings


def _with_meanings(job: Job, survey: Survey, other: OtherDataset, advice: str) -> Survey:
    """Bring the input's fields to what they meant in another dataset, or warn where they can't."""
    unused = dropped_unread(steps_of(job)) - {where.field for where in conditions_of(job)}
    findings, meanings = Findings(advice), dict(survey.meanings)
    file = listing(survey.inputs, 1)
    conversions: Conversions = {}
    unchecked: dict[str, list[str]] = {}
    for name in (name for name in survey.schema if name in other.meanings):
        model, own = other.meanings[name], survey.meanings.get(name, UNKNOWN)
        conversion, converted, _, mismatches = _compare(model, own)
        if conversion:
            conversions[name] = (conversion,)
        if converted != UNKNOWN:
            meanings[name] = converted
        if name in unused:
            continue
        for mismatch in mismatches:
            findings.add(name, mismatch, other.whose_meaning(name), file)
        if parts := _differing_digests(model, converted):
            unchecked[name] = parts
    used = {name: field for name, field in survey.schema.items() if name not in unused}
    allowed = in_step(conversions, used, survey.meanings, findings, other.where, file)
    for name in (name for name, own in allowed.items() if own is not conversions[name]):
        unmoved = survey.meanings[name]
        meanings[name] = replace(meanings[name], axes=unmoved.axes, coordinates=unmoved.coordinates)
    conversions = allowed
    fields = {
        name: _converted_flat(name, field, conversions, meanings)
        for name, field in survey.input_fields.items()
    }
    warnings = findings.warnings() + _warn_of_abridged(unchecked, other.where, survey)
    return replace(
        survey,
        descriptions=[with_conversions(one, conversions, meanings) for one in survey.descriptions],
        input_fields=fields,
        meanings=meanings,
        warnings=survey.warnings + warnings,
    )


def _compare(model: Meaning, own: Meaning) -> Comparison:
    if not holds_own_numbers(own):
        return compare(model, own, STATISTICS)
    # Such tags have their numbers by a rule. So what counts is whether the model's follow it too,
    # and a tag that the model lacks is no new class.
    by_rule = replace(own, classes=spelled_classes(model) or own.classes)
    return compare(model, by_rule, STATISTICS)._replace(converted=own)


def _differing_digests(model: Meaning, own: Meaning) -> list[str]:
    if not isinstance(model, Abridged) or (model.fixed_numbers and holds_own_numbers(own)):
        return []
    return model.differing_parts(own)


def _warn_of_abridged(parts: dict[str, list[str]], where: str, survey: Survey) -> list[str]:
    if not parts:
        return []
    named = listing(f"the {' and '.join(own)} of {name!r}" for name, own in parts.items())
    return [
        f"{listing(survey.inputs, 1)} and {where} differ in {named}, which were too large for that "
        "dataset to keep, so the values stay as they are. Build both as splits of one job."
    ]


def _warn_of_given_values(ours: Sequence[Step], other: OtherDataset) -> list[str]:
    """Warn of the steps that ask for percentiles, and get values that the other job gave."""
    given, fitted = set[tuple[str, str]](), set[tuple[str, str]]()
    for number, step in enumerate(other.steps):
        if isinstance(step, FittedStep) and step.percentile_options:
            (fitted if number in other.fitted else given).add((step.type, step.field))
    given -= fitted
    named = [
        f"{step.type} of {step.field!r}"
        for step in ours
        if unfitted(step) and (step.type, step.field) in given
    ]
    if not named:
        return []
    return [
        f"{listing(named, 4)} asks for percentiles, but gets the fixed values that the job of "
        f"{other.where} gave. If you want those values, give them in this job too."
    ]


def _converted_flat(name: str, field: Field, conversions: Conversions, meanings: Meanings) -> Field:
    """Return a written field after conversions. A mask of items is turned with its field."""
    if field.mask_of is None:
        return converted_field(field, conversions.get(name, ()), meanings.get(name, UNKNOWN))
    return converted_field(
        field, conversions.get(field.mask_of, ()) if field.shape else (), UNKNOWN
    )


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


def _with_types(survey: Survey, theirs: Schema, where: str, advice: str) -> Survey:
    """Read the input with another dataset's types, so that one model takes both."""
    fields = dict(survey.input_fields)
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
                f"must match. {advice}"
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
