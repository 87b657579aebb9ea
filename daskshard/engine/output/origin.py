"""What a dataset is made from, and how that differs between two builds."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from daskshard.core.declarations import as_data
from daskshard.core.storage.files import read_file
from daskshard.core.storage.urls import redact
from daskshard.core.wording import listing
from daskshard.format.manifest import Origin
from daskshard.job.job import Job
from daskshard.planning.planner import read_statistics
from daskshard.planning.row_lists import SIZE_LIMIT
from daskshard.sources.base import Input


def origin_of(job: Job, inputs: Sequence[Input]) -> Origin:
    dependencies = job.source.dependencies()
    for step in job.steps:
        dependencies |= step.dependencies()
    for path in job.split.rows.values() if job.split else ():
        dependencies[path] = hashlib.sha256(read_file(path, SIZE_LIMIT)).hexdigest()
    if job.statistics_from is not None:
        statistics = json.dumps(as_data(read_statistics(job)))
        dependencies[job.statistics_from] = hashlib.sha256(statistics.encode()).hexdigest()
    return Origin(
        _redacted(as_data(job)),
        {str(file): (file.size, file.version) for input in inputs for file in input.files},
        _redacted(dependencies),
    )


def _redacted(data: Any) -> Any:
    if isinstance(data, dict):
        return {_redacted(key): _redacted(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_redacted, data))
    return redact(data) if isinstance(data, str) else data


def changes(old: Origin, new: Origin) -> list[str]:
    """What differs, in words; nothing if the two give the same dataset."""
    # The paths as they were typed don't matter: the files that they give do.
    before, after = (
        {**origin.job, "source": {**origin.job.get("source", {}), "paths": None}}
        for origin in (old, new)
    )
    found = list(_differences("", before, after))
    groups = {
        "new input": [path for path in new.inputs if path not in old.inputs],
        "input no longer read": [path for path in old.inputs if path not in new.inputs],
        "changed input": [
            path
            for was, now in ((old.inputs, new.inputs), (old.dependencies, new.dependencies))
            for path in now
            if path in was and was[path] != now[path]
        ],
    }
    found += [f"{what} {listing(paths, 3)}" for what, paths in groups.items() if paths]
    return found or ["the order of the inputs"] * (list(old.inputs) != list(new.inputs))


def _differences(place: str, old: Any, new: Any) -> Iterator[str]:
    if place == "batches" or place == "layout":
        old, new = old or {}, new or {}
    if isinstance(old, dict) and isinstance(new, dict):
        if old == new and list(old) != list(new) and place.startswith("split."):
            yield f"the order of {place}"
        for key in {**old, **new}:
            yield from _differences(f"{place}.{key}".lstrip("."), old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list) and _kinds(old) == _kinds(new):
        for number, (kind, *pair) in enumerate(zip(_kinds(old), old, new, strict=True)):
            yield from _differences(f"{place}[{kind or number}]", *pair)
    elif old != new:
        yield f"{place} was {_short(old)}, now {_short(new)}"


def _kinds(items: list[Any]) -> list[Any]:
    return [item.get("type") if isinstance(item, dict) else None for item in items]


def _short(value: Any) -> str:
    if isinstance(value, list) and any(_kinds(value)):
        return f"[{listing(_kinds(value))}]"
    return "the default" if value is None else f"{json.dumps(value):.80}"
