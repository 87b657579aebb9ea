"""`daskshard verify`."""

from __future__ import annotations

import click

import daskshard
from daskshard.cli.examples import examples

_EXAMPLES = examples("daskshard verify out")


@click.command("verify", epilog=_EXAMPLES)
@click.argument("dataset", metavar="OUT")
def command(dataset: str) -> None:
    """Check every shard and record of a dataset.

    OUT is the dataset's folder or URL. If a file is missing or damaged, the command names it, and
    its exit status is 1. Run it after you copy a dataset.
    """
    click.echo(daskshard.verify(dataset))
