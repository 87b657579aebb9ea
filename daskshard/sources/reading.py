"""Reading one piece, exactly in the schema and with the meanings that all inputs share."""

from __future__ import annotations

from daskshard.core.batch import Batch
from daskshard.core.meaning.conversion import convert, field_as_stored
from daskshard.core.schema import Schema, conform
from daskshard.errors import DaskshardError, naming
from daskshard.sources.bad_files import blaming_input
from daskshard.sources.base import Piece, Source


def read_piece(source: Source, piece: Piece, schema: Schema) -> Batch:
    """Return a piece's rows in `schema`, from an input that is still as it was surveyed."""
    input = piece.input
    with blaming_input(input):
        columns = _stored_columns(source, piece, schema)
    input.check_unchanged()
    batch = {}
    with naming(input):  # what fails here comes of the other inputs too, so this one isn't bad
        for name, field in schema.items():
            converted = convert(name, columns.pop(name), field, input.conversions.get(name, ()))
            batch[name] = conform(name, converted, field)
    return batch


def _stored_columns(source: Source, piece: Piece, schema: Schema) -> Batch:
    input = piece.input
    wanted = {
        name: field_as_stored(field, input.conversions.get(name, ()))
        for name, field in schema.items()
        if name not in input.constants
    }
    stored = source.read_rows(piece, wanted) if wanted else {}
    columns = {
        name: stored[name] if name in wanted else input.constant_column(name, piece.rows)
        for name in schema
    }
    for name, column in columns.items():
        if len(column) != piece.rows:
            raise DaskshardError(
                f"{name!r} gave {len(column):,} rows where its header promised "
                f"{piece.rows:,}. Write the file again."
            )
    return columns
