"""What every source does: find its files, describe them, and read a piece."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, Protocol

from daskshard.core.batch import Array, Batch
from daskshard.core.declarations import Locations, Names, declaration
from daskshard.core.schema import Schema
from daskshard.core.storage.files import File
from daskshard.core.storage.urls import redact
from daskshard.errors import DaskshardError
from daskshard.sources.files import find_files
from daskshard.sources.kinds import Kind
from daskshard.sources.path_fields import PathField, fields_from_paths

TEXT_OVERHEAD = 48  # bytes that Python adds to each text in a piece


@dataclass(frozen=True)
class Input:
    """Files that give rows together; mostly one. `constants` are fields that its path gives."""

    files: tuple[File, ...]
    constants: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        return str(self.files[0])

    def versions(self) -> list[tuple[str, int, str]]:
        """Return the location, size and version of each of its parts, which say what it holds."""
        return [(file.path, file.size, file.version) for file in self.files]

    def check_unchanged(self) -> None:
        """Raise unless it is still as it was found."""
        for file in self.files:
            if File.find(file.path) != file:
                raise changed_input(file)


def changed_input(file: object) -> DaskshardError:
    return DaskshardError(
        f"{file} changed during the build. "
        "Once the input is at rest, build again with --overwrite.",
        file=file,
    )


class RowReader(Protocol):
    """Reads some fields of any rows, which are numbered through all inputs. Tasks carry it."""

    @property
    def schema(self) -> Schema:
        """The fields that it reads."""

    def take(self, numbers: Array) -> Batch:
        """Read these rows, in this order."""


@dataclass(frozen=True)
class Piece:
    """Rows `start` up to `stop` of an input, which take about `nbytes` in memory.

    `detail` is the source's own note of where they are. It travels with a task: keep it small.
    """

    input: Input
    start: int
    stop: int
    nbytes: int
    detail: Any = None

    @property
    def rows(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Description:
    """What an input's headers say.

    Attributes
    ----------
    pieces
        All its rows, in order, in pieces of at least one row.
    row_sizes
        Where rows differ in size: (rows, bytes) of short runs that cover them all, in order, and
        don't depend on the size of pieces.
    dropped
        Rows that the source itself leaves out, by cause. No piece holds them.
    matched
        Which of the source's `expected()` entries this input holds.
    raw
        The offset of each field whose rows lie back to back in the input's first file, on a disk,
        with the very bytes that they have in memory.
    """

    schema: Schema
    pieces: list[Piece]
    row_sizes: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    dropped: dict[str, int] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    matched: frozenset[str] = frozenset()
    raw: dict[str, int] = dataclasses.field(default_factory=dict)


@declaration
class Source(ABC):
    """The options that all sources have.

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

    kinds: ClassVar[tuple[Kind, ...]]

    def locate(self) -> tuple[list[Input], list[str]]:
        """On the client: the inputs in order, and warnings about files that were passed over."""
        found, notes = find_files(self.paths, self.kinds, self.pattern, self.order)
        kept, more = fields_from_paths(found, self.path_fields, self.fields)
        return [Input((file,), constants) for file, constants in kept], notes + more

    @abstractmethod
    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        """On a worker: an input's fields, but for its constants, and its pieces.

        Where headers leave a type open, `exact` reads what it takes to settle it.
        """

    @abstractmethod
    def read(self, piece: Piece, schema: Schema) -> Batch:
        """On a worker: a piece's rows of the given fields, which were unified over all inputs.

        The caller widens dtypes, makes rows ragged or sparse, and adds absent marks.
        """

    def recut(self, pieces: Sequence[Piece], cuts: Sequence[int]) -> Sequence[Piece]:
        """All pieces of one input, cut before the rows `cuts` instead, if any cut is as cheap."""
        return pieces

    def row_reader(self, descriptions: Sequence[Description], schema: Schema) -> RowReader | None:
        """Return a reader of the fields that are as cheaply read row by row, if there are any."""
        return None

    def reader_bytes(self, schema: Schema) -> int:
        """Return the memory that reading takes on a worker, besides the rows themselves."""
        return 0

    def for_tasks(self) -> Source:
        """Return the source without what only `locate` needs, since every task carries it."""
        return dataclasses.replace(self, paths=self.paths[:1])

    @property
    def location(self) -> str:
        """Where the rows come from, for messages about rows of no one input."""
        return redact(self.paths[0])

    def wanted(self, input: Input) -> tuple[str, ...] | None:
        """The fields that were asked for and must be in the files; None for all."""
        return (
            None
            if self.fields is None
            else tuple(n for n in self.fields if n not in input.constants)
        )

    def expected(self) -> dict[str, str]:
        """Entries that some input should hold, each with the warning to give if none does."""
        return {}

    def dependencies(self) -> dict[str, str]:
        """A digest of each file besides the inputs that decides the rows."""
        return {}
