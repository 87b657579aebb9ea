"""What input files or a dataset hold, as text and as JSON data."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from daskshard import recipes
from daskshard.core.schema import Schema
from daskshard.core.storage.files import Folder
from daskshard.core.storage.names import BUILD, MANIFEST
from daskshard.core.storage.urls import absolute
from daskshard.core.wording import listing, one_line, size_text
from daskshard.errors import DaskshardError, warn
from daskshard.format.generator import METADATA
from daskshard.job.job import Job
from daskshard.loading.dataset import Dataset, open_dataset
from daskshard.planning.survey import survey_inputs
from daskshard.report.field_table import field_lines
from daskshard.report.tensorflow_code import tensorflow_code
from daskshard.sources.base import Description, Input

_MOST_GROUPS = 12
_CHOICE = re.compile(r"(?m)^  --fields (.+)  # [\d,]+ rows$")


@dataclass(frozen=True)
class Findings:
    text: str
    data: dict[str, Any]


def inspect_paths(paths: Sequence[str]) -> Findings:
    """Read headers only. One folder that is a dataset counts as that, and not as input."""
    if len(paths) > 1:
        return _of_inputs(paths)
    folder = Folder(absolute(paths[0]))
    if posixpath.basename(folder.url) == MANIFEST or folder.url.endswith(".tfrecord"):
        return _of_dataset(open_dataset(posixpath.dirname(folder.url)))
    try:
        return _of_dataset(open_dataset(folder.url))
    except DaskshardError as error:
        no_dataset = error
    try:
        return _of_inputs(paths)
    except DaskshardError:
        if any(map(folder.find, (MANIFEST, METADATA, BUILD))):
            raise no_dataset from None
        raise


def _of_inputs(paths: Sequence[str]) -> Findings:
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
    return Findings(text, {"kind": "choices", "choices": options})


def _names(word: str) -> list[str]:
    names = re.split(r"(?<!\\),", "".join(shlex.split(word)))
    return [name.replace("\\,", ",") for name in names]


def _of_fields(paths: Sequence[str], fields: list[str] | None) -> Findings:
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
    return Findings("\n\n".join(blocks), {"kind": "choices", "choices": [p.data for p in parts]})


def _of_files(job: Job, described: list[tuple[Input, Description]]) -> Findings:
    inputs, descriptions = map(list, zip(*described, strict=True))
    survey = survey_inputs(
        job.source, inputs, job.piece_bytes, exact=False, map=lambda *_: descriptions
    )
    for note in survey.warnings:
        warn(note)
    files = dict.fromkeys(file for input in inputs for file in input.files)
    size = sum(file.size for file in files)
    title = (
        f"{_count(len(files), f'{job.source.type} file')}, {size_text(size)}, "
        f"{_count(survey.rows, 'row')}, {_count(len(survey.input_fields), 'field')}"
    )
    data = {
        "kind": job.source.type,
        "files": list(map(str, files)),
        "bytes": size,
        "rows": survey.rows,
        "fields": _fields_data(survey.input_fields),
    }
    return Findings(_indented(title, field_lines(survey.input_fields)), data)


def _of_dataset(dataset: Dataset) -> Findings:
    format, folder = dataset.format, str(dataset.folder)
    splits = {
        name: {
            "rows": split.rows,
            "batch_size": split.batch_size,
            "batches": len(split.batches),
            "shards": len(split.shards),
            "bytes": sum(shard.bytes for shard in split.shards),
        }
        for name, split in dataset.splits.items()
    }
    shards = None
    if posixpath.basename(dataset.seal.file.path) != MANIFEST:
        shards = [shard.name for split in dataset.splits.values() for shard in split.shards]
    code = tensorflow_code(folder, format, {n: s["batch_size"] for n, s in splits.items()}, shards)
    width = max(map(len, splits))
    split_lines = [
        f"{one_line(name):<{width}}  {_count(split['rows'], 'row')}, "
        f"{_count(split['batches'], 'batch', 'batches')} of {split['batch_size']:,}, "
        f"{_count(split['shards'], 'shard')}, {size_text(split['bytes'])}"
        for name, split in splits.items()
    ]
    record = "row" if format.layout == "rows" else "batch"
    record += ", in gzip" * (format.compression == "gzip")
    blocks = [
        f"Dataset {one_line(folder)}: a record is a {record}",
        _indented("Splits", split_lines),
        _indented("Fields, with the shape of a row", field_lines(format.fields)),
        f"# To read it with TensorFlow alone:\n{code}".rstrip(),
    ]
    data = {
        "kind": "dataset",
        "folder": folder,
        "layout": format.layout,
        "compression": format.compression,
        "rows": sum(split["rows"] for split in splits.values()),
        "splits": splits,
        "fields": _fields_data(format.fields),
        "tensorflow": code,
    }
    return Findings("\n\n".join(blocks), data)


def _fields_data(schema: Schema) -> dict[str, Any]:
    return {
        name: {"dtype": field.dtype, "shape": list(field.shape), "unit": field.unit}
        for name, field in schema.items()
    }


def _indented(title: str, lines: list[str]) -> str:
    return "\n  ".join([title, *lines])


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"
