"""What a dataset is made from, and how that differs between two builds."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from daskshard.core.declarations import as_data
from daskshard.core.storage.files import read_file
from daskshard.core.storage.urls import is_url, redact
from daskshard.core.storage.waiting import side_by_side
from daskshard.core.wording import listing
from daskshard.format.manifest import Origin
from daskshard.job.job import Job, steps_of
from daskshard.planning.adoption import taken_data
from daskshard.planning.row_lists import SIZE_LIMIT
from daskshard.sources.base import Input

_UNSET = object()
_BOUND = re.compile(r"\.(above|at_least|below|at_most)$")
# The mappings whose order decides splits or fields, or is seen by a user's function.
_ORDERED = re.compile(r"^split\.|^source\.(path_fields|tensors|variables)$|\.options[.\[]")


def origin_of(job: Job, inputs: Sequence[Input]) -> Origin:
    """Return all that decides a job's dataset, in a form that holds no password or signature."""
    dependencies = list(_dependencies(job))
    data = as_data(job)
    # A location's signature may be renewed, since what it holds is compared. In any other text,
    # such as a filter's value, the part that redaction hides matters.
    locations = {redact(name) for name, _ in dependencies}
    hidden_options = {
        place: _digest(text.encode())
        for place, text in _texts("", _without_paths(data))
        if redact(text) != text and redact(text) not in locations
    }
    versions = _versions(inputs)
    if job.skip_bad_files:  # a file that was skipped as closed to us is repaired with no new time
        are_open = side_by_side(_is_open, (path for path, _ in versions), remote=False)
        versions = [
            (path, (size, version if is_open else "closed"))
            for (path, (size, version)), is_open in zip(versions, are_open, strict=True)
        ]
    return Origin(
        _redacted(data),
        _by_name(versions),
        dict(zip(_names(dependencies), (digest for _, digest in dependencies), strict=True)),
        hidden_options,
    )


def _is_open(path: str) -> bool:
    return is_url(path) or os.access(path, os.R_OK)


def input_names(inputs: Sequence[Input]) -> dict[str, str]:
    """Return the name that each file has among an origin's inputs, by its location."""
    versions = _versions(inputs)
    return dict(zip((location for location, _ in versions), _names(versions), strict=True))


def input_versions(inputs: Sequence[Input]) -> dict[str, tuple[int, str]]:
    """Return each file's size and version, as an origin's inputs have them."""
    return _by_name(_versions(inputs))


def _by_name(versions: list[tuple[str, tuple[int, str]]]) -> dict[str, tuple[int, str]]:
    return dict(zip(_names(versions), (version for _, version in versions), strict=True))


def _versions(inputs: Sequence[Input]) -> list[tuple[str, tuple[int, str]]]:
    return [
        (location, (size, version or _hidden_part(location)))
        for input in inputs
        for location, size, version in input.versions()
    ]


def _dependencies(job: Job) -> Iterator[tuple[str, str]]:
    """Yield the name and digest of each thing besides the inputs that the job reads or runs."""
    for part in (job.source, *steps_of(job)):
        yield from part.dependencies().items()
    if job.split:
        for path in job.split.rows.values():
            yield path, _digest(read_file(path, SIZE_LIMIT))
    if job.statistics_from is not None:
        yield job.statistics_from, _digest(json.dumps(taken_data(job)).encode())


def _names(entries: Iterable[tuple[str, Hashable]]) -> list[str]:
    """Return the entries' redacted names, which are numbered where one has several values.

    Two lambdas have one name, and so have two URLs that differ only in their query.
    """
    listed = [(redact(name), value) for name, value in entries]
    values = defaultdict(set)
    for name, value in listed:
        values[name].add(value)
    names, seen = [], defaultdict[str, int](int)
    for name, _ in listed:
        seen[name] += 1
        names.append(name if len(values[name]) == 1 else f"{name} (number {seen[name]})")
    return names


def _hidden_part(location: str) -> str:
    """Stand in for the version of a file that has none: its query may be what picks it."""
    query = location.partition("?")[2]
    return _digest(query.encode()) if query and redact(location) != location else ""


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _without_paths(job: dict[str, Any]) -> dict[str, Any]:
    """Leave out the paths as typed, and how many files may be bad: only the files matter."""
    return {**job, "source": {**job.get("source", {}), "paths": None}, "skip_bad_files": None}


def _texts(place: str, data: Any) -> Iterator[tuple[str, str]]:
    """Yield each text in JSON data, keys too, with its place."""
    if isinstance(data, dict):
        for number, (key, value) in enumerate(data.items()):
            yield f"{place}, key {number + 1}", str(key)
            yield from _texts(f"{place}.{redact(str(key))}".lstrip("."), value)
    elif isinstance(data, list):
        for number, item in enumerate(data):
            yield from _texts(f"{place}[{number}]", item)
    elif isinstance(data, str):
        yield place, data


def _redacted(data: Any) -> Any:
    if isinstance(data, dict):
        return {_redacted(key): _redacted(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_redacted, data))
    return redact(data) if isinstance(data, str) else data


def changes(old: Origin, new: Origin) -> list[str]:
    """Say in words what differs; nothing if the two give the same dataset."""
    found = list(_differences("", _without_paths(old.job), _without_paths(new.job)))
    groups = {
        "new input": [name for name in new.inputs if name not in old.inputs],
        "input no longer read": [name for name in old.inputs if name not in new.inputs],
        "changed input": [
            *(name for name in _unequal(old.inputs, new.inputs) if name in old.inputs),
            # A new option brings new dependencies, which then need no word of their own.
            *(n for n in _unequal(old.dependencies, new.dependencies) if n in old.dependencies),
        ],
    }
    found += [f"{what} {listing(names, 3)}" for what, names in groups.items() if names]
    if found:
        return found
    if names := _unequal(old.dependencies, new.dependencies):
        return [f"{listing(names, 3)} has changed, or the dataset keeps too little of it to tell"]
    if old.hidden_options != new.hidden_options:
        places = _unequal(old.hidden_options, new.hidden_options) or old.hidden_options
        return [f"the URL in {listing(places, 3)} may differ in its query or password"]
    return [] if list(old.inputs) == list(new.inputs) else ["the order of the inputs"]


def differs_only_in_inputs(old: Origin, new: Origin) -> bool:
    """Tell whether two are one job, though files may have changed, come or gone in between."""
    has_shared_input = not old.inputs.keys().isdisjoint(new.inputs)
    return has_shared_input and not changes(replace(old, inputs=new.inputs), new)


def _unequal(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Return the names in `new` that `old` lacks, or has another value for."""
    return [name for name, value in new.items() if old.get(name) != value]


def _differences(place: str, old: Any, new: Any) -> Iterator[str]:
    if place in ("batches", "layout"):
        old, new = ({} if side is _UNSET else side for side in (old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        if old == new and list(old) != list(new) and _ORDERED.search(place):
            yield f"the order of {place}"
        for key in {**old, **new}:
            inner = f"{place}.{key}".lstrip(".")
            yield from _differences(inner, old.get(key, _UNSET), new.get(key, _UNSET))
    elif isinstance(old, list) and isinstance(new, list) and _kinds(old) == _kinds(new):
        for number, (kind, *pair) in enumerate(zip(_kinds(old), old, new, strict=True)):
            yield from _differences(f"{place}[{kind or number}]", *pair)
    elif (
        place.startswith("filters[")
        and type(old) is int
        and new == f"{old:04}"
        and _BOUND.search(place)
    ):
        return  # four digits that were given as text stay text now, since they may be a year
    elif old != new or repr(old) != repr(new):  # to Python, 1, 1.0 and True are equal
        yield f"{place} was {_short(old)}, now {_short(new)}"


def _kinds(items: list[Any]) -> list[Any]:
    return [item.get("type") if isinstance(item, dict) else None for item in items]


def _short(value: Any) -> str:
    if isinstance(value, list) and any(_kinds(value)):
        return f"[{listing(_kinds(value))}]"
    return "the default" if value is _UNSET else f"{json.dumps(value):.80}"
