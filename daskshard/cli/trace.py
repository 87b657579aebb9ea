"""`daskshard trace`."""

from __future__ import annotations

import sys

import click

from daskshard.cli.examples import examples
from daskshard.cli.function_option import (
    asking_for_functions,
    flag_for,
    function_option,
    handed_in,
)
from daskshard.core.wording import printable
from daskshard.errors import DaskshardError
from daskshard.report.tracing.tracer import open_traceable, trace_row
from daskshard.report.tracing.wording import ALERT, trace_lines
from daskshard.steps.stored import Withheld

_EXAMPLES = examples("daskshard trace out part.3.parquet 1042")


def _row(context: click.Context, parameter: click.Parameter, word: str) -> int:
    """Take a row as messages spell it, too."""
    digits = word.replace(",", "")
    if not (digits.isdecimal() and len(digits) < 19):
        raise click.BadParameter(f"expected a row's number, from 0, not {word!r:.40}.")
    return int(digits)


@click.command("trace", epilog=_EXAMPLES)
@click.argument("out")
@click.argument("file")
@click.argument("row", callback=_row)
@function_option
def command(out: str, file: str, row: int, functions: tuple[str, ...]) -> None:
    """Show where an input row went, or which cut dropped it, and its values after each step.

    OUT is the dataset's folder or URL. FILE is one of its input files: a path, a URL, or just the
    end of the path. ROW is the row's number in that file, counted from 0. If the stored row differs
    from what the input gives, the exit status is 1.
    """
    dataset = open_traceable(out)
    allowed = handed_in(functions, dataset.manifest, str(dataset.folder))
    with asking_for_functions():
        trace = trace_row(dataset, file, row, allowed, _say)
    for line in trace_lines(trace, _explained):
        click.echo(click.style(line, fg="red", bold=True) if line.startswith(ALERT) else line)
    if trace.disagrees:
        sys.exit(1)


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def _explained(error: DaskshardError) -> str:
    if isinstance(error, Withheld):
        flag = flag_for(error.function)
        return f"{error.function} wasn't run. If you trust it, add {flag} to see the rest."
    return " ".join(line.strip() for line in str(error).splitlines())
