"""Fields that a file's path gives to all its rows."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from daskshard.core.declarations import declaration
from daskshard.core.meaning.meaning import Meaning, Meanings, Numbering
from daskshard.core.storage.files import File
from daskshard.core.storage.urls import redact
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, UsageError
from daskshard.sources.files import natural_key
from daskshard.sources.walking import Found

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
# Only texts that a number spells back become numbers, so `007` stays text.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
WHOLE_NUMBER = re.compile(r"[-+]?\d{1,4000}")  # `int` refuses longer texts


@declaration
class PathField:
    """An int64 field from a part of each file's path.

    Parameters
    ----------
    match
        A regular expression with a group in parentheses. The text that the group matches is the
        file's tag. If the expression matches the path several times, the last match counts.
    values
        The number for each tag. Files with another tag, or none, are left out with a warning.
        By default the tags are numbered from 0, in natural order.
    numbers
        Give each tag its own number: ``012`` gives 12. Every tag must be a whole number.

    Examples
    --------
    >>> PathField(r"(cat|dog)_[0-9]+", {"cat": 0, "dog": 1}).tag("pets/dog_7.h5")
    'dog'
    """

    match: str
    values: dict[str, int] | None = None
    _: KW_ONLY
    numbers: bool = False

    def __post_init__(self) -> None:
        if self.numbers and self.values:
            raise UsageError("`values` and `numbers` can't be used together. Give one of them.")
        for tag, number in (self.values or {}).items():
            if not -(2**63) <= number < 2**63:
                raise UsageError(
                    f"`values` gives {tag!r} the number {number}, which doesn't fit in int64."
                )
        try:
            groups = re.compile(self.match).groups
        except re.error as error:
            raise UsageError(f"{self.match!r} isn't a regular expression: {error}.") from None
        if not groups:
            raise UsageError(f"{self.match!r} needs parentheses around the part to take.")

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
    kept = _folder_constants({item.file: _folder_keys(item.relative) for item in found}, wanted)
    warnings = []
    for name, field in declared.items():
        tags = {file: field.tag(str(file)) for file in kept}
        if field.numbers:
            _require_numbers(name, tags)
        numbering = _numbering(field, tags.values())
        if field.numbers:
            warnings += _warn_of_shared_number(name, numbering)
        numbers = {file: numbering[tag] for file, tag in tags.items() if tag in numbering}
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


def tag_meanings(declared: dict[str, PathField], paths: Sequence[str]) -> Meanings:
    """Return the tags that each field's numbers stand for, if these are all the files found."""
    numberings = {}
    for name, field in declared.items():
        tags = {path: field.tag(redact(path)) for path in paths}
        numberings[name] = _numbering(field, tags.values())
        known = field.values or set(filter(None, tags.values()))
        paths = [path for path, tag in tags.items() if tag in known]
    return numbered_tags(declared, numberings)


def numbered_tags(
    declared: dict[str, PathField], numberings: Mapping[str, Mapping[str, int]]
) -> Meanings:
    """Return the fields' tags as classes: the job's own `values`, or else the numbers given."""
    meanings = {}
    for name, field in declared.items():
        if numbering := field.values or numberings[name]:
            classes = sorted(numbering.items(), key=lambda pair: pair[1])
            fixed = field.numbers or bool(field.values)
            meanings[name] = Meaning(classes=tuple(classes), fixed_numbers=fixed)
    return meanings


def spelled_classes(meaning: Meaning) -> Numbering:
    """Return the classes whose names are whole numbers, as `numbers=True` would number them."""
    return tuple((name, int(name)) for name, _ in meaning.classes if WHOLE_NUMBER.fullmatch(name))


def holds_own_numbers(meaning: Meaning) -> bool:
    """Tell whether a field's classes are tags that the job takes for the numbers they spell."""
    return meaning.fixed_numbers and spelled_classes(meaning) == meaning.classes != ()


def _numbering(field: PathField, tags: Iterable[str | None]) -> dict[str, int]:
    """Return the number of each tag that has one."""
    ordered = sorted(set(filter(None, tags)), key=natural_key)
    if field.numbers:
        return {tag: int(tag) for tag in ordered}
    return field.values or {tag: rank for rank, tag in enumerate(ordered)}


def _require_numbers(name: str, tags: dict[File, str | None]) -> None:
    for file, tag in tags.items():
        if tag and not (WHOLE_NUMBER.fullmatch(tag) and -(2**63) <= int(tag) < 2**63):
            cause = "too large for int64" if WHOLE_NUMBER.fullmatch(tag) else "not a whole number"
            raise DaskshardError(
                f"{file}: its tag for {name!r} is {tag!r}, which is {cause}. "
                "Change the pattern's group, or leave out `numbers=True`.",
                file=file,
            )


def _warn_of_shared_number(name: str, numbering: dict[str, int]) -> list[str]:
    first_tags: dict[int, str] = {}
    for tag, number in numbering.items():
        if (first := first_tags.setdefault(number, tag)) != tag:
            return [
                f"The tags {first} and {tag} in the paths both give {name!r} the number {number}. "
                "If they differ, give its PathField `values` in the place of `numbers=True`."
            ]
    return []


def retyped(files: dict[File, Constants], declared: Collection[str]) -> dict[File, Constants]:
    """Return the constants of the files that are left, as if the others had never had a say."""
    keys = {
        file: {
            name: value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
            for name, value in own.values.items()
            if name not in declared and not own.nulls.get(name)
        }
        for file, own in files.items()
    }
    kept = _folder_constants(keys, None)
    for file, own in files.items():
        kept[file].values.update({name: own.values[name] for name in declared})
    return kept


def _folder_constants(
    keys: dict[File, dict[str, str]], wanted: Sequence[str] | None
) -> dict[File, Constants]:
    """Return every folder key for every file. A key that a file's path lacks is null there."""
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
                constants[file].values[name] = (
                    b"" if null else text.encode(errors="surrogateescape")
                )
            if len(known) < len(texts):
                constants[file].nulls[name] = null
    return constants


def _folder_keys(relative: str) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in relative.split("/")[:-1])
    # A field's name must be UTF-8, while its values may be any bytes.
    return {
        unquote(name.encode(errors="surrogateescape")): unquote(value, errors="surrogateescape")
        for name, _, value in pairs
        if name and value
    }
