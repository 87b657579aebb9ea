"""A `Job` as a commented YAML file to edit."""

from __future__ import annotations

import json
import math
import re
import textwrap
import typing
from collections.abc import Sequence
from typing import Any, Literal

import yaml

from daskshard.core.declarations import as_data
from daskshard.core.hints import choices_of, classes_of
from daskshard.core.storage.urls import is_url, redact
from daskshard.core.wording import one_line
from daskshard.errors import warn
from daskshard.job.job import Job
from daskshard.job.options import descriptions_of, options_of, summary_of

_WIDTH = 100
_COMMENT_COLUMN = 40
_HEADER = """\
# A daskshard job. Edit it, then run: daskshard build job.yaml -o OUT
# Lines that are commented out show a default or an example. Relative paths start at this file.
# For completion in an editor, run `daskshard init --schema > job.schema.json`, and start this file
# with the comment `yaml-language-server: $schema=job.schema.json`."""

# By class, for options whose default is nothing, and whose type says too little.
_EXAMPLES: dict[str, dict[str, Any]] = {
    "FileSource": {
        "pattern": "part-*",
        "path_fields": {"run": {"match": "run([0-9]+)", "numbers": True}},
    },
    "Parquet": {
        "tensors": {"image": {"columns": [[0, 783]], "shape": [28, 28]}},
        "partner": ["images", "labels"],
    },
    "NetCDF": {"dimension": "time", "window": 8, "variables": {"NAME": "FILE:VARIABLE"}},
    "Zarr": {"dimension": "time"},
    "ROOT": {"tree": "Events"},
    "Data": {"dimension": "time"},
    "HDF5Groups": {"skip": "skip.json"},
    "Split": {
        "fractions": {"train": 0.8, "val": 0.2},
        "rows": {"train": "train.csv", "test": "test.csv"},
        "files": {"test": "*_test.*"},
        "where": {"train": {"field": "time", "below": "2016"}},
        "fit_on": ["train"],
    },
    "Layout": {"records_per_shard": 1000},
    "Job": {"statistics_from": "OTHER_DATASET"},
    "Transpose": {"axes": [0, 2, 1]},
    "Cast": {"dtype": "float32"},
    "Reshape": {"shape": [28, -1]},
    "Select": {"indices": [0, 2]},
    "FillMissing": {"value": 0},
    "Stack": {"fields": ["A", "B"]},
    "Function": {"function": "MODULE:FUNCTION"},
    "Compute": {"expression": "abs(A) + 2 * B"},
    "Lookup": {"table": "TABLE.csv", "fields": ["COLUMN"]},
    "Pad": {"fields": ["A", "B"], "length": 40, "mask": "valid"},
    "Weight": {"bins": {"FIELD": [20, 50, 100]}},
    "Threshold": {"minimum": 0.5},
    "Digitize": {"thresholds": [0.5, 1.5]},
    "Where": {"above": 0},
}
_USUALLY_DERIVED = ("compute", "lookup")  # the other steps are shown once, under `steps`
_PLACEHOLDERS = {str: "NAME", int: 1, float: 1.0, bool: True}
_SECTIONS = {
    "source": "Where the rows come from.",
    "derive": "Steps that need no fit, whose results filters and splits see.",
    "filters": "Which rows to keep. Filters see the source's fields, and the derived ones.",
    "steps": "How to change the rows, in order. Statistics come from the training rows.",
}
_NAME_OR_PATH = re.compile(r"([^\W\d]|/)[\w./-]*")
_NOT_TEXT = re.compile(r"(?i)yes|no|on|off|true|false|null|[_.]*(inf|nan)?")


def job_text(job: Job, comments: Sequence[str] = ()) -> str:
    """Return the job's file, with each of `comments` on a line above the source."""
    blocks = [_HEADER, "\n".join(map(_comment, comments))]
    data, descriptions = _without_credentials(as_data(job)), descriptions_of(Job)
    for name, option in options_of(Job).items():
        value = getattr(job, name)
        if isinstance(value, tuple):
            lines = _list_section(name, value, data.get(name, []), option.hint)
        elif classes := classes_of(option.hint):
            cls = classes[None] if value is None else type(value)
            lines = _declaration_section(name, cls, data.get(name, {}))
        else:
            lines = _option_lines(Job, name, data, descriptions.get(name, ""), "")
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


def _list_section(name: str, items: Sequence[Any], data: list[Any], hint: Any) -> list[str]:
    """Show the job's filters or steps, and then an example of each that there is, as comments."""
    lines = [_comment(_SECTIONS[name]), f"{name}:"]
    unexplained = {type(item): summary_of(type(item)) for item in items}
    for item, item_data in zip(items, data, strict=True):
        lines += _annotated(_entry(None, item_data), unexplained.pop(type(item), ""), "  ")
    if items:
        lines += ["", f"  # More {'steps' if name == 'derive' else name} to choose from:"]
    classes = classes_of(typing.get_args(hint)[0])
    for tag in _USUALLY_DERIVED if name == "derive" else classes:
        cls = classes[tag]
        example = {"type": tag} | _example_of(cls)
        lines += _annotated([f"# - {inline(example)}"], summary_of(cls), "  ")
    return lines


def _declaration_section(name: str, cls: Any, data: dict[str, Any]) -> list[str]:
    """Show the options that are set, and then the others as comments."""
    lines = [_comment(_SECTIONS.get(name) or summary_of(cls)), f"{name}:"]
    if "type" in data:
        lines += _annotated([f"type: {data['type']}"], summary_of(cls), "  ")
    descriptions = descriptions_of(cls)
    for option in sorted(options_of(cls), key=lambda option: option not in data):
        lines += _option_lines(cls, option, data, descriptions.get(option, ""), "  ")
    return lines


def _option_lines(
    cls: Any, name: str, data: dict[str, Any], description: str, indent: str
) -> list[str]:
    """Show an option's value if it is set, or else its default or an example, as a comment."""
    if name in data:
        return _annotated(_entry(name, data[name]), description, indent)
    option = options_of(cls)[name]
    value = as_data(option.default)
    if value in (None, [], {}):
        value = _listed_examples(cls).get(name, _placeholder(option.hint))
    return _annotated([f"# {name}: {inline(value)}"], description, indent)


def _listed_examples(cls: Any) -> dict[str, Any]:
    """Return what `_EXAMPLES` has for the options of a class, under its name or a base's."""
    examples: dict[str, Any] = {}
    for owner in reversed(cls.__mro__):
        examples |= _EXAMPLES.get(owner.__name__, {})
    return examples


def _example_of(cls: Any) -> dict[str, Any]:
    """Return a value for each option that is required, or that has a listed example."""
    listed = _listed_examples(cls)
    return {
        name: listed[name] if name in listed else _placeholder(option.hint)
        for name, option in options_of(cls).items()
        if option.required or name in listed
    }


def _placeholder(hint: Any) -> Any:
    """Make up a value of a type."""
    choice = choices_of(hint)[0]
    origin, arguments = typing.get_origin(choice), typing.get_args(choice)
    if origin is Literal:
        return arguments[0]
    if origin is tuple:
        return [_placeholder(argument) for argument in arguments if argument is not ...]
    if origin is dict:
        return {"NAME": _placeholder(arguments[1])}
    if classes_of(choice):
        return _example_of(choice)
    return _PLACEHOLDERS.get(choice, 1)


def _annotated(lines: list[str], description: str, indent: str) -> list[str]:
    """Add a description in a column: beside the first line, or below it where that is long."""
    first, *rest = (indent + line for line in lines)
    comments = list(map(_comment, textwrap.wrap(description, _WIDTH - _COMMENT_COLUMN - 2)))
    if comments and len(first) + 2 <= _COMMENT_COLUMN:
        first = first.ljust(_COMMENT_COLUMN) + comments.pop(0)
    return [first, *(" " * _COMMENT_COLUMN + comment for comment in comments), *rest]


def _comment(text: str) -> str:
    return f"# {one_line(text)}".rstrip()


def _entry(key: str | None, value: Any, width: int = _WIDTH - 2) -> list[str]:
    """Lay out a key and its value, or without a key an item of a list: on one line if it fits."""
    start = "-" if key is None else f"{inline(key)}:"
    line = f"{start} {inline(value)}"
    if len(line) <= width or not value or not isinstance(value, (dict, list)):
        return [line]
    pairs = value.items() if isinstance(value, dict) else ((None, item) for item in value)
    inner = [f"  {line}" for name, item in pairs for line in _entry(name, item, width - 2)]
    if key is None:
        return [f"- {inner[0].lstrip()}", *inner[1:]]
    return [start, *inner]


def inline(value: Any) -> str:
    """Return JSON data as one printable line of YAML, which a job file reads back unchanged."""
    text: str = yaml.dump(
        [value],  # a scalar alone would be followed by the end of a document
        Dumper=_Dumper,
        default_flow_style=True,
        sort_keys=False,
        width=math.inf,
        allow_unicode=json.dumps(value, ensure_ascii=False).isprintable(),
    )
    return text.removeprefix("[").removesuffix("]\n")


class _Dumper(yaml.SafeDumper):
    """PyYAML's emitter, with the spellings in which job files differ from YAML 1.1."""


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    """Quote every text but a simple name or path, so that none is taken for anything else."""
    style = '"'
    if _NAME_OR_PATH.fullmatch(text) and not _NOT_TEXT.fullmatch(text):
        style = ""
    elif text.isprintable() and ("\\" in text or '"' in text):
        style = "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _represent_float(dumper: _Dumper, number: float) -> yaml.Node:
    """Keep Python's `1e-07`. Where text is allowed too, `1.0e-07` would be read back as text."""
    if math.isfinite(number) and "." not in repr(number):
        return dumper.represent_str(repr(number))
    return dumper.represent_float(number)


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(float, _represent_float)
