"""The times that a segment's files hold, by which an append finds new files that repeat old."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from daskshard.core.meaning.span import Span
from daskshard.core.storage.urls import redact
from daskshard.core.wording import counted
from daskshard.format.segments import Period
from daskshard.planning.base import Base
from daskshard.planning.survey import Survey
from daskshard.sources.base import Source


def periods_of(source: Source, survey: Survey, numbers: Mapping[str, int]) -> tuple[Period, ...]:
    """Return a segment's `periods`. `numbers` has each file's number, by its location."""
    by_name = {redact(location): number for location, number in numbers.items()}
    return tuple(
        Period(by_name[span.file], series, span.first, span.last, span.step, span.rounding)
        for series, span in _series(source, survey)
        if span.file in by_name
    )


def warn_of_repeats(source: Source, survey: Survey, base: Base) -> list[str]:
    """Warn of new files that hold times which the dataset has of the same series."""
    names, periods = list(base.manifest.origin.inputs), defaultdict(list)
    for segment in base.segments:
        for period in segment.periods:
            periods[period.series].append(period)
    repeats = []
    for series, span in _series(source, survey):
        near = (one for one in periods[series] if one.last + one.rounding >= span.first)
        if old := next((one for one in near if _meet(one, span)), None):
            repeats.append((span, names[old.input]))
    if not repeats:
        return []
    (span, old_file), *more = repeats
    others = f", and there are overlaps in {counted(len(more), 'more file')}" if more else ""
    return [
        f"{span.file} overlaps in {span.field!r} with {old_file}, which {base.where} holds "
        f"already{others}. All their rows are kept, so two copies of a row can fall into "
        "different splits. Unless these are separate runs, leave out the overlap, and rebuild "
        "the dataset with --overwrite."
    ]


def _meet(period: Period, span: Span) -> bool:
    old = replace(span, first=period.first, last=period.last, step=period.step)
    one, other = sorted((replace(old, rounding=period.rounding), span), key=lambda own: own.first)
    return one.meets(other)


def _series(source: Source, survey: Survey) -> Iterator[tuple[str, Span]]:
    """Yield the spans that should hold each time once, after a digest of what tells them apart."""
    tags = {  # since a tag's rank changes as files arrive
        name: {number: tag for tag, number in meaning.classes}
        for name, meaning in source.constant_meanings(survey.inputs).items()
    }
    for input, description in zip(survey.inputs, survey.descriptions, strict=True):
        constants = [
            (name, str(tags.get(name, {}).get(value, value)))
            for name, value in input.constants.items()
        ]
        for span in description.spans:
            if span.track is not None:
                key = _spelt(frozenset({span.track, span.unit, *constants, span.place}))
                yield hashlib.sha256(key.encode()).hexdigest()[:16], span


def _spelt(value: object) -> str:
    """Return a text for nested sets and tuples that is the same in every process."""
    if isinstance(value, frozenset):
        return str(sorted(map(_spelt, value)))
    return str(list(map(_spelt, value))) if isinstance(value, tuple) else str(value)
