"""The job that a dataset was built by, as far as its manifest tells."""

from __future__ import annotations

from typing import Any

import pydantic

from daskshard.core.declarations import checker, explain
from daskshard.errors import DaskshardError
from daskshard.format.manifest import Manifest
from daskshard.job.job import Job
from daskshard.sources import AnySource, Data
from daskshard.sources.base import Source
from daskshard.sources.custom.source import NUMPY
from daskshard.steps.base import Step
from daskshard.steps.stored import Functions, StoredFunction, Withheld, stored_steps


class SlicedJob(Job):
    """A job whose steps are cut from those of its `statistics_from`, and need no comparing."""


def stored_job(manifest: Manifest, where: str, functions: Functions | None = None) -> Job:
    """Return the job, with the `stored_steps` as its own, and no `statistics_from`.

    Of the code that it names, in steps or as a reader, only `functions` are ever imported. A reader
    that isn't among them raises `Withheld` at once. URLs come without their secrets. `Data` holds
    no rows, unless it names a function that is handed in.
    """
    _require_whole(manifest, where, "filters", "split")
    steps = own_steps(manifest, where, functions)
    options = {k: v for k, v in manifest.origin.job.items() if k != "statistics_from"}
    derived = len(stored_option(manifest, where, "derive", list[Any], []))
    options |= {
        "source": stored_source(manifest, where, functions),
        "derive": steps[:derived],
        "steps": steps[derived:],
    }
    job: Job = _validated(options, Job, where)
    return job


def own_steps(manifest: Manifest, where: str, functions: Functions | None) -> tuple[Step, ...]:
    """Return the derived steps and then the others. The `functions` may hold a reader too."""
    only_reads = {_function_of(_source_options(manifest, where))} - {*_step_keys(manifest, where)}
    of_steps = {name: own for name, own in (functions or {}).items() if name not in only_reads}
    return stored_steps(manifest.steps, manifest.footprints, where, of_steps)


def stored_source(manifest: Manifest, where: str, functions: Functions | None = None) -> Source:
    """Return the source of `stored_job`."""
    _require_whole(manifest, where, "source")
    options, functions = _source_options(manifest, where), functions or {}
    name = _function_of(options)
    if options.get("type") == "data":
        given: Any = functions.get(name or "", {})
        options["data"] = given() if callable(given) else given
        data: Data = _validated(options, Data, where)
        return data
    if name is not None:
        if name not in functions:
            error = Withheld(f"The files of {where} are read by {name}, which wasn't handed in.")
            error.function = name
            raise error
        options |= {"read": functions[name], "folder": None}  # a dataset's folder isn't trusted
    source: Source = _validated(options, AnySource, where)
    return source


def stored_option(manifest: Manifest, where: str, name: str, hint: Any, default: Any) -> Any:
    """Return one option of the job, as the type `hint`."""
    job = manifest.origin.job
    return _validated(job[name], hint, where) if name in job else default


def named_functions(manifest: Manifest, where: str) -> list[str]:
    """Return the name among `Functions` of each of a user's functions that the job runs."""
    names = (_function_of(_source_options(manifest, where)), *_step_keys(manifest, where))
    return list(dict.fromkeys(filter(None, names)))


def _step_keys(manifest: Manifest, where: str) -> list[str]:
    steps = stored_steps(manifest.steps, manifest.footprints, where)
    return [step.key for step in steps if isinstance(step, StoredFunction)]


def _require_whole(manifest: Manifest, where: str, *options: str) -> None:
    """Refuse options that decide rows, and have lost a part of a URL to redaction."""
    for place in manifest.origin.hidden_options:
        if place.startswith(options):
            raise DaskshardError(
                f"{where} keeps the URL in its job's {place} without its query or password, so "
                "that job can't be run again from the dataset alone. Use the job itself."
            )


def _source_options(manifest: Manifest, where: str) -> dict[str, Any]:
    return dict(stored_option(manifest, where, "source", dict[str, Any], {}))


def _function_of(source: dict[str, Any]) -> str | None:
    """Return the name of the user's function that gives a source's rows, if one does."""
    if source.get("type") == "custom" and source.get("read") != NUMPY:
        return str(source.get("read"))
    if source.get("type") == "data" and ":" in str(source.get("data")):
        return str(source["data"])
    return None


def _validated(data: Any, hint: Any, where: str) -> Any:
    try:
        return checker(hint).validate_python(data)
    except pydantic.ValidationError as error:
        raise DaskshardError(
            f"{where} has a job that is damaged, or is of a newer daskshard: {explain(error, hint)}"
        ) from None
