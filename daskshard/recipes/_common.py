"""The options that every recipe has."""

from __future__ import annotations

import functools
import inspect
import os
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import pydantic

from daskshard.core.calls import WrongCall, check_call
from daskshard.core.declarations import checker, without_numpy
from daskshard.core.hints import choices_of
from daskshard.core.mistakes import Mistake, find_mistake
from daskshard.errors import DaskshardError, UsageError
from daskshard.job.job import Job, Split

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Sequence[Path]
Splits: TypeAlias = Mapping[str, float | Path]
Compression: TypeAlias = Literal["none", "gzip"]
Recipe = TypeVar("Recipe", bound=Callable[..., Job])

SPLIT_BY_VALUE = """
    split_by
        Keep all rows that share this field's value, such as a patient's number, in one split.
    split_by_file
        Keep each file whole in one split.
    stratify
        Divide each class of this field among the splits, in the split's fractions.
"""
COMMON_OPTIONS = """
    batch_size
        The number of rows in a batch.
    split
        Each split's name, with its fraction of the rows or with a file that lists its row numbers.
    contiguous
        Take the split's fractions as consecutive blocks, and not at random.
    shuffle
        Put all rows in one random order.
    seed
        The seed of random splits and of the shuffle.
    statistics_from
        Another dataset's folder. Use its scales, and fit none on this input.
    compression
        With gzip, shards are smaller, but slower to write and to read.
"""


def with_common_options(recipe: Recipe) -> Recipe:
    """Put the shared options in the place of `{common}` and `{split_by_value}` in a docstring.

    The recipe that is returned also words a wrong call as a declaration does.
    """
    text = inspect.cleandoc(recipe.__doc__ or "")
    text = text.replace("{split_by_value}", inspect.cleandoc(SPLIT_BY_VALUE))
    recipe.__doc__ = text.replace("{common}", inspect.cleandoc(COMMON_OPTIONS))

    @functools.wraps(recipe)
    def checked(*args: Any, **options: Any) -> Job:
        check_call(recipe.__name__, inspect.signature(recipe), len(args), options)
        try:
            return recipe(*args, **options)
        except (TypeError, AttributeError, ValueError) as error:
            # Only now, since a recipe takes more than its types say, such as NumPy's arrays.
            if not isinstance(error, DaskshardError):
                _refuse_wrong_types(recipe, options)
            raise

    return typing.cast(Recipe, checked)


def _refuse_wrong_types(recipe: Callable[..., Job], options: dict[str, Any]) -> None:
    """Name the first option that isn't of its type, if there is one."""
    hints = typing.get_type_hints(recipe)
    for name, value in options.items():
        value = without_numpy(value)
        if isinstance(value, str) and Sequence[str] in choices_of(hints[name]):
            continue  # one name stands for a list of it
        try:
            checker(hints[name]).validate_python(value)
        except pydantic.ValidationError as error:
            place, text = find_mistake(error, hints[name])
            raise WrongCall(f"{recipe.__name__}: {Mistake((name, *place), text)}") from None


def split_of(split: Splits | None, contiguous: bool, **ways: Any) -> Split | None:
    """Turn a recipe's `split`, of fractions or of paths to lists of rows, into a `Split`.

    The `ways` are further options of that.
    """
    if not split:
        for name in (name for name, given in {"contiguous": contiguous, **ways}.items() if given):
            option = f"split_{name}" if name.startswith("by") else name
            raise UsageError(f"`{option}` needs split fractions, such as train=0.8,val=0.2.")
        return None
    lists, fractions = {}, {}
    for name, value in split.items():
        if isinstance(value, (str, os.PathLike)):
            lists[name] = os.fspath(value)
        else:
            fractions[name] = value
    return Split(fractions, rows=lists, contiguous=contiguous, **ways)
