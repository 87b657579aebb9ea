"""A program written against a release keeps working.

public.txt lists all that a program may use, and releases/ has that list as each release gave it.
After adding a name, write public.txt again: python -m tests.promises.test_public_names
"""

import ast
import importlib
import inspect
import re
from pathlib import Path

import click
import pytest

import daskshard
from daskshard.cli import COMMANDS, cli

LIST = Path(__file__).with_name("public.txt")
RELEASES = sorted(Path(__file__).with_name("releases").iterdir())
GENERATORS_FOLDER = Path(__file__).with_name("datasets") / "v2-pixels" / "train"

# Of every other class, only the constructor and the attributes that it sets are public.
WITH_METHODS = {"Loader", "Preprocessing", "OptimizedDataGenerator"}
MADE_BY_FUNCTIONS = {"Loader", "Preprocessing"}
OPERATORS = {"__call__", "__getitem__", "__iter__", "__len__"}


def signature(function):
    """Names, order, kinds and defaults. Annotations may change."""
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def members(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("daskshard")]
    for name in sorted({name for base in ours for name in vars(base)}):
        if (name in OPERATORS or not name.startswith("_")) and cls.__name__ in WITH_METHODS:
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


def attributes(path, instance):
    """Those that only an instance has."""
    return [f"{path}.{name}" for name in sorted(vars(instance)) if not name.startswith("_")]


def offered(path, value, *documented):
    return [f"{path}.{name}" for name in documented if hasattr(value, name)]


def parameters(name, *words):
    command = cli.get_command(None, name)
    context = command.make_context(name, list(words), resilient_parsing=True)
    return [one for one in command.get_params(context) if "--help" not in one.opts]  # Click's own


def flags(name, *words):
    for parameter in parameters(name, *words):
        spellings = " ".join(parameter.opts + parameter.secondary_opts)
        yield spellings if isinstance(parameter, click.Option) else parameter.name.upper()


def choices(name, *words):
    for parameter in parameters(name, *words):
        if isinstance(parameter.type, click.Choice):
            command = " ".join(["$ daskshard", name, *words, parameter.opts[-1]])
            yield f"{command} takes: {', '.join(parameter.type.choices)}"


def surface():
    yield from offered("daskshard", daskshard, "__version__")
    yield from names(daskshard)
    loader = daskshard.load(GENERATORS_FOLDER)
    yield from attributes("daskshard.Loader", loader)
    yield from offered("daskshard.Loader.fields[]", loader.fields["X"], "dtype", "shape", "unit")
    for version in ("", ".v2", ".v2p5"):
        module = importlib.import_module(f"daskshard.compat{version}")
        yield from names(module)
        generator = module.OptimizedDataGenerator(load_from_tfrecords_dir=GENERATORS_FOLDER)
        yield from attributes(f"{module.__name__}.OptimizedDataGenerator", generator)
    for name in COMMANDS:
        yield f"$ daskshard {name}: {', '.join(flags(name))}"
        yield from choices(name)
    for recipe in daskshard.recipes.__all__:
        own = flags("build", "--recipe", recipe)
        yield f"$ daskshard build --recipe {recipe}: {', '.join(own)}"


def uses(line):
    """Yield each thing that a line allows a program to do, so that a longer line yields more."""
    if line.startswith("$"):
        command, words = line.split(": ")
        words = re.split(",? ", words)
        yield from ((command, word) for word in words if not word.isupper())
        yield from ((command, *placed) for placed in enumerate(filter(str.isupper, words)))
    elif " < " in line:
        name, bases = line.split(" < ")
        yield from ((name, "is a", base) for base in bases.split(", "))
    elif "(" in line:
        name, given = arguments(line)
        yield from ((name, place, one.arg) for place, one in enumerate(given.args))
        yield from ((name, *default) for default in defaults(given).items())
        yield from ((name, one.arg) for one in (*given.args, *given.kwonlyargs))
        yield name, "needs", *(arg for arg, default in defaults(given).items() if default is None)
        if given.kwarg:
            yield name, "takes any keyword"
    else:
        yield (line,)


def arguments(line):
    name, rest = line.replace("<factory>", "factory").split("(", 1)
    return name, ast.parse(f"def function({rest}: pass").body[0].args


def defaults(given):
    """Each parameter's default as text, or None if it has none."""
    values = [None] * (len(given.args) - len(given.defaults)) + given.defaults + given.kw_defaults
    pairs = zip((*given.args, *given.kwonlyargs), values, strict=True)
    return {one.arg: value and ast.unparse(value) for one, value in pairs}


def lost(old_lines, new_lines):
    kept = {use for line in new_lines for use in uses(line)}
    return [use for line in old_lines for use in uses(line) if use not in kept]


@pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")  # of another version's folder
def test_the_public_names_and_flags_are_those_listed():
    assert list(surface()) == LIST.read_text().splitlines()


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_all_that_a_release_offered_is_still_listed(release):
    assert lost(release.read_text().splitlines(), LIST.read_text().splitlines()) == []


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("f(a, b=1, *, c=2)", "f(a, b=1, d=3, *, e=4, c=2)", False),
        ("f(a, b=1)", "f(a, d=3, b=1)", True),
        ("f(a, b=1)", "f(a, b=2)", True),
        ("f(a, b=1)", "f(a, *, b=1)", True),
        ("f(a, *, b=1)", "f(a)", True),
        ("f(a)", "f(a, *, b)", True),
        ("f(a, **kwargs)", "f(a)", True),
        ("Loader.rows", "Loader.size", True),
        ("Error < ValueError", "Error < Exception", True),
        ("$ daskshard run: IN, -o --out", "$ daskshard run: IN, --new, -o --out", False),
        ("$ daskshard run: IN, -o --out", "$ daskshard run: IN, --out", True),
        ("$ daskshard run: IN, OUT", "$ daskshard run: OUT, IN", True),
    ],
)
def test_only_an_addition_counts_as_keeping_a_line(old, new, breaks):
    assert bool(lost([old], [new])) == breaks


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in surface()))
