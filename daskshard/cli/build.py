"""`daskshard build`."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

import click

import daskshard
from daskshard.cli.examples import examples
from daskshard.cli.function_option import asking_for_functions, function_option, handed_in
from daskshard.cli.recipe_options import RecipeCommand, given_options, recipe_job, recipe_option
from daskshard.cli.run_options import cluster_options, pop_cluster
from daskshard.core.storage.files import Folder
from daskshard.core.storage.urls import absolute, is_url
from daskshard.core.wording import printable
from daskshard.job.job import Job

_WITH_LIKE = ("fields", "batch_size")  # of the default recipe's options
_EXAMPLES = examples(
    "daskshard build job.yaml -o out --workers 8",
    "daskshard build trips.parquet -o out --standardize fare,trip_miles",
    "daskshard build data/ -o out --recipe smartpixels --time-slices 0,19",
    "daskshard build new.parquet --like out -o scored --fields fare",
)


@click.command("build", cls=RecipeCommand, epilog=_EXAMPLES)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("-o", "--output", metavar="OUT", help="Write the dataset to this folder or URL.")
@recipe_option
@click.option(
    "--like",
    metavar="DATASET",
    help="Prepare the input as that dataset was prepared, with its job and its statistics. The "
    "result has one split, in the input's order. With --fields, only those fields are written, so "
    "the input needs no labels.",
)
@click.option(
    "--no-filters",
    is_flag=True,
    help="With --like, write every row, even one that the dataset's filters would drop.",
)
@function_option
@click.option(
    "--dry-run", is_flag=True, help="Print the plan from the files' headers, and write nothing."
)
@click.option(
    "--overwrite", is_flag=True, help="Replace the dataset in OUT, once the new one is complete."
)
@click.option("--append", is_flag=True, help="Add new input files to the dataset in OUT.")
@click.option(
    "--row-id",
    metavar="NAME",
    help="Add an int64 field of this name, which numbers the input's rows.",
)
@click.option(
    "--skip-bad-files",
    type=click.IntRange(min=0),
    metavar="N",
    help="Leave out up to N files that can't be read. The manifest names each.",
)
@click.option("--quiet", is_flag=True, help="Show warnings and errors only.")
@cluster_options
@click.option(
    "--performance-report", metavar="FILE", help="Save Dask's performance report as this HTML file."
)
def command(
    inputs: tuple[str, ...],
    output: str | None,
    recipe: str | None,
    like: str | None,
    no_filters: bool,
    functions: tuple[str, ...],
    dry_run: bool,
    overwrite: bool,
    append: bool,
    row_id: str | None,
    skip_bad_files: int | None,
    quiet: bool,
    performance_report: str | None,
    **options: Any,
) -> None:
    """Turn input files, or a job file, into a dataset.

    INPUT is a file, a folder, a glob or a URL. It may also be one job file that ends in .yaml,
    such as `daskshard init` prints. To finish an interrupted build, run the same command again.
    """
    cluster = pop_cluster(options)
    if output is None and (append or not dry_run):
        raise click.UsageError("Name the dataset's folder with -o OUT.")
    if like is None:
        if functions:
            raise click.UsageError(
                "--function needs --like. Leave it out: a job runs the functions that it names."
            )
        if no_filters:
            raise click.UsageError(
                "--no-filters needs --like. Take a job's filters out of its file."
            )
        job = _own_job(inputs, recipe, options)
    else:
        _check_like(like, inputs, output, recipe, options)
        given = given_options(options) | {"no_filters": no_filters}
        job = _like_job(like, inputs, functions, skip_bad_files or 0, given)
    if skip_bad_files is not None:
        job = dataclasses.replace(job, skip_bad_files=skip_bad_files)
    if row_id is not None:
        job = dataclasses.replace(job, row_id=row_id)
    if output is None or dry_run:
        click.echo(_plan_for(job, output, append) if output else daskshard.plan(job))
        return
    daskshard.build(
        job,
        output,
        overwrite=overwrite,
        append=append,
        quiet=quiet,
        cluster=cluster,
        performance_report=performance_report,
    )


def _plan_for(job: Job, output: str, append: bool) -> str:
    from daskshard.engine.output.goal import Goal
    from daskshard.format.manifest import Manifest
    from daskshard.planning.appending import new_inputs
    from daskshard.planning.dry_run import plan_inputs
    from daskshard.planning.origin import origin_of

    job.source.refresh()
    (inputs, warnings), folder = job.source.locate(), Folder(absolute(output))
    base = None
    if append:
        goal = Goal(job, origin_of(job, inputs), overwrite=False, append=True)
        if isinstance(found := goal.find(folder), Manifest):
            return printable(f"{folder} is up to date.")
        if base := found:
            inputs = new_inputs(job, base, goal.origin, inputs)
    return str(plan_inputs(job, inputs, warnings, base, folder))


def _is_job_file(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml"))


def _own_job(inputs: tuple[str, ...], recipe: str | None, options: dict[str, Any]) -> Job:
    if not any(map(_is_job_file, inputs)):
        return recipe_job(recipe, inputs, options)
    if len(inputs) > 1 or recipe or given_options(options):
        raise click.UsageError(
            "A job file takes no other input or recipe option. Put the change in the file."
        )
    return daskshard.read_job(inputs[0])


def _check_like(
    like: str,
    inputs: tuple[str, ...],
    output: str | None,
    recipe: str | None,
    options: dict[str, Any],
) -> None:
    others = ["a job file" for path in inputs if _is_job_file(path)]
    others += ["--recipe"] if recipe else []
    others += [
        f"--{name.replace('_', '-')}" for name in given_options(options) if name not in _WITH_LIKE
    ]
    if others:
        raise click.UsageError(
            f"--like takes the job from its dataset, so {others[0]} doesn't go with it. Of a "
            "recipe's options, only --fields and --batch-size do."
        )
    if output is not None and _resolved(output) == _resolved(like):
        raise click.UsageError(
            "-o names the dataset of --like. Choose another folder, or to add files to that "
            "dataset, give its own job with --append."
        )


def _resolved(path: str) -> str:
    location = absolute(path)
    return location if is_url(location) else os.path.realpath(location)


def _like_job(
    like: str,
    inputs: tuple[str, ...],
    functions: tuple[str, ...],
    skip_bad_files: int,
    options: dict[str, Any],
) -> Job:
    from daskshard.inference.like import Model, like_job

    model = Model.at(like)
    handed = handed_in(functions, model.manifest, model.where)
    with asking_for_functions():
        return like_job(model, inputs, functions=handed, skip_bad_files=skip_bad_files, **options)
