"""Fields that a file's path gives to all its rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np

from daskshard.core.declarations import declaration
from daskshard.core.schema import ROW_MARK
from daskshard.core.storage.files import File
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, UsageError
from daskshard.sources.files import Found, natural_key

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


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
        matches = list(re.finditer(self.match, path))
        return matches[-1][1] if matches else None


def fields_from_paths(
    found: Sequence[Found], declared: dict[str, PathField], wanted: Sequence[str] | None
) -> tuple[list[tuple[File, dict[str, Any]]], list[str]]:
    """Each file that stays, with its declared fields and `key=value` folders; and warnings."""
    constants = _folder_keys(found, wanted)
    kept = {item.file: fields for item, fields in zip(found, constants, strict=True)}
    notes = []
    for name, field in declared.items():
        tags = {file: field.tag(str(file)) for file in kept}
        ordered = sorted(set(filter(None, tags.values())), key=natural_key)
        numbers = field.values or {tag: number for number, tag in enumerate(ordered)}
        expected = listing(field.values) if field.values else field.match
        if others := [file for file, tag in tags.items() if tag not in numbers]:
            if len(others) == len(kept):
                raise DaskshardError(
                    f"No file's path gives {name!r} ({expected}): {listing(others, 3)}. "
                    "Check the files' names."
                )
            notes.append(
                f"Left out files whose path gives no {name!r} ({expected}): {listing(others, 50)}."
            )
        kept = {
            file: {**kept[file], name: np.int64(numbers[tag])}
            for file, tag in tags.items()
            if tag is not None and tag in numbers
        }
    return list(kept.items()), notes


def _folder_keys(found: Sequence[Found], wanted: Sequence[str] | None) -> list[dict[str, Any]]:
    keys = [
        {
            unquote(name): unquote(value)
            for name, _, value in (part.partition("=") for part in item.relative.split("/")[:-1])
            if name and value and (wanted is None or unquote(name) in wanted)
        }
        for item in found
    ]
    constants: list[dict[str, Any]] = [{} for _ in found]
    for name in dict.fromkeys(name for own in keys for name in own):
        texts = [own.get(name, _NULL_KEY) for own in keys]
        known = [text for text in texts if text != _NULL_KEY]
        # Only texts that a number spells back become numbers, so `007` stays text.
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in known)
        for fields, text in zip(constants, texts, strict=True):
            missing = text == _NULL_KEY
            if whole:
                fields[name] = np.int64(0 if missing else text)
            else:
                fields[name] = b"" if missing else text.encode()
            if len(known) < len(texts):
                fields[name + ROW_MARK] = np.bool_(missing)
    return constants
