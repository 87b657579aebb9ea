"""One meaning for each field of a job's inputs, and what brings each input's values to it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from daskshard.core.meaning.meaning import UNKNOWN, Meaning, Meanings
from daskshard.core.meaning.mismatch import SERIES, Findings
from daskshard.core.meaning.reconciling import (
    Conversions,
    Report,
    chained,
    converted_field,
    in_step,
    reconcile,
)
from daskshard.core.wording import listing
from daskshard.sources.base import Description, Input, Source, with_inputs


class Agreed(NamedTuple):
    """The inputs' descriptions once they are converted, the meanings they share, and warnings."""

    descriptions: list[Description]
    meanings: Meanings
    warnings: list[str]


def agree(source: Source, inputs: Sequence[Input], descriptions: Sequence[Description]) -> Agreed:
    """Hold the meanings that the inputs report against each other."""
    overriding = source.overriding_constants()
    reports = [
        Report(input, found.schema if found.pieces else (), _own(found, input, overriding))
        for input, found in zip(inputs, descriptions, strict=True)
    ]
    findings = Findings()
    for own_findings in filter(None, (found.findings for found in descriptions)):
        findings.update(own_findings)
    meanings, conversions = reconcile(reports, SERIES, findings)
    conversions = [
        in_step(own, found.schema, report.meanings, findings, inputs[0], report.file)
        for own, found, report in zip(conversions, descriptions, reports, strict=True)
    ]
    converted = [
        with_conversions(_with_valid_ranges(found, report.meanings), own, meanings)
        for found, report, own in zip(descriptions, reports, conversions, strict=True)
    ]
    warnings = _warn_of_stored_numbers(reports) + findings.warnings()
    return Agreed(converted, meanings | source.constant_meanings(inputs), warnings)


def _own(description: Description, input: Input, overriding: Container[str]) -> Meanings:
    """Return an input's meanings, but for what its path tells in the place of its files.

    A level that is a field of the rows is no longer something that they should share.
    """
    meanings = {}
    for name, meaning in description.meanings.items():
        if description.pieces and name in description.schema and name not in overriding:
            if input.constants and meaning.coordinates:
                kept = (c for c in meaning.coordinates if c.shape or c.name not in input.constants)
                meaning = replace(meaning, coordinates=tuple(kept))
            meanings[name] = meaning
    return meanings


def _with_valid_ranges(description: Description, meanings: Meanings) -> Description:
    """Hand each piece the ranges of its own input. The rest of the meanings may now be freed."""
    if not description.meanings:
        return description
    ranges = {
        name: Meaning(valid_range=own.valid_range, missing=own.missing if own.unapplied else ())
        for name, own in meanings.items()
        if own.valid_range
    }
    pieces = description.pieces
    if ranges:
        pieces = with_inputs(pieces, lambda input: replace(input, valid_ranges=ranges))
    return replace(description, pieces=pieces, meanings={})


def with_conversions(
    description: Description, conversions: Conversions, meanings: Meanings
) -> Description:
    """Return an input's description as it is after further conversions, to these `meanings`."""
    if not (conversions or meanings):
        return description
    changed = {}
    for name in (*meanings, *conversions):
        if field := description.schema.get(name):
            after = converted_field(field, conversions.get(name, ()), meanings.get(name, UNKNOWN))
            if after is not field:
                changed[name] = after
    if not (changed or conversions):  # so that inputs go on sharing one schema
        return description
    pieces = description.pieces
    if conversions:
        pieces = with_inputs(pieces, lambda input: _converting(input, conversions))
    return replace(description, schema=description.schema | changed, pieces=pieces)


def _converting(input: Input, conversions: Conversions) -> Input:
    ranges = dict(input.valid_ranges)
    for name in ranges.keys() & conversions.keys():
        for conversion in conversions[name]:
            ends = conversion.range_after(ranges[name].valid_range)
            ranges[name] = replace(ranges[name], valid_range=ends)
    ranges = {name: meaning for name, meaning in ranges.items() if meaning.valid_range}
    return replace(input, conversions=chained(input.conversions, conversions), valid_ranges=ranges)


def _warn_of_stored_numbers(reports: Sequence[Report]) -> list[str]:
    """Warn of the fields whose attributes would turn their numbers into other values."""
    fields: dict[str, dict[str, None]] = {}
    files: dict[str, None] = {}
    for report in reports:
        for name, meaning in report.meanings.items():
            if meaning.unapplied:
                fields.setdefault(name, {}).update(dict.fromkeys(meaning.unapplied))
                files[str(report.file)] = None
    if not fields:
        return []
    named = listing(f"{name!r} ({', '.join(attributes)})" for name, attributes in fields.items())
    return [
        f"{listing(files, 3)}: the numbers are read as they are stored, without the attributes of "
        f"{named}. For physical values, with NaN where they are missing, give --decode "
        "(`decode=True`)."
    ]
