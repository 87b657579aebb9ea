"""The options that every recipe has."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeAlias, TypeVar

from daskshard.errors import UsageError
from daskshard.job.job import Job, Split

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Sequence[Path]
Splits: TypeAlias = Mapping[str, float | Path]
Compression: TypeAlias = Literal["none", "gzip"]
Recipe = TypeVar("Recipe", bound=Callable[..., Job])

COMMON_OPTIONS = """
    batch_size
        Rows in a batch.
    split
        Each split's fraction of the rows, or its file of row numbers.
    contiguous
        Take the split's fractions as consecutive blocks, and not at random.
    shuffle
        Put all rows in one random order.
    seed
        Decides random splits and the shuffle.
    statistics_from
        Another dataset's folder, whose scales to use.
    compression
        With gzip, shards are smaller and slower.
"""


def with_common_options(recipe: Recipe) -> Recipe:
    """Put the shared options in the place of `{common}` in a recipe's docstring."""
    text = inspect.cleandoc(recipe.__doc__ or "")
    recipe.__doc__ = text.replace("{common}", inspect.cleandoc(COMMON_OPTIONS))
    return recipe


def split_of(split: Splits | None, contiguous: bool) -> Split | None:
    """Turn a recipe's `split`, of fractions or of paths to lists of rows, into a `Split`."""
    if not split:
        if contiguous:
            raise UsageError("`contiguous` needs split fractions, such as train=0.8,val=0.2.")
        return None
    lists, fractions = {}, {}
    for name, value in split.items():
        if isinstance(value, (str, os.PathLike)):
            lists[name] = os.fspath(value)
        else:
            fractions[name] = value
    return Split(fractions, rows=lists, contiguous=contiguous)
