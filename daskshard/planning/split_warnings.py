"""Splits that are what the job says, and probably not what its author meant."""

from __future__ import annotations

import re
from collections import defaultdict

from daskshard.core.meaning.span import Span
from daskshard.core.units import value_text
from daskshard.job.job import TRAIN, Job
from daskshard.planning.base import Base
from daskshard.planning.splits import Assignment, Drawn
from daskshard.planning.survey import Survey
from daskshard.planning.timelines import out_of_order
from daskshard.steps.pipeline import Pipeline

_TRAINING = re.compile(r"train|^(trn|tr|fit|learn\w*)$", re.IGNORECASE)
_HELD_OUT = re.compile(r"test|^(val|dev|eval|hold|held)", re.IGNORECASE)


def split_warnings(
    job: Job, survey: Survey, pipeline: Pipeline, assignment: Assignment
) -> list[str]:
    """Warn where held-out rows may shape a model: by their statistics, or as near copies."""
    is_fitted = pipeline.unfitted_count or (job.split and job.split.balance is not None)
    warnings = _warn_of_fitted_split(job, assignment) if is_fitted else []
    if job.split and job.split.contiguous and len(job.split.fractions) > 1:
        warnings += _warn_of_file_order(survey, assignment, job.split.within)
    return warnings


def append_warnings(job: Job, survey: Survey, base: Base) -> list[str]:
    """Warn where a split can't mean for an appended dataset all that it means for one build."""
    split, warnings = job.split, []
    if split and split.contiguous and len(split.fractions) > 1 and _goes_on(job, survey, base):
        warnings.append(
            "With `contiguous`, the new rows are cut into blocks of their own, so new rows of "
            f"{job.split_names[0]!r} come after old rows of {job.split_names[-1]!r}. To keep "
            "splits apart in time, build with a split by `where`."
        )
    if split and split.rows and base.segments[-1].listed is None:
        warnings.append(
            f"{base.manifest.written_by} built {base.where}, and kept no record of its lists of "
            "row numbers, so a change to them can't be noticed. The old rows stay in their "
            "splits."
        )
    return warnings


def _goes_on(job: Job, survey: Survey, base: Base) -> bool:
    """Tell whether new rows may be shared together with old ones, and not within new tags."""
    within = job.split.within if job.split else None
    old, new = base.as_other.meanings, job.source.constant_meanings(survey.inputs)
    if within not in old or within not in new:
        return True
    return not dict(old[within].classes).keys().isdisjoint(dict(new[within].classes))


def _warn_of_fitted_split(job: Job, assignment: Assignment) -> list[str]:
    """Warn if no split is `train`, and the first, which stands in for it, looks held out."""
    first, *others = job.split_names
    if (
        TRAIN in job.split_names
        or not (job.split and others)
        or job.split.fit_on
        or _TRAINING.search(first)
    ):
        return []
    named_otherwise = _HELD_OUT.search(first) and not all(map(_HELD_OUT.search, others))
    much_smaller = 2 * assignment.counts[0] <= max(assignment.counts)
    is_a_fold = len(others) > 1 and len(set(job.split.fractions.values())) == 1
    if not (named_otherwise or much_smaller or is_a_fold or any(map(_TRAINING.search, others))):
        return []
    also = "" if job.split.balance is None else " `balance` drops rows from it too."
    return [
        f"Statistics come from the split {first!r}, since it is the first and none is named "
        f"{TRAIN!r}.{also} Name the training split {TRAIN!r}, or give it as `fit_on`."
    ]


def _warn_of_file_order(survey: Survey, assignment: Assignment, within: str | None) -> list[str]:
    """Warn if consecutive blocks of rows are no stretches of time, because of the files' names."""
    drawn = zip(survey.input_numbers.tolist(), assignment.labels, strict=True)
    pools: dict[object, list[Span]] = defaultdict(list)
    for number in dict.fromkeys(number for number, labels in drawn if isinstance(labels, Drawn)):
        pools[survey.inputs[number].constants.get(within or "")] += survey.descriptions[
            number
        ].spans
    for spans in pools.values():
        if pair := out_of_order(spans):
            one, other = (f"{s.file} (from {value_text(s.first, s.unit)})" for s in pair)
            return [
                f"`contiguous` follows the order of the files, which isn't that of "
                f"{pair[0].field!r}: {one} comes before {other}. So the splits mix times. List the "
                "files in the order of time, or split by `files`."
            ]
    return []
