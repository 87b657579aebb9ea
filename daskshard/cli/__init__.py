"""The `daskshard` command."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import sys
import warnings
from typing import Any

import click

from daskshard.cli.examples import examples
from daskshard.core.version import __version__
from daskshard.core.wording import printable
from daskshard.errors import DaskshardError, DaskshardWarning, UsageError

# Each command is the `command` of its module, which is imported only when it runs.
COMMANDS = {
    "demo": "Try daskshard on simulated data.",
    "inspect": "Show the rows and the fields of input files, or of a dataset.",
    "init": "Print a short job file for your input files.",
    "build": "Turn input files, or a job file, into a dataset.",
    "verify": "Check every shard and record of a dataset.",
    "report": "Write a page that shows a dataset, and any mistakes in it.",
    "trace": "Show what became of one row of an input file.",
    "export": "Write a split as .npy or .dat files, one for each field.",
}
# With any of these flags, a build starts no workers on this machine.
_NO_LOCAL_WORKERS = ("-h", "--help", "--dry-run", "--scheduler", "--cluster")
_EXAMPLES = examples(
    "daskshard inspect data/",
    "daskshard init data/ > job.yaml",
    "daskshard build job.yaml -o dataset",
    "daskshard report dataset",
    title="From your files to a dataset:",
)


class _Commands(click.Group):
    """Imports each command when it runs, and turns our errors into a line and a status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        return importlib.import_module(f"daskshard.cli.{cmd_name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("always", DaskshardWarning)
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except DaskshardError as error:
                click.echo(printable(f"Error: {error}"), err=True)
                sys.exit(2 if isinstance(error, UsageError) else 1)
            except KeyboardInterrupt:
                advice = " Run the same command again to continue: finished work is kept."
                is_build = ctx.invoked_subcommand == "build"
                click.echo(f"Interrupted.{advice if is_build else ''}", err=True)
                sys.exit(130)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(printable(f"Warning: {message}"), file=sys.stderr)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]}, epilog=_EXAMPLES
)
@click.version_option(__version__, prog_name="daskshard")
def cli() -> None:
    """Turn scientific data into training-ready TFRecord batches, on Dask.

    Each command explains itself, as in `daskshard build --help`.
    """


def main() -> None:
    """Run the command, with the process's arguments."""
    # Imports make a million objects that stay. Collecting among them is slow, both while they are
    # made and at exit.
    gc.set_threshold(100_000, 20, 20)
    try:
        with _head_start(sys.argv[1:]):
            cli(prog_name="daskshard")
    finally:
        gc.freeze()


def _head_start(words: list[str]) -> contextlib.AbstractContextManager[None]:
    """Start a local build's launcher now: even parsing its options waits for slow imports."""
    if words[:1] != ["build"] or any(word.startswith(_NO_LOCAL_WORKERS) for word in words):
        return contextlib.nullcontext()
    from daskshard.cluster.local.launching import head_start

    # This process only plans. OpenBLAS would start a thread for each core, and those spin at first.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    return head_start()
