"""What every source does: locate its inputs, describe each, and read a piece of one.

Nothing here needs files. `file_source.py` adds those, for the usual case.
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from daskshard.core.batch import Array, Batch, Column, Masked
from daskshard.core.meaning.conversion import Conversion
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.meaning.mismatch import Findings
from daskshard.core.meaning.span import Span
from daskshard.core.schema import Schema, field_of
from daskshard.core.storage.files import File
from daskshard.errors import DaskshardError
from daskshard.sources.field_order import Entry

TEXT_OVERHEAD = 48  # bytes that Python adds to each text in a piece
_LEAST_PIECE_ROWS, _LEAST_ROW_BYTES = 2**21, 16


def most_piece_rows(piece_bytes: int) -> int:
    """Return the most rows of a piece. However narrow they are, tasks number and sort each."""
    return max(_LEAST_PIECE_ROWS, piece_bytes // _LEAST_ROW_BYTES)


class Extent(NamedTuple):
    """What a field's type leaves open of its size. The defaults are for when nothing tells.

    Attributes
    ----------
    length
        The mean length of a ragged row.
    text
        The mean bytes of a text.
    nonzero
        The share of a sparse field's values that aren't zero.
    """

    length: float = 1
    text: float = 6
    nonzero: float = 0.25


@dataclass(frozen=True, kw_only=True)
class Input(ABC):
    """Something that gives rows, with an identity and a version. Tasks carry it.

    Attributes
    ----------
    files
        The files that it is made of, if any.
    constants
        Fields that have one value in all its rows: a NumPy scalar, or bytes.
    null_constants
        For each constant that some input of the source lacks, whether this one does. Its value in
        `constants` is then 0, or empty text.
    file_splits
        Where a job splits by files, and this has several: the split of each that a glob fits. If
        its rows come from one file after another, no row or piece may run on into another split.
    other_split
        The split among those whose glob fits every file of the job, and so only takes the rest.
    files_apart
        Whether each of its files may go to another split, so that no row or piece may run on from
        one into the next.
    left_out
        In a piece's input: for each row that the source leaves out, the next that it keeps. Its
        number of rows stands for its end. Without it, `dropped` rows rule out windows at load.
        A piece needs only those from its `start` to its `stop`.
    conversions, valid_ranges
        From the survey, for `read_piece`: what brings each field to the meaning that all
        inputs share, and the meaning of each field whose values outside a range are counted.
    """

    files: tuple[File, ...] = ()
    constants: dict[str, Any] = dataclasses.field(default_factory=dict)
    null_constants: dict[str, bool] = dataclasses.field(default_factory=dict)
    file_splits: dict[File, str] = dataclasses.field(default_factory=dict)
    other_split: str | None = None
    files_apart: bool = False
    left_out: tuple[int, ...] = ()
    conversions: dict[str, tuple[Conversion, ...]] = dataclasses.field(default_factory=dict)
    valid_ranges: Meanings = dataclasses.field(default_factory=dict)

    @abstractmethod
    def __str__(self) -> str:
        """Return its name for messages, without any secret."""

    @abstractmethod
    def versions(self) -> list[tuple[str, int, str]]:
        """Return the location, size and version of each of its parts, which say what it holds."""

    @abstractmethod
    def check_unchanged(self) -> None:
        """Raise `ChangedInput` unless it is still as it was found."""

    def sole_location(self) -> str | None:
        """Return what is bad if it can't be read; None if its parts can be left out one by one."""
        versions = self.versions()
        return versions[0][0] if len(versions) == 1 else None

    def constant_column(self, name: str, rows: int) -> Column:
        """Return a constant, repeated for some rows."""
        value = self.constants[name]
        values = np.full(rows, value, object if isinstance(value, bytes) else None)
        if name not in self.null_constants:
            return values
        return Masked(values, null_rows=np.full(rows, self.null_constants[name]))

    def constant_schema(self) -> Schema:
        return {name: field_of(self.constant_column(name, 0)) for name in self.constants}


class ChangedInput(DaskshardError):
    """An input is no longer as it was found."""

    def __init__(self, name: object) -> None:
        super().__init__(str(name), file=name)

    def __str__(self) -> str:
        return (
            f"{self.file} changed during the build. Wait until nothing writes to it, and run the "
            "same command again."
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

    `detail` is the source's own record of where they are. It travels with a task: keep it small.
    `named_by` is the file whose name decides their split, if that isn't the input's first.
    """

    input: Input
    start: int
    stop: int
    nbytes: int
    detail: Any = None
    named_by: File | None = None

    @property
    def rows(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Description:
    """What an input's headers say.

    Attributes
    ----------
    schema
        Its fields, with `null_rows` and `null_items` set where values are missing.
    pieces
        All its rows, in order, in pieces of at least one row.
    row_sizes
        Where rows differ in size: (rows, bytes) of short runs that cover them all, in order, and
        don't depend on the size of pieces.
    extents
        For the dry run: those of the fields, if it knows more than `row_sizes` says.
    dropped
        Rows that the source itself leaves out, by cause. No piece holds them.
    warnings, file_warnings
        Whole sentences; and sentences to follow the input's name, which are given once for all
        the inputs that have them.
    meanings
        What its fields' numbers stand for. A source only reports that: the survey compares it.
    findings
        Where it is several files that share rows: what `compare` found among those.
    spans
        The times of each file's rows, where its headers tell them.
    matched
        Which of the source's `expected()` entries this input holds.
    order
        The order in which its fields and masks were met, if that isn't `entries_of(schema)`.
    detail
        The source's own, for its `row_reader`.
    """

    schema: Schema
    pieces: list[Piece]
    row_sizes: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    dropped: dict[str, int] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    matched: frozenset[str] = frozenset()
    order: Sequence[Entry] = ()
    detail: Any = None
    file_warnings: list[str] = dataclasses.field(default_factory=list)
    meanings: Meanings = dataclasses.field(default_factory=dict)
    findings: Findings | None = None
    spans: list[Span] = dataclasses.field(default_factory=list)
    extents: dict[str, Extent] = dataclasses.field(default_factory=dict)


def with_inputs(pieces: Sequence[Piece], change: Callable[[Input], Input]) -> list[Piece]:
    """Return the pieces with `change` of their inputs. Those that shared an input still do."""
    changed, before, after = [], None, None
    for piece in pieces:
        if after is None or piece.input is not before:
            before, after = piece.input, change(piece.input)
        changed.append(piece if after is before else dataclasses.replace(piece, input=after))
    return changed


class FileRows(NamedTuple):
    """Consecutive rows of the file at a location, as its users count them."""

    location: str
    rows: range


class Source(ABC):
    """Where rows come from. A source must have the first three methods; the rest are optional."""

    smaller_pieces: ClassVar[str] = (  # what to do about a piece that no worker holds
        "Give workers more memory, lower the job's piece_bytes, or save smaller row groups or "
        "chunks."
    )
    describes_by_reading: ClassVar[bool] = False  # whether `describe` may read a file to its end
    # Whether threads may describe inputs side by side. It doesn't pass to a subclass.
    describes_in_threads: ClassVar[bool] = False

    @abstractmethod
    def locate(self) -> tuple[list[Input], list[str]]:
        """Return the inputs in order, and warnings about any passed over. Runs on the client."""

    @abstractmethod
    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        """Return an input's pieces, and its fields but for the constants. Runs on a worker.

        Where headers leave a type open, `exact` reads what it takes to settle it.
        """

    @abstractmethod
    def read_rows(self, piece: Piece, schema: Schema) -> Batch:
        """Return a piece's rows of some or all of the fields that were unified. Runs on a worker.

        A column with missing values is `Masked`. The caller widens dtypes, makes rows ragged or
        sparse, and adds the masks that only other inputs need.
        """

    def parts_of(self, input: Input) -> Sequence[Input]:
        """Return the parts of an input of many files, if workers can describe those apart.

        That only saves time: `describe` must give the same without them. Runs on the client.
        """
        return ()

    def describe_part(self, part: Input, exact: bool) -> Any:
        """Return what `describe` needs of a part, which is to name a bad one. Runs on a worker."""
        return None

    def with_parts(self, input: Input, described: Sequence[Any]) -> Input:
        """Return the input for `describe`, with what was found in each of its parts."""
        return input

    def refresh(self) -> None:  # noqa: B027
        """Take up any edits of a user's code. A build or a dry run starts with this."""

    @property
    def location(self) -> str:
        """Where the rows come from, for messages about rows of no one input."""
        return type(self).__name__

    def for_tasks(self) -> Source:
        """Return the source without what only `locate` needs, since every task carries it."""
        return self

    def error_at(self, piece: Piece, offset: int, cause: str) -> DaskshardError:
        """Return the error for the row `offset` rows into a piece, with its place in the input."""
        place = f"{piece.input}, row {piece.start + offset}"
        return DaskshardError(f"{place}: {cause}", file=piece.input)

    @property
    def rows_joined(self) -> int | None:
        """How many rows of its files make one of its own, if it joins them through the files."""
        return None

    def file_rows(self, piece: Piece) -> list[list[FileRows]]:
        """Return where a piece's rows lie: a list for each file, or series, that gives fields."""
        rows = range(piece.start, piece.stop)
        return [[FileRows(location, rows)] for location, _, _ in piece.input.versions()]

    def among(
        self, inputs: Sequence[Input], wanted: Collection[str], rowless: Collection[str] = ()
    ) -> list[Input]:
        """Return the inputs that `locate` gave, for the files at the `wanted` locations alone.

        The `rowless` files have no rows of their own, so their values may belong to every row.
        """
        return [one for one in inputs if any(part in wanted for part, _, _ in one.versions())]

    def without(self, inputs: Sequence[Input], bad: Collection[str]) -> list[Input]:
        """Return the inputs that `locate` gave, without the files at these locations."""
        return [one for one in inputs if not any(part in bad for part, _, _ in one.versions())]

    def overriding_constants(self) -> Collection[str]:
        """Return the constants that replace a stored field of their name. Others yield to it."""
        return ()

    def constant_meanings(self, inputs: Sequence[Input]) -> Meanings:
        """Return what the numbers of the inputs' constants stand for."""
        return {}

    def recut(self, pieces: Sequence[Piece], cuts: Sequence[int]) -> Sequence[Piece]:
        """Return all pieces of one input, cut before the rows `cuts` if any cut is as cheap."""
        return pieces

    def row_reader(self, descriptions: Sequence[Description], schema: Schema) -> RowReader | None:
        """Return a reader of the fields that are as cheaply read row by row, if there are any."""
        return None

    def reader_bytes(self, schema: Schema) -> int:
        """Return the memory that reading takes on a worker, besides the rows themselves."""
        return 0

    def expected(self) -> dict[str, str]:
        """Return entries that some input should hold, each with a warning for if none does."""
        return {}

    def surveyed_content(self, pieces: Sequence[Piece]) -> list[str]:
        """Return digests of the rows, where the inputs' versions don't vouch for them."""
        return []

    def dependencies(self) -> dict[str, str]:
        """Return a digest of each file besides the inputs that decides the rows."""
        return {}
