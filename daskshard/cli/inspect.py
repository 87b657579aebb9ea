"""`daskshard inspect`."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import click

from daskshard.cli.examples import examples
from daskshard.cli.next_steps import load_call, next_text, shell_paths
from daskshard.core.wording import printable
from daskshard.report.inspect import dataset_folder, inspect_paths

_EXAMPLES = examples("daskshard inspect trips.parquet", "daskshard inspect out --json")


class _Inspect(click.Command):
    """Says where the options go that its own output offers."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if error.option_name not in ("--tree", "--fields", "--dimension", "--decode"):
                raise
            raise click.UsageError(
                f"inspect takes no {error.option_name}. Give the same paths and options to "
                "`daskshard init`, which lists the fields too, and prints a job file for them.",
                ctx,
            ) from None


@click.command("inspect", cls=_Inspect, epilog=_EXAMPLES)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--json", "as_json", is_flag=True, help="Print only JSON, which lists every field by itself."
)
def command(paths: tuple[str, ...], as_json: bool) -> None:
    """Show the rows and the fields of input files, or of a dataset.

    PATH is a file, a folder, a glob or a URL. For a dataset, it also prints the splits, the
    classes, the build's warnings, and plain TensorFlow code that reads the shards.
    """
    found = inspect_paths(paths)
    if as_json:
        click.echo(json.dumps(found.data, indent=2))
    else:
        click.echo(f"{printable(found.text)}\n\n{next_text(_next_commands(paths, found.data))}")


def _value_count(choice: dict[str, Any]) -> int:
    """Count a choice's values, since an axis of times may have more rows than the signal."""
    shapes = (field["shape"] for field in choice.get("fields", {}).values())
    return choice.get("rows", 0) * sum(math.prod(filter(None, shape)) for shape in shapes)


def _next_commands(paths: Sequence[str], data: dict[str, Any]) -> dict[str, str]:
    if data["kind"] == "dataset":
        folder = dataset_folder(paths[0])
        split = "train" if "train" in data["splits"] else next(iter(data["splits"]))
        return {
            "To see its values on one page": f"daskshard report {shell_paths([folder])}",
            "To check every shard": f"daskshard verify {shell_paths([folder])}",
            "To load it in Python": load_call(folder, split),
        }
    words, purpose = shell_paths(paths), "To write a job file for these rows"
    if data["kind"] == "choices":
        largest = max(data["choices"], key=_value_count)
        purpose = "To write a job file for the choice with the most values"
        if "option" in largest:
            words += f" {largest['option']}"
        else:
            words = shell_paths(largest["files"])
    return {
        purpose: f"daskshard init {words} > job.yaml",
        "Edit that file, and then build the dataset": "daskshard build job.yaml -o dataset",
    }
