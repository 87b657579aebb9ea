"""`--function`: the flag by which a user lets a command run code that a dataset names."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator, Sequence

import click

from daskshard.core.user_code.options import check_function_name
from daskshard.core.wording import listing
from daskshard.errors import UsageError
from daskshard.format.manifest import Manifest
from daskshard.job.stored import named_functions
from daskshard.steps.stored import Functions, Withheld

function_option = click.option(
    "--function",
    "functions",
    multiple=True,
    metavar="MODULE:NAME",
    help="Allow a step or a reader of your own, which the dataset names, to be imported and run. "
    "Repeat the flag for each function.",
)


def handed_in(words: Sequence[str], manifest: Manifest, where: str) -> Functions:
    """Return the functions that the flag's values allow, by the dataset's names for them.

    A script's function, which the dataset knows as ``__main__:f``, is given as ``script:f``. One
    that has moved, or was a lambda, is given as ``OLD=MODULE:NAME``.
    """
    named, functions = named_functions(manifest, where), {}
    for word in words:
        old, _, new = word.rpartition("=")
        check_function_name(new)
        meant = [name for name in named if name == (old or new)]
        if not meant and not old:
            meant = [name for name in named if name == f"__main__:{new.partition(':')[2]}"]
        if not meant:
            has = f"It names {listing(named)}." if named else "Leave --function out."
            raise UsageError(f"{where} names no function {old or new}. {has}")
        functions[meant[0]] = new
    return functions


@contextlib.contextmanager
def asking_for_functions() -> Iterator[None]:
    """Add to a `Withheld` error how to hand its function in."""
    try:
        yield
    except Withheld as error:
        raise UsageError(f"{error} If you trust it, add {flag_for(error.function)}.") from None


def flag_for(function: str) -> str:
    """Return the flag that hands in a function which a dataset names."""
    module, _, name = function.partition(":")
    if "<" in name or " " in name:  # a lambda, an inner function, or one of several of a name
        word = f"{function}=MODULE:NAME"
    else:
        word = f"{'YOUR_SCRIPT' if module == '__main__' else module}:{name}"
    return f"--function {shlex.quote(word)}"  # a dataset may come from anyone
