"""`daskshard init`."""

from __future__ import annotations

import json
from typing import Any

import click

from daskshard.cli.examples import examples
from daskshard.cli.recipe_options import RecipeCommand, recipe_job, recipe_option
from daskshard.job.job import Job
from daskshard.job.json_schema import job_schema
from daskshard.job.template import Hint, inline, job_text
from daskshard.planning.survey import Survey
from daskshard.report.field_table import field_lines
from daskshard.report.hints.for_splits import split_hints
from daskshard.report.hints.for_steps import step_hints
from daskshard.report.hints.sample import Sample, survey_first

_MOST_FIELDS = 12
_EXAMPLES = examples(
    "daskshard init trips.parquet > job.yaml",
    "daskshard init runs/ --tree Events --fields 'Jet_*' > job.yaml",
    "daskshard init data/ --recipe smartpixels --time-slices 0,19 > job.yaml",
    "daskshard init --schema > job.schema.json",
)


@click.command("init", cls=RecipeCommand, epilog=_EXAMPLES)
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@recipe_option
@click.option("--schema", is_flag=True, help="Print the JSON Schema of job files, for editors.")
def command(inputs: tuple[str, ...], recipe: str | None, schema: bool, **options: Any) -> None:
    """Print a short job file for your input files, to edit and then to build.

    INPUT is a file, a folder, a glob or a URL. The job builds as it is. Its comments list the
    input's fields, and suggest steps and a split that fit the first rows.
    """
    if schema and inputs:
        raise click.UsageError("--schema is the same for every input, so leave INPUT out.")
    if schema:
        click.echo(json.dumps(job_schema(), indent=2))
        return
    if not inputs:
        raise click.UsageError("Name your input files, as in: daskshard init data/ > job.yaml")
    job = recipe_job(recipe, inputs, options)
    found = job.source.locate()[0]
    survey, hints = survey_first(job.source, found), []
    if recipe in (None, "auto"):  # the other recipes' jobs are complete
        hints = _hints(job, Sample.of(job.source, survey, len(found)))
    text = job_text(job, _field_comments(survey), hints)
    click.echo(text.encode(), nl=False)  # UTF-8 in any locale


def _hints(job: Job, sample: Sample) -> list[Hint]:
    # With another dataset's statistics, only that dataset's steps will do.
    steps = step_hints(job, sample) if job.statistics_from is None else []
    return [*steps, *split_hints(job, sample)]


def _field_comments(survey: Survey) -> list[str]:
    lines = field_lines(survey.schema, inline)
    if len(lines) > _MOST_FIELDS + 1:
        lines = [*lines[:_MOST_FIELDS], "... and more, which `daskshard inspect` lists."]
    title = (
        "The first file has these fields. To read only some, list them as the source's `fields`."
    )
    return [title, *(f"  {line}" for line in lines)]
