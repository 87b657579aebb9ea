"""A recipe's keyword arguments as flags, made from its signature and its docstring."""

from __future__ import annotations

import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal

import click
from click.core import ParameterSource

from daskshard import recipes
from daskshard.cli.lists import comma_separated
from daskshard.core.wording import suggestion
from daskshard.job.job import Job
from daskshard.job.options import documented_parameters

_CHOSEN = "daskshard.recipe"  # in Click's context: the recipe's name and its flags


class RecipeCommand(click.Command):
    """A command with `--recipe`, whose other flags depend on the recipe that it names."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names = [word.removeprefix("--recipe=") for word in args if word.startswith("--recipe=")]
        names += [word for flag, word in pairwise(args) if flag == "--recipe"]
        name = names[-1] if names else "auto"
        if name not in recipes.__all__:
            raise click.UsageError(
                f"There is no recipe {name!r}. {suggestion(name, recipes.__all__)}", ctx
            )
        ctx.meta[_CHOSEN] = name, _flags(getattr(recipes, name))
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        _, flags = ctx.meta.get(_CHOSEN, ("", []))
        return [*super().get_params(ctx), *flags]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name, flags = ctx.meta[_CHOSEN]
        own = [one for one in super().get_params(ctx) if isinstance(one, click.Option)]
        sections = {"Options": own, f"Options of the recipe {name}": flags}
        for title, parameters in sections.items():
            records = (parameter.get_help_record(ctx) for parameter in parameters)
            with formatter.section(title):
                formatter.write_dl(list(filter(None, records)))


recipe_option = click.option(
    "--recipe",
    type=click.Choice(recipes.__all__),
    help="Use the ready-made job for this kind of data. Add --help to see its options.  [default: "
    "auto, which takes any input as it is]",
)


def given_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the recipe options that the user typed."""
    context = click.get_current_context()
    return {
        name: value
        for name, value in options.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }


def recipe_job(recipe: str | None, inputs: Sequence[str], options: dict[str, Any]) -> Job:
    """Call a recipe, `auto` by default, with the options that the user typed."""
    job: Job = getattr(recipes, recipe or "auto")(list(inputs), **given_options(options))
    return job


def _flags(recipe: Callable[..., Job]) -> list[click.Option]:
    """Return a flag for each keyword-only argument of a recipe."""
    hints = typing.get_type_hints(recipe)
    descriptions = documented_parameters(recipe)
    flags = []
    for name, parameter in inspect.signature(recipe).parameters.items():
        if parameter.kind is not parameter.KEYWORD_ONLY:
            continue
        flag, default = name.replace("_", "-"), parameter.default
        text = descriptions.get(name, "").replace("`", "")
        if default is not None and default is not False and default != ():
            text += f"  [default: {_spelt(default)}]"
        if hints[name] is bool:
            flags.append(click.Option([f"--{flag}/--no-{flag}"], help=text))
        else:
            flags.append(click.Option([f"--{flag}"], type=_flag_type(hints[name]), help=text))
    return flags


def _spelt(value: Any) -> str:
    """Spell a value as it is typed after its flag."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}={item}" for key, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _flag_type(hint: Any) -> Any:
    """Return the Click type that parses an argument's type; of a union, its first member."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return _flag_type(arguments[0])
    if origin is Literal:
        return click.Choice(arguments)
    if origin is tuple:
        return _Parsed("HxW", _pair)
    if origin is Mapping:
        return _Parsed("NAME=VALUE,...", _mapping)
    if origin is Sequence and arguments[0] is int:
        return _Parsed("N,N,FIRST-LAST,...", _integers)
    if origin is Sequence:
        item = float if arguments[0] is float else str
        return _Parsed("A,B,...", lambda text: [item(word) for word in comma_separated(text)])
    return hint


class _Parsed(click.ParamType):  # type: ignore[type-arg]
    """A Click type from a function that raises `ValueError`. Its name shows the form it takes."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def get_metavar(self, *_: Any, **__: Any) -> str:
        return self.name

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        try:
            return self._parse(value)
        except ValueError:
            self.fail(f"expected {self.name}, not {value!r}.", param, ctx)


def _pair(text: str) -> tuple[int, int]:
    first, second = re.split("[xX×,]", text)  # noqa: RUF001
    return int(first), int(second)


def _integers(text: str) -> list[int]:
    """Parse numbers and inclusive ranges, as in `0,5-9`."""
    numbers: list[int] = []
    for word in comma_separated(text):
        span = re.fullmatch(r"(\d{1,7})-(\d{1,7})", word)
        first, last = map(int, span.groups() if span else (word, word))
        if first > last:
            raise ValueError(word)
        numbers += range(first, last + 1)
    return numbers


def _mapping(text: str) -> dict[str, float | str]:
    """Parse pairs whose values are numbers or paths, as in `train=0.8,val=0.2`."""
    pairs: dict[str, float | str] = {}
    for word in comma_separated(text):
        name, value = (part.strip() for part in word.split("=", 1))
        if name in pairs:
            raise ValueError(name)
        try:
            pairs[name] = float(value)
        except ValueError:
            pairs[name] = value
    return pairs
