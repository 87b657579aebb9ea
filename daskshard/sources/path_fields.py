"""Fields that a file's path gives to all its rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from daskshard.core.declarations import declaration
from daskshard.core.storage.files import File
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, UsageError
from daskshard.sources.files import natural_key
from daskshard.sources.walking import Found

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
# Only texts that a number spells back become numbers, so `007` stays text.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@declaration
class PathField:
    """An int64 field from a part of each file's path.

    Parameters
    ----------
    match
        A regular expression; the first group of its last match in the path is the file's tag.
    values
        The number for each tag. Files with another tag, or none, are left out with a warning.
        By default the tags are numbered from 0, in natural order.

    Examples
    --------
    >>> PathField(r"(cat|dog)_[0-9]+", {"cat": 0, "dog": 1}).tag("pets/dog_7.h5")
    'dog'
    """

    match: str
    values: dict[str, int] | None = None

    def __post_init__(self) -> None:
        try:
            groups = re.compile(self.match).groups
        except re.error as error:
            raise UsageError(f"{self.match!r} is no regular expression: {error}.") from None
        if not groups:
            raise UsageError(f"{self.match!r} needs a group in parentheses, for the tag.")

    def tag(self, path: str) -> str | None:
        """Return the tag in a path, or None if it has none."""
        matches = list(re.finditer(self.match, path))
        return matches[-1][1] if matches else None


class Constants(NamedTuple):
    """What one file's path gives: its input's `constants` and `null_constants`."""

    values: dict[str, Any]
    nulls: dict[str, bool]


def fields_from_paths(
    found: Sequence[Found], declared: dict[str, PathField], wanted: Sequence[str] | None
) -> tuple[dict[File, Constants], list[str]]:
    """Return the `key=value` folders and declared fields of each file that stays, and warnings."""
    kept = _folder_constants(found, wanted)
    warnings = []
    for name, field in declared.items():
        numbers = _tag_numbers(field, list(kept))
        others = [file for file in kept if file not in numbers]
        expected = listing(field.values) if field.values else field.match
        if not numbers:
            raise DaskshardError(
                f"No file's path gives {name!r} ({expected}): {listing(others, 3)}. "
                "Check the files' names.",
                file=others[0],
            )
        if others:
            warnings.append(
                f"Left out files whose path gives no {name!r} ({expected}): {listing(others, 50)}."
            )
        kept = {file: kept[file] for file in numbers}
        for file, constants in kept.items():
            constants.values[name] = np.int64(numbers[file])
            constants.nulls.pop(name, None)
    return kept, warnings


def _tag_numbers(field: PathField, files: Sequence[File]) -> dict[File, int]:
    """Return the number of each file's tag, for the files whose tag has one."""
    tags = {file: field.tag(str(file)) for file in files}
    ordered = sorted(set(filter(None, tags.values())), key=natural_key)
    numbers = field.values or {tag: number for number, tag in enumerate(ordered)}
    return {file: numbers[tag] for file, tag in tags.items() if tag is not None and tag in numbers}


def _folder_constants(
    found: Sequence[Found], wanted: Sequence[str] | None
) -> dict[File, Constants]:
    """Return every folder key for every file. A key that a file's path lacks is null there."""
    keys = {item.file: _folder_keys(item.relative) for item in found}
    constants = {file: Constants({}, {}) for file in keys}
    for name in dict.fromkeys(name for own in keys.values() for name in own):
        if wanted is not None and name not in wanted:
            continue
        texts = {file: own.get(name, _NULL_KEY) for file, own in keys.items()}
        known = [text for text in texts.values() if text != _NULL_KEY]
        integers = all(map(_INTEGER.fullmatch, known))
        for file, text in texts.items():
            null = text == _NULL_KEY
            if integers:
                constants[file].values[name] = np.int64(0 if null else text)
            else:
                constants[file].values[name] = b"" if null else text.encode()
            if len(known) < len(texts):
                constants[file].nulls[name] = null
    return constants


def _folder_keys(relative: str) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in relative.split("/")[:-1])
    return {unquote(name): unquote(value) for name, _, value in pairs if name and value}
