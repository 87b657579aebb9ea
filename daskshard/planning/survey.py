"""One schema and a list of pieces, from the inputs' headers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.missing import flatten_schema, fold_schema
from daskshard.core.schema import Field, Schema, row_width, unify
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, naming
from daskshard.planning.meanings import agree
from daskshard.planning.timelines import warn_of_overlaps
from daskshard.sources.bad_files import BadFiles, blaming_input
from daskshard.sources.base import Description, Input, Piece, Source
from daskshard.sources.field_order import Entry, entries_of, flatten_in_order

Described: TypeAlias = "Description | BadFiles"
Describe: TypeAlias = "Callable[[Input], Described]"
Mapper: TypeAlias = "Callable[[Describe, Sequence[Input]], Iterable[Described]]"


class NoRows(DaskshardError):
    """The inputs give no row. That ends a build, but only leaves an append with nothing to do."""


@dataclass(frozen=True)
class Survey:
    """All inputs, described. Rows are numbered through the pieces in order.

    Attributes
    ----------
    input_fields
        The fields as a manifest lists them: in the order of writing, with null masks apart.
    dropped
        Rows that the source itself leaves out, by cause.
    meanings
        What the fields' numbers stand for, once each piece's conversions are applied.
    """

    inputs: list[Input]
    descriptions: list[Description]
    input_fields: Schema
    dropped: dict[str, int]
    warnings: list[str]
    meanings: Meanings

    @cached_property
    def schema(self) -> Schema:
        """The fields of a piece in memory."""
        return fold_schema(self.input_fields)

    @cached_property
    def pieces(self) -> list[Piece]:
        return [piece for description in self.descriptions for piece in description.pieces]

    @cached_property
    def starts(self) -> Array:
        """Each piece's first row, and then the number of rows."""
        return offsets_of([piece.rows for piece in self.pieces])

    @cached_property
    def input_numbers(self) -> Array:
        """The number of each piece's input."""
        counts = [len(description.pieces) for description in self.descriptions]
        return np.repeat(np.arange(len(counts)), counts)

    @property
    def rows(self) -> int:
        """The rows in the pieces."""
        return int(self.starts[-1])

    @property
    def rows_read(self) -> int:
        """The rows that a build must account for: also those that the source leaves out."""
        return self.rows + sum(self.dropped.values())

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self.pieces)

    def row_sizes(self, number: int) -> list[tuple[int, int]]:
        """Return the rows and the bytes of consecutive runs of one input."""
        description = self.descriptions[number]
        rows = sum(piece.rows for piece in description.pieces)
        return description.row_sizes or [(rows, rows * row_width(self.input_fields))]


def survey_inputs(
    source: Source, inputs: list[Input], piece_bytes: int, *, exact: bool, map: Mapper = map
) -> Survey:
    """Describe each input through `map`, and find the one schema that holds them all.

    If any can't be described, it raises `BadFiles` for all of those.
    """
    described = list(map(partial(_describe, source.for_tasks(), piece_bytes, exact), inputs))
    if bad := [found for found in described if isinstance(found, BadFiles)]:
        raise BadFiles.of_all(bad)
    descriptions = [_stored_first(one, source) for one in described if isinstance(one, Description)]
    descriptions, meanings, disagreements = agree(source, inputs, descriptions)
    filled = [(i, d) for i, d in zip(inputs, descriptions, strict=True) if d.pieces]
    dropped = sum((Counter(description.dropped) for description in descriptions), Counter[str]())
    if not filled:
        causes = "".join(f"; {cause}: {count:,}" for cause, count in dropped.items())
        names = listing(inputs, 3)
        raise NoRows(f"There are no rows in {names}{causes}. Check the input.", file=names)
    warnings = _warnings(source, inputs, descriptions) + disagreements
    warnings += warn_of_overlaps(inputs, descriptions)
    return Survey(inputs, descriptions, _input_fields(filled), dict(dropped), warnings, meanings)


def _describe(source: Source, piece_bytes: int, exact: bool, input: Input) -> Described:
    try:
        with blaming_input(input):
            return source.describe(input, piece_bytes, exact)
    except BadFiles as bad:
        return bad.as_result()


def _input_fields(filled: list[tuple[Input, Description]]) -> Schema:
    """Return the stored fields and then the constants, as they are written."""
    stored = _stored_fields(filled)
    first = filled[0][0]
    constants = {n: field for n, field in first.constant_schema().items() if n not in stored}
    met: dict[Entry, None] = {}
    with_nulls = []
    for input, description in filled:
        entries = description.order or entries_of(description.schema)
        met |= dict.fromkeys(entries)
        if len(entries) > len(description.schema) or any(input.null_constants.values()):
            with_nulls.append(input)
    with naming(listing(with_nulls or [first], 3)):  # a mask's name may be taken
        return flatten_in_order(stored | constants, [*met, *entries_of(constants)])


def _stored_fields(filled: list[tuple[Input, Description]]) -> Schema:
    """Return the one schema that holds the fields of all inputs."""
    schemas = [(str(input), description.schema) for input, description in filled]
    try:
        return unify(schemas)
    except DaskshardError:
        # If the field that only some inputs have is named like another's mask, say that instead.
        every_name = {name: Field("bool") for _, schema in schemas for name in schema}
        for input, schema in schemas:
            if schema.keys() != every_name.keys():
                with naming(input):
                    flatten_schema(every_name | unify([(input, schema)]))
        raise


def _warnings(source: Source, inputs: list[Input], descriptions: list[Description]) -> list[str]:
    warnings = list(dict.fromkeys(text for found in descriptions for text in found.warnings))
    holders = defaultdict(list)
    for input, found in zip(inputs, descriptions, strict=True):
        for text in found.file_warnings:
            holders[text].append(input)
    warnings += [f"{listing(own, 3)}: {text}" for text, own in holders.items()]
    empty = [
        input
        for input, found in zip(inputs, descriptions, strict=True)
        if not (found.pieces or found.dropped)
    ]
    if empty:
        warnings.append(f"Skipped files with no rows: {listing(empty, 4)}.")
    matched = frozenset[str]().union(*(description.matched for description in descriptions))
    return warnings + [text for entry, text in source.expected().items() if entry not in matched]


def _stored_first(description: Description, source: Source) -> Description:
    """Let a constant, such as a `key=value` folder, yield to a stored field of its name."""
    if not any(piece.input.constants for piece in description.pieces):
        return description
    overriding = source.overriding_constants()
    pieces = []
    for piece in description.pieces:
        constants = {
            name: value
            for name, value in piece.input.constants.items()
            if name in overriding or name not in description.schema
        }
        if len(constants) < len(piece.input.constants):
            piece = replace(piece, input=replace(piece.input, constants=constants))
        pieces.append(piece)
    return replace(description, pieces=pieces)
