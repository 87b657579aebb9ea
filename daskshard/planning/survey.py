"""One schema and a list of pieces, from the inputs' headers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise
from typing import TypeAlias

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.missing import flatten_schema, fold_schema
from daskshard.core.schema import Field, Schema, row_width, unify
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, naming
from daskshard.planning.describing import Described, Describer, describe_here
from daskshard.planning.meanings import agree
from daskshard.planning.timelines import warn_of_overlaps
from daskshard.sources.bad_files import BadFiles
from daskshard.sources.base import Description, Input, Piece, Source, with_inputs
from daskshard.sources.field_order import Entry, entries_of, flatten_in_order

Mapper: TypeAlias = "Callable[[Describer, Sequence[Input]], Iterable[Described]]"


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

    @cached_property
    def rows(self) -> int:
        """The rows in the pieces."""
        return int(self.starts[-1])

    @property
    def rows_read(self) -> int:
        """The rows that a build must account for: also those that the source leaves out."""
        return self.rows + sum(self.dropped.values())

    @cached_property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self.pieces)

    def row_sizes(self, number: int) -> list[tuple[int, int]]:
        """Return the rows and the bytes of consecutive runs of one input."""
        description = self.descriptions[number]
        if description.row_sizes:
            return description.row_sizes
        rows = sum(piece.rows for piece in description.pieces)
        return [(rows, rows * self._row_width)]

    @cached_property
    def _row_width(self) -> int:
        return row_width(self.input_fields)


def survey_inputs(
    source: Source,
    inputs: list[Input],
    piece_bytes: int,
    *,
    exact: bool,
    map: Mapper = describe_here,
) -> Survey:
    """Describe each input through `map`, and find the one schema that holds them all.

    If any can't be described, it raises `BadFiles` for all of those.
    """
    described = list(map(Describer(source.for_tasks(), piece_bytes, exact), inputs))
    if bad := [found for found in described if isinstance(found, BadFiles)]:
        raise BadFiles.of_all(bad)
    descriptions = [_stored_first(one, source) for one in described if isinstance(one, Description)]
    descriptions, meanings, disagreements = agree(source, inputs, descriptions)
    filled = [(i, d) for i, d in zip(inputs, descriptions, strict=True) if d.pieces]
    dropped = sum((Counter(one.dropped) for one in descriptions if one.dropped), Counter[str]())
    if not filled:
        causes = "".join(f"; {cause}: {count:,}" for cause, count in dropped.items())
        names = listing(inputs, 3)
        raise NoRows(f"There are no rows in {names}{causes}. Check the input.", file=names)
    warnings = _warnings(source, inputs, descriptions) + disagreements
    warnings += warn_of_overlaps(inputs, descriptions)
    return Survey(inputs, descriptions, _input_fields(filled), dict(dropped), warnings, meanings)


def _input_fields(filled: list[tuple[Input, Description]]) -> Schema:
    """Return the stored fields and then the constants, as they are written."""
    stored = _stored_fields(filled)
    first = filled[0][0]
    constants = {n: field for n, field in first.constant_schema().items() if n not in stored}
    met: dict[Entry, None] = {}
    with_nulls, masked = [], False
    for (input, description), is_new in zip(filled, _new_fields(filled), strict=True):
        if is_new:
            entries = description.order or entries_of(description.schema)
            met |= dict.fromkeys(entries)
            masked = len(entries) > len(description.schema)
        if masked or any(input.null_constants.values()):
            with_nulls.append(input)
    with naming(listing(with_nulls or [first], 3)):  # a mask's name may be taken
        return flatten_in_order(stored | constants, [*met, *entries_of(constants)])


def _new_fields(filled: list[tuple[Input, Description]]) -> list[bool]:
    """Tell for each input whether its fields aren't the very ones of the input before it."""
    return [True] + [
        one.schema is not before.schema or one.order is not before.order
        for (_, before), (_, one) in pairwise(filled)
    ]


def _stored_fields(filled: list[tuple[Input, Description]]) -> Schema:
    """Return the one schema that holds the fields of all inputs."""
    schemas = [(str(input), one.schema) for input, one in compress(filled, _new_fields(filled))]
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

    def without_stored(input: Input) -> Input:
        constants = {
            name: value
            for name, value in input.constants.items()
            if name in overriding or name not in description.schema
        }
        is_same = len(constants) == len(input.constants)
        return input if is_same else replace(input, constants=constants)

    return replace(description, pieces=with_inputs(description.pieces, without_stored))
