"""`daskshard inspect`."""

from __future__ import annotations

import json

import click

from daskshard.core.wording import printable
from daskshard.report.inspect import inspect_paths


@click.command("inspect")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every field.")
def command(paths: tuple[str, ...], as_json: bool) -> None:
    """Show the fields, shapes, dtypes and rows of input files, or of a dataset.

    PATH is a file, folder, glob or fsspec URL. For a dataset, it also prints plain TensorFlow
    code that reads it.

    \b
    Examples:
      daskshard inspect trips.parquet
      daskshard inspect out --json
    """
    findings = inspect_paths(paths)
    click.echo(json.dumps(findings.data, indent=2) if as_json else printable(findings.text))
