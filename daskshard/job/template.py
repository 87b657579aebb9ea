"""A `Job` as a short YAML file to edit, with hints in its comments."""

from __future__ import annotations

import json
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import yaml

from daskshard.core.declarations import as_data
from daskshard.core.storage.urls import is_url, redact
from daskshard.core.wording import one_line
from daskshard.errors import warn
from daskshard.job.job import Job
from daskshard.job.options import options_of

_WIDTH = 100
_HEADER = """\
# A daskshard job. Save it as job.yaml, edit it, and then run:
#   daskshard build job.yaml --dry-run
#   daskshard build job.yaml -o dataset
# The other options are in the manual (docs/reference/jobs.md), and in `daskshard init --schema`."""
_HOW_TO_TAKE_HINTS = "# To take a hint, remove the `# ` before its lines of YAML."
_NAME_OR_PATH = re.compile(r"([^\W\d]|/)[\w./-]*")
_NOT_TEXT = re.compile(r"(?i)yes|no|on|off|true|false|null|[_.]*(inf|nan)?")


class Hint(NamedTuple):
    """A change to a job that its file suggests in comments.

    Attributes
    ----------
    advice
        What the change does, in a sentence or two.
    key
        The job's option that it sets or adds to.
    value
        That option's value as JSON data; or the further steps, or the source's further options.
    """

    advice: str
    key: str
    value: Any


def job_text(job: Job, comments: Sequence[str] = (), hints: Sequence[Hint] = ()) -> str:
    """Return the job's file, with each of `comments` on a line above the source."""
    data = _without_credentials(as_data(job))
    header = [_HEADER, _HOW_TO_TAKE_HINTS] if hints else [_HEADER]
    lines = []
    for key in options_of(Job):
        own = [hint for hint in hints if hint.key == key]
        if key in data or (own and isinstance(own[0].value, list)):
            lines += _option_lines(key, data.get(key, []), own)
        else:
            for hint in own:
                lines += _hint_lines(hint.advice, _entry(key, hint.value), _WIDTH)
    blocks = (header, map(_comment, comments), lines)
    return "\n\n".join(filter(None, map("\n".join, blocks))) + "\n"


def _without_credentials(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_credentials(item) for key, item in data.items()}
    if isinstance(data, list):
        return list(map(_without_credentials, data))
    if isinstance(data, str) and is_url(data) and redact(data) != data:
        warn(
            f"The job file leaves the credentials out of {redact(data)}. Give them in fsspec's "
            "configuration."
        )
        return redact(data)
    return data


def _option_lines(key: str, value: Any, hints: Sequence[Hint]) -> list[str]:
    """Lay out one of the job's options, with a line for each part, and then the hints for it."""
    if not isinstance(value, (dict, list)):
        return _entry(key, value)
    lines = _parts(value, _WIDTH - 2)
    for hint in hints:
        lines += _hint_lines(hint.advice, _parts(hint.value, _WIDTH - 4), _WIDTH - 2)
    return [f"{key}:", *(f"  {line}" for line in lines)]


def _hint_lines(advice: str, code: list[str], width: int) -> list[str]:
    return [_comment(line) for line in (*textwrap.wrap(advice, width - 2), *code)]


def _comment(text: str) -> str:
    return f"# {one_line(text)}".rstrip()


def _parts(value: dict[str, Any] | list[Any], width: int) -> list[str]:
    """Lay out the entries of a mapping, or the items of a list."""
    pairs = value.items() if isinstance(value, dict) else ((None, item) for item in value)
    return [line for key, item in pairs for line in _entry(key, item, width)]


def _entry(key: str | None, value: Any, width: int = _WIDTH - 2) -> list[str]:
    """Lay out a key and its value, or without a key an item of a list: on one line if it fits."""
    start = "-" if key is None else f"{inline(key)}:"
    line = f"{start} {inline(value)}"
    if len(line) <= width or not value or not isinstance(value, (dict, list)):
        return [line]
    if isinstance(value, list) and not any(isinstance(item, (dict, list)) for item in value):
        return _filled(start, value, width)
    inner = [f"  {line}" for line in _parts(value, width - 2)]
    if key is None:
        return [f"- {inner[0].lstrip()}", *inner[1:]]
    return [start, *inner]


def _filled(start: str, values: list[Any], width: int) -> list[str]:
    """Lay out a long list of names or numbers in brackets, with as many on a line as fit."""
    first, *others = map(inline, values)
    lines = [f"{start} [{first}"]
    for word in others:
        if len(lines[-1]) + len(word) + 3 <= width:
            lines[-1] += f", {word}"
        else:
            lines[-1] += ","
            lines.append(" " * (len(start) + 2) + word)
    lines[-1] += "]"
    return lines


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
