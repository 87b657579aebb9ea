"""A `Job` as a commented YAML file to edit."""

from __future__ import annotations

import re
import textwrap
import typing
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from daskshard.core.declarations import as_data
from daskshard.core.storage.urls import is_url, redact
from daskshard.core.wording import one_line
from daskshard.errors import warn
from daskshard.job.job import Job
from daskshard.job.options import choices_of, classes_of, meanings_of, slots_of, summary_of

_WIDTH = 100
_COMMENT_COLUMN = 40
_HEADER = """\
# A daskshard job. Edit it, then run: daskshard build job.yaml -o OUT
# Lines that are commented out show a default or an example. Relative paths start at this file.
# For completion in an editor, run `daskshard init --schema > job.schema.json`, and start this file
# with the comment `yaml-language-server: $schema=job.schema.json`."""

# For slots whose default is nothing, and whose type says too little.
_EXAMPLES: dict[str, Any] = {
    "Source.pattern": "part-*",
    "Source.path_fields": {"run": {"match": "run([0-9]+)"}},
    "Parquet.tensors": {"image": {"columns": [[0, 783]], "shape": [28, 28]}},
    "Parquet.partner": ["images", "labels"],
    "NetCDF.dimension": "time",
    "NetCDF.window": 8,
    "NetCDF.variables": {"NAME": "FILE:VARIABLE"},
    "HDF5Groups.skip": "skip.json",
    "Split.fractions": {"train": 0.8, "val": 0.2},
    "Split.rows": {"train": "train.csv", "test": "test.csv"},
    "Split.files": {"test": "*_test.*"},
    "Layout.records_per_shard": 1000,
    "Job.statistics_from": "OTHER_DATASET",
    "Transpose.axes": [0, 2, 1],
    "Cast.dtype": "float32",
    "Reshape.shape": [28, -1],
    "Select.indices": [0, 2],
    "FillMissing.value": 0,
    "Stack.fields": ["A", "B"],
    "Function.function": "MODULE:FUNCTION",
    "Where.above": 0,
}
_PLACEHOLDERS = {str: "NAME", int: 1, float: 1.0, bool: True}
_SECTIONS = {
    "source": "Where the rows come from.",
    "filters": "Which rows to keep. Filters see the source's fields.",
    "steps": "How to change the rows, in order. Statistics come from the training rows.",
}
_NOT_TEXT = re.compile(r"(?i)yes|no|on|off|true|false|null|[_.]*(inf|nan)?")


def job_text(job: Job, notes: Sequence[str] = ()) -> str:
    """The job's file, with each of `notes` as a line of comment above the source."""
    blocks = [_HEADER, "\n".join(map(_comment, notes))]
    data, meanings = _without_credentials(as_data(job)), meanings_of(Job)
    for name, slot in slots_of(Job).items():
        value, given = getattr(job, name), data.get(name)
        if isinstance(value, tuple):
            lines = [_comment(_SECTIONS[name]), f"{name}:"]
            unexplained = {type(item): summary_of(type(item)) for item in value}
            for item, item_data in zip(value, given or (), strict=True):
                lines += _annotated(_entry(None, item_data), unexplained.pop(type(item), ""), "  ")
            lines += ["", f"  # More {name} to choose from:"] * bool(value)
            lines += _catalogue(typing.get_args(slot.hint)[0])
        elif classes := classes_of(slot.hint):
            cls = classes[None] if value is None else type(value)
            title = _SECTIONS.get(name) or summary_of(cls)
            lines = [_comment(title), f"{name}:", *_section(cls, given or {})]
        else:
            lines = _slot(Job, name, data, meanings.get(name, ""), "")
        blocks.append("\n".join(lines))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _without_credentials(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_credentials(item) for key, item in data.items()}
    if isinstance(data, list):
        return list(map(_without_credentials, data))
    if isinstance(data, str) and is_url(data) and redact(data) != data:
        warn(f"Left the credentials out of {redact(data)}. Give them in fsspec's configuration.")
        return redact(data)
    return data


def _section(cls: Any, data: dict[str, Any]) -> Iterator[str]:
    """The slots that are set, then the others as comments."""
    meanings = meanings_of(cls)
    if "type" in data:
        yield from _annotated([f"type: {data['type']}"], summary_of(cls), "  ")
    for name in sorted(slots_of(cls), key=lambda name: name not in data):
        yield from _slot(cls, name, data, meanings.get(name, ""), "  ")


def _slot(cls: Any, name: str, data: dict[str, Any], meaning: str, indent: str) -> list[str]:
    if name in data:
        return _annotated(_entry(name, data[name]), meaning, indent)
    default = as_data(slots_of(cls)[name].default)
    value = _example(cls, name) if default in (None, [], {}) else default
    return _annotated([f"# {name}: {_flow(value)}"], meaning, indent)


def _catalogue(hint: Any) -> Iterator[str]:
    """An example of each filter or step."""
    for tag, cls in classes_of(hint).items():
        shown = (n for n, slot in slots_of(cls).items() if slot.required or _listed(cls, n))
        example = {"type": tag} | {name: _example(cls, name) for name in shown}
        yield from _annotated([f"# - {_flow(example)}"], summary_of(cls), "  ")


def _listed(cls: Any, name: str) -> Any:
    keys = (f"{owner.__name__}.{name}" for owner in cls.__mro__)
    return next(([_EXAMPLES[key]] for key in keys if key in _EXAMPLES), None)


def _example(cls: Any, name: str) -> Any:
    return (_listed(cls, name) or [_placeholder(slots_of(cls)[name].hint)])[0]


def _placeholder(hint: Any) -> Any:
    choice = choices_of(hint)[0]
    origin, arguments = typing.get_origin(choice), typing.get_args(choice)
    if origin is Literal:
        return arguments[0]
    if origin is tuple:
        return [_placeholder(argument) for argument in arguments if argument is not ...]
    if origin is dict:
        return {"NAME": _placeholder(arguments[1])}
    if classes_of(choice):
        return {n: _example(choice, n) for n, slot in slots_of(choice).items() if slot.required}
    return _PLACEHOLDERS.get(choice, 1)


def _annotated(lines: list[str], meaning: str, indent: str) -> list[str]:
    """Lines with their meaning in a column: beside the first, or below it where that is long."""
    first, *rest = (indent + line for line in lines)
    comments = textwrap.wrap(meaning, _WIDTH - _COMMENT_COLUMN - 2)
    column = [" " * _COMMENT_COLUMN + _comment(line) for line in comments]
    if column and len(first) + 2 <= _COMMENT_COLUMN:
        first += column.pop(0)[len(first) :]
    return [first, *column, *rest]


def _entry(key: str | None, value: Any, room: int = _WIDTH - 2) -> list[str]:
    """A key and its value, or without a key an item of a list: on one line, if that fits."""
    start = "-" if key is None else f"{scalar(key)}:"
    line = f"{start} {_flow(value)}"
    if len(line) <= room or not value or not isinstance(value, (dict, list)):
        return [line]
    pairs = value.items() if isinstance(value, dict) else ((None, item) for item in value)
    inner = [f"  {line}" for name, item in pairs for line in _entry(name, item, room - 2)]
    return [f"-{inner[0][1:]}", *inner[1:]] if key is None else [start, *inner]


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{scalar(k)}: {_flow(v)}" for k, v in value.items()) + "}"
    return f"[{', '.join(map(_flow, value))}]" if isinstance(value, list) else scalar(value)


def scalar(value: str | float | None) -> str:
    """A value on one line, quoted wherever a text could be taken for anything else."""
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if not isinstance(value, str):
        return repr(value).replace("inf", ".inf").replace("nan", ".nan")
    if re.fullmatch(r"([^\W\d]|/)[\w./-]*", value) and not _NOT_TEXT.fullmatch(value):
        return value
    if value.isprintable() and ("\\" in value or '"' in value):
        return "'" + value.replace("'", "''") + "'"
    return '"' + one_line(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def _comment(text: str) -> str:
    return f"# {one_line(text)}".rstrip()
