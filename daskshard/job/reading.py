"""From YAML to a `Job`. The type of each option decides what a text without quotes stands for."""

from __future__ import annotations

import posixpath
import re
import typing
from dataclasses import dataclass
from typing import Any, Literal

import pydantic

from daskshard.core.calls import checked_function, nearest, require_path
from daskshard.core.declarations import Location, checker
from daskshard.core.hints import choices_of, classes_of
from daskshard.core.mistakes import Mistake, find_mistake
from daskshard.core.storage.files import read_file
from daskshard.core.storage.urls import PathLike, absolute, redact
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, warn
from daskshard.filters import AnyFilter
from daskshard.job.job import Job
from daskshard.job.options import options_of
from daskshard.job.syntax import SIZE_LIMIT, Node, located, parse
from daskshard.steps import AnyStep

_NOTHING = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "false": False}
_SWITCHES = {"yes": True, "no": False, "on": True, "off": False}
_INTEGER = re.compile(r"[+-]?[0-9](_?[0-9]){0,99}")
_FLOAT = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NOT_FINITE = re.compile(r"(?i)[+-]?\.(inf|nan)", re.ASCII)
_FAMILIES = {"filter": classes_of(AnyFilter), "step": classes_of(AnyStep)}
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "a text"}


@checked_function()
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
    require_path("read_job: path", path, "the path or URL of a job file")
    location = absolute(path)
    return parse_job(read_file(location, SIZE_LIMIT), location)


def parse_job(content: bytes, location: str) -> Job:
    """Return the job that a file's bytes describe. Its relative paths start beside `location`."""
    reader = _Reader(redact(location), posixpath.dirname(location))
    job: Job = reader.read(parse(content, reader.where), Job, "")
    return job


@dataclass(frozen=True)
class _Reader:
    """Turns nodes into values. Throughout, `hint` is the type wanted, and `key` is for messages."""

    where: str
    folder: str

    def error(self, node: Node, key: str, message: str) -> DaskshardError:
        return DaskshardError(located(self.where, node.line, key, message))

    def read(self, node: Node, hint: Any, key: str) -> Any:
        """Return what a node stands for where a value of the type `hint` is wanted."""
        if isinstance(node.value, dict):
            return self.read_mapping(node, node.value, hint, key)
        if isinstance(node.value, list):
            return self.read_list(node, node.value, hint, key)
        return self.read_text(node, node.value, hint, key)

    def read_mapping(self, node: Node, items: dict[str, Node], hint: Any, key: str) -> Any:
        if classes := classes_of(hint):
            return self.read_declaration(node, items, classes, key)
        types = (str, Any) if _takes_anything(hint) else _arguments(hint, dict)
        if types is None:
            raise self.error(node, key, f"expected {_expected(hint)}, not a mapping.")
        return {
            name: self.read(item, types[1], f"{key}.{name:.80}") for name, item in items.items()
        }

    def read_list(self, node: Node, items: list[Node], hint: Any, key: str) -> list[Any]:
        types = _item_types(hint)
        if types is None:
            raise self.error(node, key, f"expected {_expected(hint)}, not a list.")
        return [
            self.read(item, types[min(index, len(types) - 1)], f"{key}[{index}]")
            for index, item in enumerate(items)
        ]

    def read_text(self, node: Node, text: str, hint: Any, key: str) -> Any:
        choices, untyped = choices_of(hint), _takes_anything(hint)
        if node.unquoted and text in _NOTHING and (untyped or type(None) in choices):
            return None
        if node.unquoted and not text:
            raise self.error(node, key, f"expected {_expected(hint)}, and found nothing.")
        if untyped:
            return self.read_untyped(node, text, key)
        if _arguments(hint, Literal) or any(kind in choices for kind in _TYPE_NAMES):
            if (value := _scalar(text, node.unquoted, choices)) is not None:
                return value
        elif (types := _item_types(hint)) and not classes_of(types[0]):
            return self.read(node, types[0], key)  # some options take one in the place of a list
        raise self.error(node, key, f"expected {_expected(hint)}, not {text!r:.80}.")

    def read_untyped(self, node: Node, text: str, key: str) -> Any:
        """Read an option of a user's own step as YAML 1.2 does, but keep `007` as text."""
        if not node.unquoted or re.match(r"0[0-9]", text):
            return text
        if text.lower() in _SWITCHES:
            message = f"{text} is text here. Quote it, or write true or false."
            warn(located(self.where, node.line, key, message))
        number = _number(text)
        return _BOOLEANS.get(text.lower(), text) if number is None else number

    def read_declaration(
        self, node: Node, items: dict[str, Node], classes: dict[str | None, Any], key: str
    ) -> Any:
        items = dict(items)
        cls = classes.get(None) or self.choose_class(node, items.pop("type", None), classes, key)
        options, data = options_of(cls), {}
        for name, item in items.items():
            if name not in options:
                known = nearest(name, options)
                raise self.error(item, key, f"there is no key {name!r:.80} here. {known}")
            # A key whose lines are all commented out is as good as left out.
            if item.value != "" or not item.unquoted:
                data[name] = self.read(item, options[name].hint, f"{key}.{name}".lstrip("."))
        missing = [name for name, option in options.items() if option.required and name not in data]
        if missing:
            raise self.error(node, key, f"give {listing(map(repr, missing))} a value.")
        try:
            return checker(cls).validate_python(data, context={"folder": self.folder})
        except pydantic.ValidationError as error:
            raise self.invalid(node, key, find_mistake(error, cls)) from None

    def choose_class(self, node: Node, tag: Node | None, classes: dict[Any, Any], key: str) -> Any:
        """Return the source, filter or step that a mapping's `type` names."""
        if tag is None and len(classes) == 1:
            return next(iter(classes.values()))
        if tag is None or not isinstance(tag.value, str) or not tag.value:
            known = listing(classes, len(classes))
            raise self.error(tag or node, key, f"give a `type`, one of {known}.")
        if tag.value not in classes:
            for family, other in (("filter", "step"), ("step", "filter")):
                if classes == _FAMILIES[other] and tag.value in _FAMILIES[family]:
                    wrong = f"expected a {other}, not the {family} {tag.value!r}"
                    raise self.error(tag, key, f"{wrong}. Move it to the job's `{family}s`.")
            near = nearest(tag.value, classes)
            raise self.error(tag, key, f"there is no type {tag.value!r:.80}. {near}")
        return classes[tag.value]

    def invalid(self, node: Node, key: str, mistake: Mistake) -> DaskshardError:
        """Return the error for a mistake, at the innermost node that it names."""
        for part in mistake.place:
            if isinstance(node.value, dict) and isinstance(part, str) and part in node.value:
                node, key = node.value[part], f"{key}.{part:.80}".lstrip(".")
            elif isinstance(node.value, list) and isinstance(part, int):
                node, key = node.value[part], f"{key}[{part}]"
        return self.error(node, key, mistake.text)


def _takes_anything(hint: Any) -> bool:
    choices = choices_of(hint)
    return Any in choices or pydantic.JsonValue in choices


def _arguments(hint: Any, generic: Any) -> tuple[Any, ...] | None:
    """Return the arguments of a union's last member that is a `generic`, or None if it has none."""
    found = {typing.get_origin(choice): typing.get_args(choice) for choice in choices_of(hint)}
    return found.get(generic)


def _item_types(hint: Any) -> list[Any] | None:
    """Return the types of a list's items, or None if no list fits. The last is for all the rest."""
    arguments = _arguments(hint, tuple)
    if arguments is None:
        return [Any] if _takes_anything(hint) else None
    return [argument for argument in arguments if argument not in (..., ())] or [Any]


def _number(text: str) -> int | float | None:
    """Return the decimal number that a text spells, or None."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return float(text) if _FLOAT.fullmatch(text) else None


def _scalar(text: str, unquoted: bool, choices: list[Any]) -> Any:
    """Return what a text stands for in an option of these types, or None if it fits none."""
    number = _number(text) if int in choices or float in choices else None
    if isinstance(number, float) and float not in choices:
        number = int(number) if number.is_integer() and abs(number) < 2**53 else None
    if str in choices:
        if not unquoted:
            return text
        # The field's dtype decides later what such a value is, so its spelling must survive.
        if number is not None and (str(number) == text or _NOT_FINITE.fullmatch(text)):
            return number
        return _BOOLEANS.get(text.lower(), text) if bool in choices else text
    for choice in choices:
        for literal in _arguments(choice, Literal) or ():
            if str(literal).lower() == text.lower():
                return literal
    if number is None and bool in choices:
        return (_BOOLEANS | _SWITCHES).get(text.lower())
    return number


def _expected(hint: Any) -> str:
    """Say in YAML's terms what a type allows."""
    if hint in (Location, Location | None):
        return "a path"
    choices, words = choices_of(hint), []
    for choice in choices:
        origin = typing.get_origin(choice)
        if choice is type(None) or (choice is int and float in choices):
            continue
        if origin is Literal:
            words.append(f"one of {listing(typing.get_args(choice), 20)}")
        elif origin is tuple:
            words.append("a list")
        else:
            words.append(_TYPE_NAMES.get(choice, "lines of `key: value`"))
    return " or ".join(dict.fromkeys(words))
