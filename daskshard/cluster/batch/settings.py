"""dask-jobqueue's configuration, from Dask's usual places and from a file."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import dask
import yaml
from dask.utils import parse_bytes

from daskshard.cluster.batch.jobqueue import default_settings
from daskshard.core.storage.files import read_file
from daskshard.core.wording import suggestion
from daskshard.errors import UsageError

_SIZE_LIMIT = 2**20
_EXAMPLE = {"cores": 4, "memory": "16GB", "disk": "4GB"}


@contextlib.contextmanager
def configured(kind: str, file: str | None) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield a batch system's settings, and the file's other sections, which hold in the block."""
    defaults = _dashed(default_settings(kind))
    settings = _dashed(dask.config.get(f"jobqueue.{kind}"))
    other_sections: dict[str, Any] = {}
    if file:
        own, other_sections = _read(kind, file)
        _check_names_and_types(kind, own, defaults, file)
        settings |= own
    _check_sizes(kind, settings, file)
    usual_sections = {name: dask.config.get(name, {}) for name in other_sections}
    with dask.config.set(dask.config.merge(usual_sections, other_sections)):
        yield settings, other_sections


def _dashed(settings: dict[Any, Any]) -> dict[str, Any]:
    return {str(name).replace("_", "-"): value for name, value in settings.items()}


def _read(kind: str, file: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a file's settings for a batch system, and its sections other than `jobqueue`."""
    content = read_file(file, _SIZE_LIMIT)
    try:
        data = yaml.safe_load(content)
        own = _dashed(data.pop("jobqueue")[kind])
    except yaml.YAMLError as error:
        raise UsageError(f"{file} is not valid YAML: {error}", file=file) from None
    except (AttributeError, KeyError, TypeError):
        raise UsageError(
            f"{file} has no settings for {kind}. They look like this:\n{_example(kind)}", file=file
        ) from None
    if own.get("walltime") is not None:  # YAML reads an unquoted 1:00:00 as the number 3600
        texts = yaml.load(content, yaml.BaseLoader)["jobqueue"][kind]
        own["walltime"] = texts.get("walltime", own["walltime"])
    return own, data


def _check_names_and_types(
    kind: str, own: dict[str, Any], defaults: dict[str, Any], file: str
) -> None:
    for name, value in own.items():
        if name not in defaults:
            hint = suggestion(name, defaults)
            raise UsageError(f"{file}: {kind} has no setting {name!r}. {hint}", file=file)
        default = defaults[name]
        if isinstance(default, list | dict) and type(value) is not type(default):
            form = "list" if isinstance(default, list) else "mapping"
            raise UsageError(f"{file}: {name} must be a {form}, not {value!r}.", file=file)


def _sizes_in_bytes(kind: str) -> list[str]:
    return ["memory", "disk"] if kind == "htcondor" else ["memory"]


def _needed(kind: str) -> list[str]:
    return ["cores", *_sizes_in_bytes(kind)]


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
    for name in _sizes_in_bytes(kind):
        if not _is_size(size := settings[name]):
            raise UsageError(f"jobqueue.{kind}: {name} must be a size such as 16GB, not {size!r}.")


def _is_size(value: Any) -> bool:
    """Tell whether a value is a size of at least a MiB: a smaller one has lost its unit."""
    try:
        return parse_bytes(value) >= 2**20
    except (ValueError, AttributeError):
        return False
