"""From YAML to a `Job`. The type of each slot decides what a text without quotes stands for."""

from __future__ import annotations

import posixpath
import re
import typing
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

import pydantic

from daskshard.core.declarations import checker
from daskshard.core.storage.files import read_file
from daskshard.core.storage.urls import PathLike, absolute, redact
from daskshard.core.wording import listing, suggestion
from daskshard.errors import DaskshardError, warn
from daskshard.job.job import Job
from daskshard.job.options import choices_of, classes_of, slots_of
from daskshard.job.syntax import SIZE_LIMIT, Node, fault, parse

_NOTHING = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "false": False}
_SWITCHES = {"yes": True, "no": False, "on": True, "off": False}
_INTEGER = re.compile(r"[+-]?[0-9](_?[0-9]){0,99}")
_FLOAT = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NOT_FINITE = re.compile(r"(?i)[+-]?\.(inf|nan)", re.ASCII)
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a text"}


def read_job(path: PathLike) -> Job:
    """Read a job file. Relative paths in it start at its own folder.

    Nothing that the file names is opened, imported or run.

    Parameters
    ----------
    path
        A YAML file or its URL. ``daskshard init`` prints one.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "job.yaml")
    ...     _ = file.write_text("source: {type: parquet, paths: trips, fields: [no, 007]}")
    ...     read_job(file).source.fields
    ('no', '007')
    """
    location = absolute(path)
    return parse_job(read_file(location, SIZE_LIMIT), location)


def parse_job(content: bytes, location: str) -> Job:
    reader = _Reader(redact(location), posixpath.dirname(location))
    job: Job = reader.value(parse(content, reader.where), Job, "")
    return job


@dataclass(frozen=True)
class _Reader:
    where: str
    folder: str

    def fault(self, node: Node, key: str, message: str) -> DaskshardError:
        return fault(self.where, node.line, key, message)

    def value(self, node: Node, hint: Any, key: str) -> Any:
        choices = choices_of(hint)
        free = Any in choices or pydantic.JsonValue in choices
        generic = {typing.get_origin(choice): typing.get_args(choice) for choice in choices}
        # The types of a list's items; the last stands for all that follow.
        items = [item for item in generic.get(tuple, ()) if item not in (..., ())] or [Any]
        if isinstance(node.value, dict):
            if classes := classes_of(hint):
                return self.declaration(node, node.value, classes, key)
            if dict in generic or free:
                inner = Any if free else generic[dict][1]
                return {n: self.value(v, inner, f"{key}.{n:.80}") for n, v in node.value.items()}
        elif isinstance(node.value, list):
            if tuple in generic or free:
                return [
                    self.value(item, items[min(index, len(items) - 1)], f"{key}[{index}]")
                    for index, item in enumerate(node.value)
                ]
        elif node.plain and node.value in _NOTHING and (free or type(None) in choices):
            return None
        elif node.plain and not node.value:
            raise self.fault(node, key, f"expected {_expected(hint)}, and found nothing.")
        elif free:
            return self.untyped(node, node.value, key)
        elif Literal in generic or any(kind in choices for kind in _WORDS):
            if (scalar := _scalar(node.value, node.plain, choices)) is not None:
                return scalar
        elif tuple in generic and not classes_of(items[0]):
            return self.value(node, items[0], key)  # some slots take one in the place of a list
        found = {dict: "a mapping", list: "a list"}.get(type(node.value), f"{node.value!r:.80}")
        raise self.fault(node, key, f"expected {_expected(hint)}, not {found}.")

    def untyped(self, node: Node, text: str, key: str) -> Any:
        """An option of a user's own step, as YAML 1.2 reads it; but `007` stays text."""
        if not node.plain or re.match(r"0[0-9]", text):
            return text
        if text.lower() in _SWITCHES:
            warn(
                str(
                    self.fault(node, key, f"{text} is text here. Quote it, or write true or false.")
                )
            )
        number = _number(text)
        return _BOOLEANS.get(text.lower(), text) if number is None else number

    def declaration(
        self, node: Node, items: dict[str, Node], classes: dict[str | None, Any], key: str
    ) -> Any:
        items = dict(items)
        cls = classes.get(None) or self.chosen(node, items.pop("type", None), classes, key)
        slots, data = slots_of(cls), {}
        for name, item in items.items():
            if name not in slots:
                known = _nearest(name, slots)
                raise self.fault(item, key, f"there is no key {name!r:.80} here. {known}")
            # A key whose lines are all commented out is as good as left out.
            if item.value != "" or not item.plain:
                data[name] = self.value(item, slots[name].hint, f"{key}.{name}".lstrip("."))
        if missing := [name for name, slot in slots.items() if slot.required and name not in data]:
            raise self.fault(node, key, f"give {listing(map(repr, missing))} a value.")
        try:
            return checker(cls).validate_python(data, context={"folder": self.folder})
        except pydantic.ValidationError as error:
            raise self.invalid(node, key, error.errors()[0]) from None

    def chosen(self, node: Node, tag: Node | None, classes: dict[Any, Any], key: str) -> Any:
        known = listing(classes, len(classes))
        if tag is None or not isinstance(tag.value, str) or not tag.value:
            raise self.fault(tag or node, key, f"give a `type`, one of {known}.")
        if tag.value not in classes:
            near = _nearest(tag.value, classes)
            raise self.fault(tag, key, f"there is no type {tag.value!r:.80}. {near}")
        return classes[tag.value]

    def invalid(self, node: Node, key: str, problem: Any) -> DaskshardError:
        """pydantic's complaint, at the innermost node that it names."""
        for part in problem["loc"]:
            if isinstance(node.value, dict) and part in node.value:
                node, key = node.value[part], f"{key}.{part:.80}".lstrip(".")
            elif isinstance(node.value, list) and part in range(len(node.value)):
                node, key = node.value[part], f"{key}[{part}]"
        if problem["type"] == "value_error":
            return self.fault(node, key, str(problem["ctx"]["error"]))
        message = (
            problem["msg"].replace("Input should be", "expected").replace(" after validation", "")
        )
        message = re.sub("(?i)(valid )?tuple", "list", message)
        if problem["type"] == "missing":
            message = "the list needs more items"
        found = f", not {node.value:.80}" if isinstance(node.value, str) else ""
        return self.fault(node, key, f"{message}{found}.")


def _nearest(name: str, known: Collection[str]) -> str:
    near = suggestion(name[:80], known)
    return near if near.endswith("?") else f"Choose from {listing(known, len(known))}."


def _number(text: str) -> int | float | None:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return float(text) if _FLOAT.fullmatch(text) else None


def _scalar(text: str, plain: bool, choices: list[Any]) -> Any:
    """What a text stands for in a slot of these types, if anything."""
    number = _number(text) if int in choices or float in choices else None
    if isinstance(number, float) and float not in choices:
        number = int(number) if number.is_integer() and abs(number) < 2**53 else None
    if str in choices:
        # The field's dtype decides later what such a value is, so its spelling must survive.
        if plain and number is not None and (str(number) == text or _NOT_FINITE.fullmatch(text)):
            return number
        return _BOOLEANS.get(text.lower(), text) if plain and bool in choices else text
    for choice in choices:
        for option in typing.get_args(choice) if typing.get_origin(choice) is Literal else ():
            if str(option).lower() == text.lower():
                return option
    if number is None and bool in choices:
        return (_BOOLEANS | _SWITCHES).get(text.lower())
    return number


def _expected(hint: Any) -> str:
    words = []
    for choice in choices_of(hint):
        origin = typing.get_origin(choice)
        if origin is Literal:
            words.append(f"one of {listing(typing.get_args(choice), 20)}")
        elif origin is tuple:
            words.append("a list")
        elif choice is not type(None):
            words.append(_WORDS.get(choice, "lines of `key: value`"))
    words = [word for word in words if word != _WORDS[int] or _WORDS[float] not in words]
    return " or ".join(dict.fromkeys(words))
