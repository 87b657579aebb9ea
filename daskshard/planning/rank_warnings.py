"""Warnings where the ranks of a path's tags may be taken for the numbers in those tags."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from daskshard.core.declarations import as_data
from daskshard.core.meaning.meaning import numbering_text
from daskshard.job.job import Job, conditions_of
from daskshard.planning.survey import Survey
from daskshard.sources.file_source import FileSource
from daskshard.sources.path_fields import WHOLE_NUMBER

_UNSIGNED = r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"([-+]?{_UNSIGNED})")
_AMONG_WORDS = re.compile(rf"\D*?({_UNSIGNED})\D*")  # the dash of `sub-12` is no sign


def rank_warnings(job: Job, survey: Survey) -> list[str]:
    """Warn once of each field of ranks, by the numbers that it has after `statistics_from`."""
    if not isinstance(job.source, FileSource):
        return []
    warnings = []
    for name, own in job.source.constant_meanings(survey.inputs).items():
        if own.fixed_numbers:
            continue
        known = dict(survey.meanings[name].classes)
        ranks = {tag: known[tag] for tag, _ in own.classes}
        compared = list(_compared_numbers(job, name))
        strays = set(compared) - set(known.values())
        # Tags such as `run2` are ordinary names, until a filter gives numbers. A `Lookup` matches
        # them by name, and itself refuses a table of numbers.
        misleading = _misleading_tag(ranks, _AMONG_WORDS if compared else None)
        if strays:
            found = (
                f"A filter compares {name!r} with {min(strays):.15g}, but it holds the ranks of "
                f"the tags in the paths: {numbering_text(tuple(ranks.items()), 4)}."
            )
        elif misleading:
            found = (
                f"{name!r} holds the ranks of the numbers in the paths, so {misleading} gives "
                f"{ranks[misleading]}."
            )
        else:
            continue
        fix = "`values`, with a number for each tag"
        if all(map(WHOLE_NUMBER.fullmatch, ranks)):
            fix = "`numbers=True` for the numbers themselves, or `values`"
        warnings.append(f"{found} Give its PathField {fix}.")
    return warnings


def _compared_numbers(job: Job, name: str) -> Iterator[float]:
    """Yield the numbers that filters hold a field against. A job file may give them as text."""
    for where in conditions_of(job):
        if where.field == name:
            tests = (test for option, test in as_data(where).items() if option != "field")
            for test in tests:
                texts = map(str, test if isinstance(test, list) else [test])
                yield from map(float, filter(_NUMBER.fullmatch, texts))


def _misleading_tag(ranks: Mapping[str, int], also: re.Pattern[str] | None) -> str | None:
    """Return the first tag whose number isn't its rank, if most tags are numbers."""
    numbers = {
        tag: float(match[1])
        for tag in ranks
        if (match := _NUMBER.fullmatch(tag) or (also and also.fullmatch(tag)))
    }
    if 2 * len(numbers) <= len(ranks):
        return None
    return next((tag for tag, number in numbers.items() if number != ranks[tag]), None)
