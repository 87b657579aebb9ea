"""What a declaration's slots take and mean, from its annotations and docstrings."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
import types
import typing
from dataclasses import dataclass
from typing import Annotated, Any

from daskshard.core.declarations import default_of


@dataclass(frozen=True)
class Slot:
    hint: Any
    default: Any

    @property
    def required(self) -> bool:
        return self.default is dataclasses.MISSING


@functools.cache
def slots_of(cls: Any) -> dict[str, Slot]:
    """Every slot but `type`."""
    hints = typing.get_type_hints(cls)
    fields = (field for field in dataclasses.fields(cls) if field.name != "type")
    return {field.name: Slot(hints[field.name], default_of(field)) for field in fields}


def choices_of(hint: Any) -> list[Any]:
    """The members of a union, or the one type."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return choices_of(arguments[0])
    if origin in (types.UnionType, typing.Union):
        return [choice for argument in arguments for choice in choices_of(argument)]
    return [hint]


def classes_of(hint: Any) -> dict[str | None, Any]:
    """The declarations that a slot takes, by their `type`; one that needs none is under None."""
    return {getattr(c, "type", None): c for c in choices_of(hint) if dataclasses.is_dataclass(c)}


def summary_of(cls: Any) -> str:
    return _prose(inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0])


def meanings_of(cls: Any) -> dict[str, str]:
    """Each slot's entry under Parameters, in the class's docstring or else in a base's."""
    meanings: dict[str, str] = {}
    for owner in reversed(cls.__mro__):
        section = inspect.cleandoc(owner.__doc__ or "").partition("Parameters\n----------\n")[2]
        for names, text in re.findall(r"(?m)^(\w+(?:, \w+)*)\n((?: {4}.*\n)+)", f"{section}\n"):
            if not text.strip().startswith("As for"):
                meanings |= dict.fromkeys(names.split(", "), _prose(text))
    return meanings


def _prose(text: str) -> str:
    return " ".join(text.replace("``", "`").split())
