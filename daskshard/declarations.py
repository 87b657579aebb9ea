"""The frozen, checked data that jobs are made of, in Python and in job files alike."""

from __future__ import annotations

import dataclasses
import functools
import os
from typing import Annotated, Any, TypeVar

import numpy as np
import pydantic
from pydantic import BeforeValidator, ValidationInfo
from typing_extensions import dataclass_transform

from daskshard.errors import UsageError
from daskshard.storage import absolute

T = TypeVar("T")

# Deferred, so that workers and loaders, which check nothing, don't pay for validators.
CONFIG = pydantic.ConfigDict(
    extra="forbid", defer_build=True, coerce_numbers_to_str=True, use_attribute_docstrings=False
)


def _located(path: object, info: ValidationInfo) -> object:
    if not isinstance(path, (str, os.PathLike)):
        return path
    return absolute(path, (info.context or {}).get("folder", ""))


def _several(value: object) -> object:
    return (value,) if isinstance(value, (str, int, float, os.PathLike)) else value


Location = Annotated[str, BeforeValidator(_located)]
"""A path or URL. A relative path starts at the job file's folder, or the working folder."""
OneOrMore = BeforeValidator(_several)
Names = Annotated[tuple[str, ...], OneOrMore]
Count = Annotated[int, pydantic.Field(ge=1, lt=2**62)]
Percent = Annotated[float, pydantic.Field(ge=0, le=100)]
Number = Annotated[float, pydantic.Field(allow_inf_nan=False)]
Numbers = Annotated[tuple[Number, ...], OneOrMore]


def explain(error: pydantic.ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] == "value_error":
        return f"{place}: " * bool(place) + str(problem["ctx"]["error"])
    found = "" if problem["type"] == "missing" else f", not {problem['input']!r:.80}"
    return f"{place}: {problem['msg']}{found}."


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def declaration(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that checks its arguments, and raises `UsageError`."""
    made: Any = pydantic.dataclasses.dataclass(frozen=True, config=CONFIG)(cls)
    check = made.__init__
    positional = [field.name for field in dataclasses.fields(made) if not field.kw_only]

    @functools.wraps(check)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        named = dict(zip(positional, args, strict=False))
        if len(args) > len(positional) or named.keys() & kwargs.keys():
            raise TypeError(f"{cls.__name__}() takes {', '.join(positional)}, each once")
        plain = {
            name: value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value
            for name, value in (named | kwargs).items()
        }
        try:
            check(self, **plain)
        except pydantic.ValidationError as error:
            raise UsageError(f"{cls.__name__}: {explain(error)}") from None

    made.__init__ = __init__
    result: type[T] = made
    return result


def tag(name: str) -> Any:
    """The `type` that tells a source, filter or step from the others in a job file."""
    return dataclasses.field(default=name, kw_only=True, repr=False)


def as_data(value: Any) -> Any:
    """A declaration as plain JSON data. Defaults are left out, so new options change nothing."""
    if dataclasses.is_dataclass(value):
        data = {"type": getattr(value, "type")} if hasattr(value, "type") else {}  # noqa: B009
        for field in dataclasses.fields(value):
            factory = field.default_factory
            default = field.default if factory is dataclasses.MISSING else factory()
            if (item := getattr(value, field.name)) != default:
                data[field.name] = as_data(item)
        return data
    if isinstance(value, dict):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return [as_data(item) for item in value]
    return value
