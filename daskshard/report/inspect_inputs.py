"""What input files hold, from their headers, as text and as JSON data."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence

from daskshard import recipes
from daskshard.core.wording import counted, listing, one_line, size_text
from daskshard.errors import DaskshardError, warn
from daskshard.job.job import Job
from daskshard.planning.survey import survey_inputs
from daskshard.report.field_table import Inspection, field_lines, fields_data, indented
from daskshard.sources.base import Description, Input

_MOST_GROUPS = 12
_CHOICE = re.compile(r"(?m)^  --fields (.+)  # [\d,]+ rows$")


def inspect_inputs(paths: Sequence[str]) -> Inspection:
    try:
        return _of_fields(paths, None)
    except DaskshardError as error:
        # Where arrays differ in length, the source names those that belong together.
        try:
            choices = [
                (word, _of_fields(paths, _names(word))) for word in _CHOICE.findall(str(error))
            ]
        except (DaskshardError, ValueError):
            choices = []
        if not choices:
            raise error from None
        lines = _CHOICE.sub("", str(error)).split("\n")
    blocks = [lines[0], *(f"--fields {word}\n{found.text}" for word, found in choices)]
    options = [{"option": f"--fields {word}", **found.data} for word, found in choices]
    text = "\n\n".join([*blocks, *(line.strip() for line in lines[1:] if line)])
    return Inspection(text, {"kind": "choices", "choices": options})


def _names(word: str) -> list[str]:
    names = re.split(r"(?<!\\),", "".join(shlex.split(word)))
    return [name.replace("\\,", ",") for name in names]


def _of_fields(paths: Sequence[str], fields: list[str] | None) -> Inspection:
    job = recipes.auto(paths, fields=fields)
    inputs, notes = job.source.locate()
    for note in notes:
        warn(note)
    described = [(input, job.source.describe(input, job.piece_bytes, False)) for input in inputs]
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
    inputs, descriptions = map(list, zip(*described, strict=True))
    survey = survey_inputs(
        job.source, inputs, job.piece_bytes, exact=False, map=lambda *_: descriptions
    )
    for note in survey.warnings:
        warn(note)
    files = dict.fromkeys(file for input in inputs for file in input.files)
    size = sum(file.size for file in files)
    title = (
        f"{counted(len(files), f'{job.source.type} file')}, {size_text(size)}, "
        f"{counted(survey.rows, 'row')}, {counted(len(survey.input_fields), 'field')}"
    )
    data = {
        "kind": job.source.type,
        "files": list(map(str, files)),
        "bytes": size,
        "rows": survey.rows,
        "fields": fields_data(survey.input_fields),
    }
    return Inspection(indented(title, field_lines(survey.input_fields)), data)
