"""Hints on splitting and shuffling."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from daskshard.core.schema import Field
from daskshard.core.units import calendar_of, counts_dates, value_text
from daskshard.job.job import Job
from daskshard.job.template import Hint, inline
from daskshard.report.hints.sample import Sample
from daskshard.report.keys import is_named_like_key

_FRACTIONS = {"fractions": {"train": 0.8, "val": 0.1, "test": 0.1}}


def split_hints(job: Job, sample: Sample) -> Iterator[Hint]:
    """Suggest one way to split, and a shuffle unless the rows are a series in time."""
    keys = [name for name in sample.fields if _is_key(sample, name)]
    times = [name for name, field in sample.fields.items() if _is_date(field)]
    series = [name for name in times if (np.diff(sample.values(name)) >= 0).all()]
    if job.split is None:
        yield _split_hint(sample, keys, times, series)
    if not job.shuffle and not series:
        yield Hint("Store each split's rows in a random order.", "shuffle", True)


def _split_hint(sample: Sample, keys: list[str], times: list[str], series: list[str]) -> Hint:
    if keys:
        key = min(keys, key=lambda name: len(sample.counts(name)))  # a patient, not their session
        advice = f"Hold out rows, and keep all those with one value of {inline(key)} in one split."
        return Hint(advice, "split", _FRACTIONS | {"by": key})
    if series:
        advice = f"The first rows are in order of {inline(series[0])}. Hold out the latest rows."
        return Hint(advice, "split", _FRACTIONS | {"contiguous": True})
    for name in times:
        if day := _late_day(sample, name):
            where = {
                "train": {"field": name, "below": day},
                "val": {"field": name, "at_least": day},
            }
            return Hint(
                "Hold out the rows from a day of your choice on.", "split", {"where": where}
            )
    advice = "Hold out rows at random."
    if sample.inputs > 1:
        advice += " If each patient or run has just one file, add `by_file: true`."
    return Hint(advice, "split", _FRACTIONS)


def _is_key(sample: Sample, name: str) -> bool:
    """Tell whether a field names groups of rows, and enough of them for three splits."""
    field = sample.fields[name]
    if field.shape or field.numpy_dtype.kind not in "iuO" or not is_named_like_key(name):
        return False
    counts = sample.counts(name)
    groups = len(counts) * sample.inputs  # often each file has a patient of its own
    return groups >= 3 and counts.max() > 1 and not sample.has_missing(name)


def _is_date(field: Field) -> bool:
    return not field.shape and (counts_dates(field.unit) or calendar_of(field.unit) is not None)


def _late_day(sample: Sample, name: str) -> str | None:
    """Return a day that about four fifths of the rows come before, unless it is the first day."""
    times, unit = np.sort(sample.values(name)), sample.fields[name].unit
    first, late = (value_text(time, unit)[:10] for time in times[[0, len(times) * 4 // 5]])
    return late if late != first else None
