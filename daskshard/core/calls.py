"""The words for a wrong call that need no validator, so that a loader imports none for them."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import numbers
import os
from collections.abc import Callable, Collection
from typing import Any, ParamSpec, TypeVar

from daskshard.core.storage.urls import redact
from daskshard.core.wording import closest, counted, listing, one_line
from daskshard.errors import UsageError

T = TypeVar("T")
P = ParamSpec("P")

_LONGEST_VALUE = 80
_FAMILIES = {"filters": "filter", "sources": "source", "steps": "step"}


class WrongCall(UsageError, TypeError):
    """A call that Python itself would refuse, and with a `TypeError`."""


def family_of(cls: type) -> str | None:
    """Return "source", "filter" or "step" for a class that is one of ours."""
    for owner in cls.__mro__ if hasattr(cls, "type") else ():
        for package, family in _FAMILIES.items():
            if owner.__module__.startswith(f"daskshard.{package}"):
                return family
    return None


def with_article(noun: str) -> str:
    """Put the article before a noun."""
    return f"{'an' if noun[0] in 'AEIOUaeiou' else 'a'} {noun}"


def shown(value: object) -> str:
    """Name a wrong value on one short line: spell plain data, and say what anything else is."""
    if isinstance(value, type):
        return f"the class {value.__name__}"
    if dataclasses.is_dataclass(value) and (family := family_of(type(value))):
        return f"the {family} {type(value).__name__}"
    if inspect.isroutine(value):
        return "a function"
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not _is_plain(value):
        return with_article(type(value).__name__)
    text = one_line(redact(repr(value)))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _is_plain(value: object, depth: int = 3) -> bool:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, (list, tuple)):
        return depth > 0 and all(_is_plain(item, depth - 1) for item in value)
    return value is None or isinstance(value, (str, bytes, numbers.Number))


def nearest(name: str, known: Collection[str]) -> str:
    """Return a sentence with the nearest known name, or else with them all."""
    if (near := closest(name[:_LONGEST_VALUE], known)) is not None:
        return f"Did you mean {near!r}?"
    return f"Choose from {listing(known, len(known))}." if known else "There are none."


def unknown_option(name: str, known: Collection[str]) -> str:
    """Return the sentences for a keyword that a call doesn't take."""
    return f"there is no option {shown(name)}. {nearest(name, known)}"


def check_call(
    name: str,
    signature: inspect.Signature,
    positional: int,
    keywords: Collection[str],
    advice: str = "",
) -> None:
    """Refuse a call with an unknown keyword, or with too many `positional` arguments, or too few.

    `advice` follows an unknown keyword that is like no known one.
    """
    parameters = signature.parameters
    places = [key for key, found in parameters.items() if found.kind is not found.KEYWORD_ONLY]
    if positional > len(places):
        given = counted(positional, "argument")
        takes = f"takes only {listing(places)}" if places else "takes no argument"
        fix = " Give the others by name." if len(parameters) > len(places) else ""
        raise WrongCall(f"{name}: {takes} by position, and got {given}.{fix}")
    for keyword in keywords:
        if keyword in places[:positional]:
            raise WrongCall(f"{name}: got {keyword!r} both by position and by name. Give it once.")
        if keyword not in parameters:
            fix = "" if closest(keyword, parameters) else advice
            raise WrongCall(f"{name}: {unknown_option(keyword, parameters)} {fix}".rstrip())
    for key, parameter in list(parameters.items())[positional:]:
        if parameter.default is parameter.empty and key not in keywords:
            raise WrongCall(f"{name}: give {key!r} a value.")


def checked_function(advice: str = "") -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Have a function or a method refuse a wrong call in the words of `check_call`."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        parameters = inspect.signature(function).parameters
        given = inspect.Signature([found for key, found in parameters.items() if key != "self"])

        @functools.wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> T:
            positional = len(args) - 1 if "self" in parameters else len(args)
            check_call(function.__name__, given, positional, kwargs, advice)
            return function(*args, **kwargs)

        return checked

    return decorate


def values_to_restore(name: object, values: Any, example: str) -> Any:
    """Check the arguments of a `restore`, and return its values as NumPy can take them."""
    if not isinstance(name, str):
        raise WrongCall(
            f"restore: expected a field's name first, not {shown(name)}. Write it like {example}."
        )
    return off_device(values)


def off_device(values: Any) -> Any:
    """PyTorch's tensors may track gradients, or be on a GPU."""
    return values.detach().cpu() if hasattr(values, "detach") else values


def require_path(place: str, value: object, wanted: str) -> None:
    """Refuse anything but a path or a URL, as the argument that `place` names."""
    if not isinstance(value, (str, os.PathLike)):
        raise WrongCall(f"{place}: expected {wanted}, not {shown(value)}.")


def checking_calls(cls: type[T]) -> type[T]:
    """Have a plain dataclass refuse a wrong call in the words of `check_call`."""
    made: Any = cls
    initialize = made.__init__

    @functools.wraps(initialize)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            initialize(self, *args, **kwargs)
        except TypeError:
            check_call(cls.__name__, inspect.signature(cls), len(args), kwargs)
            raise

    made.__init__ = __init__
    return cls
