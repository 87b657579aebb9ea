"""The frozen, checked data that jobs are made of, in Python and in job files alike."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import numbers
import os
import posixpath
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

import numpy as np
import pydantic
from pydantic import BeforeValidator, ValidationInfo
from typing_extensions import dataclass_transform

from daskshard.core.calls import check_call, shown
from daskshard.core.mistakes import find_mistake
from daskshard.core.storage.urls import absolute, is_url
from daskshard.errors import UsageError

T = TypeVar("T")

_PLAIN = frozenset({str, int, float, bool, type(None)})
_CONFIG = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)


@functools.cache
def checker(cls: Any) -> pydantic.TypeAdapter[Any]:
    """Return a type's validator. It is made on first use, which workers and loaders never pay."""
    return pydantic.TypeAdapter(cls)


def _located(path: object, info: ValidationInfo) -> object:
    """Make a path absolute, from the job file's folder if the validation's context has one."""
    if isinstance(path, (bytes, bytearray, numbers.Number)):
        return path  # which pydantic takes as text
    if not isinstance(path, (str, os.PathLike)):
        raise ValueError(f"expected a path, not {shown(path)}.")
    folder, text = (info.context or {}).get("folder", ""), os.fspath(path)
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path.")
    if is_url(folder) and not (is_url(text) or text.startswith(("/", "~"))):
        scheme, _, rest = folder.rpartition("://")
        return f"{scheme}://{posixpath.normpath(posixpath.join(rest, text))}"
    return absolute(text, folder)


def _as_several(value: object) -> object:
    return (value,) if isinstance(value, (str, int, float, os.PathLike)) else value


def _as_paths(value: object) -> object:
    paths = _as_several(value)
    if hasattr(paths, "columns"):  # it would give their names
        raise ValueError("expected paths, not a dataframe. Give that to sources.Data.")
    if isinstance(paths, Mapping) or not isinstance(paths, Iterable):
        raise ValueError(f"expected a path or a list of them, not {shown(value)}.")
    return paths


OneOrMore, OneOrMorePaths = BeforeValidator(_as_several), BeforeValidator(_as_paths)

# Type checkers know one type for an option, so they are told what it takes, not what it then holds.
if TYPE_CHECKING:
    from collections.abc import Sequence

    Items: TypeAlias = Sequence[T]
    Location: TypeAlias = Any
    Locations: TypeAlias = Any
else:

    class Items:
        """`Items[T]` takes any sequence, and holds a tuple."""

        def __class_getitem__(cls, item):
            return tuple[item, ...]

    Location = Annotated[str, BeforeValidator(_located)]
    """A path or URL. A relative path starts at the job file's folder, or the working folder."""
    Locations = Annotated[Items[Location], OneOrMorePaths, pydantic.Field(min_length=1)]

Names = Annotated[Items[str], OneOrMore]
Count = Annotated[int, pydantic.Field(ge=1, lt=2**62)]
Percent = Annotated[float, pydantic.Field(ge=0, le=100)]
Number = Annotated[float, pydantic.Field(allow_inf_nan=False)]
Numbers = Annotated[Items[Number], OneOrMore]


def explain(error: pydantic.ValidationError, hint: Any = Any) -> str:
    """Return the first mistake in a value of the type `hint`, with its option's name in front."""
    return str(find_mistake(error, hint))


def without_numpy(value: Any, dates_as_text: bool = False) -> Any:
    """Replace NumPy's arrays and numbers by Python's, at any depth.

    A date in nanoseconds becomes their count, which knows no unit, unless `dates_as_text`.
    """
    plain = functools.partial(without_numpy, dates_as_text=dates_as_text)
    if isinstance(value, (np.ndarray, np.generic)):
        return (value.astype(str) if dates_as_text and value.dtype.kind == "M" else value).tolist()
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, list):
        return list(map(plain, value))
    return value


def _misread(given: Any, taken: Any) -> str | None:
    """Name what pydantic's lax mode let through though it can't have been meant, if anything."""
    if isinstance(given, (set, frozenset)):
        return "a set has no order. Give a list."
    if isinstance(given, dict) and isinstance(taken, dict):
        given, taken = list(given.values()), tuple(taken.values())
    if isinstance(taken, tuple):
        items = given if isinstance(given, (tuple, list)) else [given]
        return next(filter(None, map(_misread, items, taken)), None)
    if isinstance(given, bool) and type(taken) in (int, float):
        return f"expected a number, not {given}."
    return None


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def declaration(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that checks its arguments, and raises `UsageError`."""
    # Not pydantic's own dataclass, which evaluates every annotation at import, deferred or not.
    made: Any = dataclasses.dataclass(frozen=True)(cls)
    made.__pydantic_config__ = _CONFIG
    made.__annotations__.pop("_", None)  # Python 3.10's get_type_hints fails on KW_ONLY
    positional = [field.name for field in dataclasses.fields(made) if not field.kw_only]

    @functools.wraps(made.__init__)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        named = dict(zip(positional, args, strict=False))
        if len(args) > len(positional) or named.keys() & kwargs.keys():
            check_call(cls.__name__, inspect.signature(cls), len(args), kwargs)
        vars(self).update(vars(_validated(type(self), named | kwargs)))

    made.__init__ = __init__
    result: type[T] = made
    return result


def _validated(cls: Any, arguments: dict[str, Any]) -> Any:
    """Return an instance from pydantic, which runs `__post_init__` but never `__init__`."""
    opaque = {field.name for field in dataclasses.fields(cls) if field.metadata.get("opaque")}
    dates_as_text = getattr(cls, "_takes_dates", False)
    arguments = {
        name: value if name in opaque else without_numpy(value, dates_as_text)
        for name, value in arguments.items()
    }
    try:
        instance = checker(cls).validate_python(arguments)
    except pydantic.ValidationError as error:
        raise UsageError(f"{cls.__name__}: {explain(error, cls)}") from None
    for name, value in arguments.items():
        if mistake := _misread(value, getattr(instance, name)):
            raise UsageError(f"{cls.__name__}: {name}: {mistake}")
    return instance


def tag(name: str) -> Any:
    """Declare the `type` that tells a source, filter or step from the others in a job file."""
    return dataclasses.field(default=name, kw_only=True, repr=False)


def default_of(field: dataclasses.Field[Any]) -> Any:
    """Return an option's default, or `dataclasses.MISSING`."""
    factory = field.default_factory
    return field.default if factory is dataclasses.MISSING else factory()


def _same(one: Any, other: Any) -> bool:
    """Compare as ``==`` does, but tell 0 from False, -0.0 from 0.0, and a dict's orders apart."""
    if one != other:
        return False
    if dataclasses.is_dataclass(one):
        names = [field.name for field in dataclasses.fields(one)]
        return all(_same(getattr(one, name), getattr(other, name)) for name in names)
    if isinstance(one, dict):
        return _same(tuple(one.items()), tuple(other.items()))
    if isinstance(one, (tuple, list)):
        return all(map(_same, one, other))
    if isinstance(one, float) and math.copysign(1, one) != math.copysign(1, other):
        return False
    return isinstance(one, bool) == isinstance(other, bool)


def as_data(value: Any) -> Any:
    """Return a declaration as JSON data. Defaults are left out, so new options change nothing.

    An ``opaque`` option holds a user's object as it is, and is given as its text.
    """
    if type(value) in _PLAIN:
        return value
    if dataclasses.is_dataclass(value):
        data = {"type": getattr(value, "type")} if hasattr(value, "type") else {}  # noqa: B009
        for name, alias, default, opaque in _options(value.__class__):
            item = getattr(value, name)
            if item is not default and not _same(item, default):
                data[alias] = str(item) if opaque else as_data(item)
        return data
    if isinstance(value, dict):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return list(value) if _PLAIN.issuperset(map(type, value)) else list(map(as_data, value))
    return value


@functools.lru_cache(maxsize=256)
def _options(cls: Any) -> list[tuple[str, str, Any, bool]]:
    """Return each option's name, its name in data, its default, and whether it is opaque."""
    return [
        (one.name, one.metadata.get("alias", one.name), default_of(one), "opaque" in one.metadata)
        for one in dataclasses.fields(cls)
    ]
