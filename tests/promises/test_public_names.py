"""A program written against a release keeps working: public.txt lists what it may use.

After adding a name, write the list again: python -m tests.promises.test_public_names
"""

import importlib
import inspect
from pathlib import Path

import click

import daskshard
from daskshard.cli import COMMANDS, cli

LIST = Path(__file__).with_name("public.txt")

# Of every other class, only the constructor and the attributes that it sets are public.
WITH_METHODS = {"Loader", "Preprocessing", "OptimizedDataGenerator"}
MADE_BY_FUNCTIONS = {"Loader", "Preprocessing"}


def signature(function):
    """Names, order, kinds and defaults. Annotations may change."""
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def members(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("daskshard")]
    for name in sorted({name for base in ours for name in vars(base)}):
        if (name == "__call__" or not name.startswith("_")) and cls.__name__ in WITH_METHODS:
            member = getattr(cls, name)
            yield f"{path}.{name}" + (signature(member) if callable(member) else "")


def names(module):
    for name in sorted(module.__all__):
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from names(value)
        elif inspect.isclass(value) and issubclass(value, BaseException):
            yield f"{path} < {', '.join(base.__name__ for base in value.__bases__)}"
        else:
            yield path if name in MADE_BY_FUNCTIONS else path + signature(value)
            yield from members(path, value) if inspect.isclass(value) else ()


def flags(name, *words):
    command = cli.get_command(None, name)
    context = command.make_context(name, list(words), resilient_parsing=True)
    for parameter in command.get_params(context):
        if "--help" in parameter.opts:  # Click's own
            continue
        spellings = " ".join(parameter.opts + parameter.secondary_opts)
        yield spellings if isinstance(parameter, click.Option) else parameter.name.upper()


def surface():
    yield from names(daskshard)
    for version in ("", ".v2", ".v2p5"):
        yield from names(importlib.import_module(f"daskshard.compat{version}"))
    for name in COMMANDS:
        yield f"$ daskshard {name}: {', '.join(flags(name))}"
    for recipe in daskshard.recipes.__all__:
        own = flags("build", "--recipe", recipe)
        yield f"$ daskshard build --recipe {recipe}: {', '.join(own)}"


def test_the_public_names_and_flags_are_those_listed():
    assert list(surface()) == LIST.read_text().splitlines()


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in surface()))
