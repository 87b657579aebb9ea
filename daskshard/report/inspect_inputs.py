"""What input files hold, from their headers, as text and as JSON data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from daskshard import recipes
from daskshard.core.wording import counted, listing, one_line, printable, size_text
from daskshard.errors import DaskshardError, warn
from daskshard.job.job import Job
from daskshard.planning.describing import Describer, describe_here
from daskshard.planning.survey import survey_inputs
from daskshard.report.field_table import Inspection, field_lines, fields_data, indented
from daskshard.sources import AnySource, Custom, Zarr
from daskshard.sources.bad_files import is_the_files_fault
from daskshard.sources.base import Description, Input
from daskshard.sources.hdf5.lengths import UnequalLengths
from daskshard.sources.root.trees import SeveralTrees

_MOST_GROUPS = 12


def inspect_inputs(paths: Sequence[str]) -> Inspection:
    """Describe the files together or, where they make no one dataset, each set that would."""
    try:
        return _with_options(paths)
    except (UnequalLengths, SeveralTrees) as error:
        return _of_choices(paths, error)


def _of_choices(paths: Sequence[str], error: UnequalLengths | SeveralTrees) -> Inspection:
    """Describe each choice that an error leaves, or say why it makes no dataset.

    A choice is a named tuple of its `rows` and of the options of `recipes.auto` that make it.
    """
    parts = {}
    for choice in error.shown:
        options = {name: value for name, value in choice._asdict().items() if name != "rows"}
        try:
            parts[choice.option] = _with_options(paths, **options)
        except DaskshardError as failure:
            if not is_the_files_fault(failure):
                raise
            text = str(failure) if choice.rows else "No rows."
            parts[choice.option] = Inspection(printable(text), {"error": text})
    if all("error" in part.data for part in parts.values()):
        raise error
    blocks = [error.heading, *(f"{option}\n{part.text}" for option, part in parts.items())]
    if error.footer:
        blocks.append(error.footer)
    choices = [{"option": option, **part.data} for option, part in parts.items()]
    return Inspection("\n\n".join(blocks), {"kind": "choices", "choices": choices})


def _with_options(paths: Sequence[str], **options: Any) -> Inspection:
    """Describe the files as `recipes.auto` takes them with these options."""
    job = recipes.auto(paths, **options)
    inputs, warnings = job.source.locate()
    for warning in warnings:
        warn(warning)
    described = []
    found = describe_here(Describer(job.source, job.piece_bytes, exact=False), inputs)
    for input, one in zip(inputs, found, strict=True):
        if not isinstance(one, Description):  # again for its own error, which may offer choices
            one = job.source.describe(input, job.piece_bytes, False)
        described.append((input, one))
    try:
        return _of_files(job, described)
    except DaskshardError as error:
        # Files that make no dataset together are shown apart, so that the cause can be seen.
        groups = defaultdict(list)
        for input, description in described:
            if description.pieces:
                groups[frozenset(description.schema.items())].append((input, description))
        if not 1 < len(groups) <= _MOST_GROUPS:
            raise
        warn(str(error))
    parts = [_of_files(job, group) for group in groups.values()]
    blocks = (f"{one_line(listing(part.data['files'], 1))}\n{part.text}" for part in parts)
    return Inspection("\n\n".join(blocks), {"kind": "choices", "choices": [p.data for p in parts]})


def _of_files(job: Job, described: list[tuple[Input, Description]]) -> Inspection:
    """Survey inputs that are described already, and raise if they make no one dataset."""
    inputs, descriptions = map(list, zip(*described, strict=True))
    survey = survey_inputs(
        job.source, inputs, job.piece_bytes, exact=False, map=lambda *_: descriptions
    )
    for warning in survey.warnings:
        warn(warning)
    files = dict.fromkeys(file for input in inputs for file in input.files)
    size = sum(file.size for file in files)
    title = (
        f"{counted(len(files), _noun(job.source))}, {size_text(size)}, "
        f"{counted(survey.rows, 'row')}, {counted(len(survey.input_fields), 'field')}"
    )
    data = {
        "kind": job.source.type,
        "files": list(map(str, files)),
        "bytes": size,
        "rows": survey.rows,
        "fields": fields_data(survey.input_fields, survey.meanings),
    }
    lines = field_lines(survey.input_fields, meanings=survey.meanings)
    return Inspection(indented(title, lines), data)


def _noun(source: AnySource) -> str:
    """Return what one of a source's files is called."""
    name = source.kind.name if isinstance(source, Custom) else source.type
    return f"{name} {'store' if isinstance(source, Zarr) else 'file'}"
