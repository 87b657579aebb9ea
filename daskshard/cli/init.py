"""`daskshard init`."""

from __future__ import annotations

import json
from typing import Any

import click

from daskshard.cli.recipe_options import RecipeCommand, recipe_job, recipe_option
from daskshard.job.job import Job
from daskshard.job.json_schema import job_schema
from daskshard.job.template import inline, job_text
from daskshard.planning.survey import survey_inputs
from daskshard.report.field_table import field_lines

_MOST_FIELDS = 200


@click.command("init", cls=RecipeCommand)
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@recipe_option
@click.option("--schema", is_flag=True, help="Print the JSON Schema of job files, for editors.")
def command(inputs: tuple[str, ...], recipe: str | None, schema: bool, **options: Any) -> None:
    """Print a recipe's job as a commented file, to edit and then to build.

    \b
    Examples:
      daskshard init trips.parquet --split train=0.9,val=0.1 > job.yaml
      daskshard init data/ --recipe smartpixels --time-slices 0,19 > job.yaml
      daskshard init --schema > job.schema.json
    """
    if schema == bool(inputs):
        raise click.UsageError("Give either INPUT or --schema.")
    if schema:
        click.echo(json.dumps(job_schema(), indent=2))
        return
    job = recipe_job(recipe, inputs, options)
    click.echo(job_text(job, _field_comments(job)).encode(), nl=False)  # UTF-8 in any locale


def _field_comments(job: Job) -> list[str]:
    """List the fields of the first input that has rows. The others' headers can take minutes."""
    source, size = job.source, job.piece_bytes
    inputs = source.locate()[0]
    filled = (input for input in inputs if source.describe(input, size, False).pieces)
    survey = survey_inputs(source, [next(filled, inputs[0])], size, exact=False)
    lines = field_lines(survey.input_fields, inline)
    if len(lines) > _MOST_FIELDS:
        lines = [*lines[:_MOST_FIELDS], f"and {len(lines) - _MOST_FIELDS:,} more"]
    return ["The source's fields, as in its first file:", *(f"  {line}" for line in lines)]
