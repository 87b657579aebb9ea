"""The first stage: one schema and a list of pieces, from the files' headers."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from daskshard.core.batch import Array, Batch, offsets_of, values_of, with_values
from daskshard.core.schema import Field, Schema, blank, conform, field_of, unify, widen
from daskshard.core.storage.files import File
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.base import Description, Input, Piece, Source

Mapper: TypeAlias = "Callable[[Callable[[Input], Description], Sequence[Input]], Iterable[Any]]"


@dataclass(frozen=True)
class Survey:
    """All inputs, described. Rows are numbered through the pieces in order."""

    inputs: list[Input]
    descriptions: list[Description]
    schema: Schema
    dropped: dict[str, int]
    warnings: list[str]

    @cached_property
    def pieces(self) -> list[Piece]:
        return [piece for description in self.descriptions for piece in description.pieces]

    @cached_property
    def starts(self) -> Array:
        """Each piece's first row, and the number of rows."""
        return offsets_of([piece.rows for piece in self.pieces])

    @cached_property
    def input_numbers(self) -> Array:
        """The input of each piece."""
        counts = [len(description.pieces) for description in self.descriptions]
        return np.repeat(np.arange(len(counts)), counts)

    @property
    def rows(self) -> int:
        return int(self.starts[-1])

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self.pieces)

    def grains(self, number: int) -> list[tuple[int, int]]:
        """(rows, bytes) of the runs of one input."""
        description = self.descriptions[number]
        rows = sum(piece.rows for piece in description.pieces)
        return description.grains or [
            (rows, rows * sum(f.item_bytes for f in self.schema.values()))
        ]


def portable(source: Source) -> Source:
    """The source without its list of paths, which is long, and which no task needs."""
    return dataclasses.replace(source, paths=source.paths[:1])


def survey_inputs(
    source: Source, inputs: list[Input], piece_bytes: int, *, exact: bool, map: Mapper = map
) -> Survey:
    describe = partial(portable(source).describe, piece_bytes=piece_bytes, exact=exact)
    descriptions = [_stored_first(found, source) for found in map(describe, inputs)]
    filled = [(i, d) for i, d in zip(inputs, descriptions, strict=True) if d.pieces]
    dropped = sum((Counter(description.dropped) for description in descriptions), Counter[str]())
    if not filled:
        causes = "".join(f"; {cause}: {count:,}" for cause, count in dropped.items())
        raise DaskshardError(f"There are no rows in {listing(inputs, 3)}{causes}. Check the input.")
    schema = unify((str(input), description.schema) for input, description in filled)
    constants = filled[0][0].constants
    schema |= {n: field_of(_repeated(v, 0)) for n, v in constants.items() if n not in schema}

    notes = list(dict.fromkeys(note for d in descriptions for note in d.warnings))
    if empty := [
        i for i, d in zip(inputs, descriptions, strict=True) if not (d.pieces or d.dropped)
    ]:
        notes.append(f"Skipped files with no rows: {listing(empty, 4)}.")
    matched = frozenset[str]().union(*(description.matched for description in descriptions))
    notes += [note for entry, note in source.expected().items() if entry not in matched]
    return Survey(inputs, descriptions, schema, dict(dropped), notes)


def _stored_first(description: Description, source: Source) -> Description:
    """A `key=value` folder yields to a column of its name, which knows its own type."""
    stored = description.schema.keys() - source.path_fields.keys()
    pieces = list(description.pieces)
    for number, piece in enumerate(pieces):
        if stored & piece.input.constants.keys():
            constants = {n: v for n, v in piece.input.constants.items() if n not in stored}
            pieces[number] = dataclasses.replace(piece, input=Input(piece.input.files, constants))
    return dataclasses.replace(description, pieces=pieces)


def impose(survey: Survey, theirs: Schema, where: str) -> Survey:
    """Read the input with another dataset's types, so that one model takes both."""
    schema = dict(survey.schema)
    for name, field in survey.schema.items():
        if field.marks and field.marks in theirs and name not in theirs:
            raise DaskshardError(
                f"{field.marks!r} has missing values here, but had none in {where}, whose fields "
                "this dataset must match. Build both as splits of one job."
            )
    for name, other in theirs.items():
        if name not in schema and other.marks not in schema:
            continue
        field = schema.get(name, other)
        if all(d.schema.get(name, field).vacant for d in survey.descriptions if d.pieces):
            field = dataclasses.replace(field, vacant=True)
        wide = widen(field, other)
        if wide is None or (wide.shape, wide.unit) != (other.shape, other.unit):
            raise DaskshardError(
                f"{name!r} is {field} here, but {other} in {where}, whose fields this dataset "
                "must match. Build both with the same options, or as splits of one job."
            )
        schema[name] = wide
    in_their_order = {name: schema[name] for name in theirs if name in schema}
    return dataclasses.replace(survey, schema=in_their_order | schema)


def read_piece(source: Source, piece: Piece, schema: Schema) -> Batch:
    """A piece's rows, exactly in `schema`, from files that are still as they were surveyed."""
    constants = piece.input.constants
    try:
        found = source.read(piece, {n: f for n, f in schema.items() if n not in constants})
        batch = {}
        for name, field in schema.items():
            if name in constants:
                found[name] = _repeated(constants[name], piece.rows)
            elif name not in found and field.marks:
                found[name] = _no_marks(field, found[field.marks], piece.rows)
            batch[name] = conform(name, found[name], field)
            if len(batch[name]) != piece.rows:
                raise DaskshardError(
                    f"{name!r} gave {len(batch[name]):,} rows where its header promised "
                    f"{piece.rows:,}. Write the file again."
                )
        return batch
    except DaskshardError as error:
        if any(str(file) in str(error) for file in piece.input.files):
            raise
        raise DaskshardError(f"{piece.input}: {error}") from error
    finally:
        # Also after a failure, which a file that was being replaced would explain.
        for file in piece.input.files:
            if File.find(file.path) != file:
                raise changed_input(file)


def changed_input(file: object) -> DaskshardError:
    return DaskshardError(
        f"{file} changed during the build. Once the input is at rest, build again with --overwrite."
    )


def _repeated(value: Any, rows: int) -> Array:
    return np.full(rows, value, object if isinstance(value, bytes) else None)


def _no_marks(field: Field, marked: Any, rows: int) -> Any:
    if not field.shape:
        return blank(field, rows)
    return with_values(marked, np.zeros(values_of(marked).shape, bool))
