"""dask-jobqueue's configuration, from Dask's usual places and from a file."""

from __future__ import annotations

import contextlib
import importlib
import signal
from collections.abc import Iterator
from typing import Any

import dask
import yaml
from dask.utils import parse_bytes

from daskshard.core.storage.files import read_file
from daskshard.core.wording import suggestion
from daskshard.errors import UsageError

_SIZE_LIMIT = 2**20
_EXAMPLE = {"cores": 4, "memory": "16GB", "disk": "4GB"}


@contextlib.contextmanager
def configured(kind: str, file: str | None) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """A batch system's settings, and the file's other sections, which hold within the block."""
    _import_jobqueue()
    usual = _dashed(dask.config.get(f"jobqueue.{kind}"))
    own, rest = _read(kind, file) if file else ({}, {})
    known = _dashed(next(d["jobqueue"][kind] for d in dask.config.defaults if "jobqueue" in d))
    for name, value in own.items():
        if name not in known:
            raise UsageError(f"{file}: {kind} has no setting {name!r}. {suggestion(name, known)}")
        if isinstance(known[name], (list, dict)) and type(value) is not type(known[name]):
            form = "list" if isinstance(known[name], list) else "mapping"
            raise UsageError(f"{file}: {name} must be a {form}, not {value!r}.")
    settings = usual | own
    _check_sizes(kind, settings, file)
    merged = dask.config.merge({name: dask.config.get(name, {}) for name in rest}, rest)
    with dask.config.set(merged):
        yield settings, rest


def _import_jobqueue() -> None:
    """Its import makes Ctrl-C exit with status 0, and for that reason fails in a thread."""
    set_handler = signal.signal
    signal.signal = lambda *_: None  # type: ignore[assignment]
    try:
        importlib.import_module("dask_jobqueue")
    finally:
        signal.signal = set_handler


def _dashed(settings: dict[Any, Any]) -> dict[str, Any]:
    return {str(name).replace("_", "-"): value for name, value in settings.items()}


def _read(kind: str, file: str) -> tuple[dict[str, Any], dict[str, Any]]:
    content = read_file(file, _SIZE_LIMIT)
    try:
        data = yaml.safe_load(content)
        own = _dashed(data.pop("jobqueue")[kind])
    except yaml.YAMLError as error:
        raise UsageError(f"{file} is no valid YAML: {error}") from None
    except (AttributeError, KeyError, TypeError):
        raise UsageError(
            f"{file} has no settings for {kind}. They look like this:\n{_example(kind)}"
        ) from None
    if own.get("walltime") is not None:  # YAML reads an unquoted 1:00:00 as the number 3600
        texts = yaml.load(content, yaml.BaseLoader)["jobqueue"][kind]
        own["walltime"] = texts.get("walltime", own["walltime"])
    return own, data


def _needed(kind: str) -> list[str]:
    return ["cores", "memory"] + ["disk"] * (kind == "htcondor")


def _example(kind: str) -> str:
    lines = [f"      {name}: {_EXAMPLE[name]}" for name in _needed(kind)]
    return "\n".join(["  jobqueue:", f"    {kind}:", *lines])


def _check_sizes(kind: str, settings: dict[str, Any], file: str | None) -> None:
    if missing := [name for name in _needed(kind) if settings[name] is None]:
        raise UsageError(
            f"Set each job's {' and '.join(missing)}, in "
            f"{file or 'a file that you name with --cluster-config'}:\n{_example(kind)}"
        )
    cores, processes = settings["cores"], settings["processes"] or 1
    if not (isinstance(cores, int) and isinstance(processes, int) and 1 <= processes <= cores):
        raise UsageError(
            f"jobqueue.{kind}: cores and processes must be whole numbers, with a core for each "
            f"process; they are {cores!r} and {processes!r}."
        )
    for name in _needed(kind)[1:]:
        with contextlib.suppress(ValueError, AttributeError):
            if parse_bytes(settings[name]) >= 2**20:
                continue
        raise UsageError(f"jobqueue.{kind}: {name} is a size such as 16GB, not {settings[name]!r}.")
