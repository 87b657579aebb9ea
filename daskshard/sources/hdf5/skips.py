"""A JSON file of rows to leave out: lists, under as many levels of keys as it takes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from daskshard.core.storage.files import read_file
from daskshard.core.storage.urls import redact
from daskshard.errors import DaskshardError

LIST_LIMIT = 16 * 2**20


class _Pairs(list[tuple[str, Any]]):
    """An object's entries. Those of a key that comes twice all count."""


def spelled(value: object) -> str:
    """Return one text for a number however it is written, since JSON's keys are text."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    whole = re.fullmatch(r"\s*(-?\d{1,30})(\.0*)?\s*", text)
    return str(int(whole[1])) if whole else text


def read_skips(path: str, levels: Sequence[str]) -> dict[tuple[str, ...], None]:
    """Return each listed row's keys and item, in the file's order."""
    content = read_file(path, LIST_LIMIT)
    form = f"[{levels[-1].strip('{}')}, ...]"
    for level in reversed(levels[:-1]):
        form = f"{{{level.strip('{}')}: {form}}}"
    try:
        return dict.fromkeys(_entries(json.loads(content, object_pairs_hook=_Pairs), len(levels)))
    except (ValueError, RecursionError) as error:
        raise DaskshardError(
            f"{redact(path)}: {error}. Write it as JSON: {form}.", file=redact(path)
        ) from None


def _entries(data: Any, depth: int, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    last = len(keys) == depth - 1
    if last and type(data) is list and all(type(item) in (str, int, float) for item in data):
        yield from ((*keys, spelled(item)) for item in data)
    elif not last and isinstance(data, _Pairs):
        for key, inner in data:
            yield from _entries(inner, depth, (*keys, spelled(key)))
    else:
        expected = "a list of numbers or texts" if last else "an object"
        raise ValueError(f"{expected} was expected at {' > '.join(keys) or 'the top'}")
