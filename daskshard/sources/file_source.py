"""Sources whose inputs are files, which paths, folders and globs name."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

from daskshard.core.declarations import Locations, Names, declaration
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.missing import flatten_schema
from daskshard.core.storage.files import File
from daskshard.core.storage.urls import redact
from daskshard.core.storage.waiting import side_by_side
from daskshard.sources.base import ChangedInput, Input, Source
from daskshard.sources.files import Search, find_files
from daskshard.sources.kinds import Kind
from daskshard.sources.path_fields import (
    Constants,
    PathField,
    fields_from_paths,
    numbered_tags,
    retyped,
)
from daskshard.sources.walking import Found, Listings


@dataclass(frozen=True)
class FileInput(Input):
    """Files that give rows together; mostly one."""

    files: tuple[File, ...]

    def __str__(self) -> str:
        return str(self.files[0])

    def versions(self) -> list[tuple[str, int, str]]:
        return [(file.path, file.size, file.version) for file in self.files]

    def check_unchanged(self) -> None:
        side_by_side(_check_unchanged, self.files, remote=False)  # mostly too few for threads


def _check_unchanged(file: File) -> None:
    if file.witness and File.find(file.witness.path) != file.witness:
        raise ChangedInput(file)


def with_files(input: Input, files: Collection[File]) -> FileInput:
    """Return an input of other files, with the same constants."""
    return FileInput(tuple(files), constants=input.constants, null_constants=input.null_constants)


@declaration
class FileSource(Source):
    """The options that all sources of files have.

    Parameters
    ----------
    paths
        Files, folders, globs or fsspec URLs. A list keeps its own order.
    fields
        The fields to read; by default, all.
    pattern
        A glob that picks files within each folder. By default, every data file at any depth.
    order
        How a folder's or a glob's files are sorted: ``natural`` puts ``part.2`` before
        ``part.10``, and ``text`` after it.
    path_fields
        Fields that come from each file's path.
    """

    paths: Locations
    fields: Names | None = None
    _: KW_ONLY
    pattern: str | None = None
    order: Literal["natural", "text"] = "natural"
    path_fields: dict[str, PathField] = dataclasses.field(default_factory=dict)

    kind: ClassVar[Kind]

    def locate(self) -> tuple[list[Input], list[str]]:
        search = self._find()
        kept, untagged = fields_from_paths(search.found, self.path_fields, self.fields)
        inputs: list[Input] = [
            FileInput((file,), constants=own.values, null_constants=own.nulls)
            for file, own in kept.items()
        ]
        return inputs, search.warnings() + untagged

    def _find(self) -> Search:
        """Find the data files."""
        listings: Listings = {}
        search = find_files(self.paths, self.kind, self.pattern, self.order, listings)
        found, superseded = self._current(search.found, listings)
        return Search(found, search.skipped, search.other_warnings + superseded)

    def without(self, inputs: Sequence[Input], bad: Collection[str]) -> list[Input]:
        good = super().without(inputs, bad)
        before = {one.files[0]: Constants(one.constants, one.null_constants) for one in good}
        after = retyped(before, self.path_fields).values()
        return [
            dataclasses.replace(one, constants=own.values, null_constants=own.nulls)
            for one, own in zip(good, after, strict=True)
        ]

    def _current(self, found: list[Found], listings: Listings) -> tuple[list[Found], list[str]]:
        """Return the files that no later one has replaced, and warnings where that isn't known."""
        return found, []

    @property
    def location(self) -> str:
        return redact(self.paths[0])

    def for_tasks(self) -> Source:
        return dataclasses.replace(self, paths=self.paths[:1])

    def overriding_constants(self) -> Collection[str]:
        return self.path_fields.keys()

    def constant_meanings(self, inputs: Sequence[Input]) -> Meanings:
        # From the inputs' own numbers: a file that was left out since may have taken a rank.
        numberings = {
            name: {
                tag: int(input.constants[name])
                for input in inputs
                if (tag := field.tag(str(input.files[0])))
            }
            for name, field in self.path_fields.items()
        }
        return numbered_tags(self.path_fields, numberings)

    def wanted(self, input: Input) -> tuple[str, ...] | None:
        """Return the fields that were asked for and that the path doesn't give; None for all."""
        if self.fields is None:
            return None
        given = flatten_schema(input.constant_schema())
        return tuple(name for name in self.fields if name not in given)
