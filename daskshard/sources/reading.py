"""Reading one piece, exactly in the schema that all inputs share."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskshard.core.batch import Array, Batch, values_of, with_values
from daskshard.core.missing import flatten_schema, fold_batch
from daskshard.core.schema import Field, Schema, blank, conform
from daskshard.errors import DaskshardError
from daskshard.sources.base import Piece, Source


def read_piece(source: Source, piece: Piece, schema: Schema) -> Batch:
    """Return a piece's rows in `schema`, from an input that is still as it was surveyed."""
    constants, flat = piece.input.constants, flatten_schema(schema)
    try:
        found = source.read(piece, {n: f for n, f in flat.items() if n not in constants})
        batch = {}
        for name, field in flat.items():
            if name in constants:
                found[name] = repeated(constants[name], piece.rows)
            elif name not in found and field.mask_of:
                found[name] = _no_marks(field, found[field.mask_of], piece.rows)
            batch[name] = conform(name, found[name], field)
            if len(batch[name]) != piece.rows:
                raise DaskshardError(
                    f"{name!r} gave {len(batch[name]):,} rows where its header promised "
                    f"{piece.rows:,}. Write the file again."
                )
        return fold_batch(batch, schema)
    except DaskshardError as error:
        if any(str(file) in str(error) for file in piece.input.files):
            raise
        raise DaskshardError(f"{piece.input}: {error}") from error
    finally:
        # Also after a failure, which a file that was being replaced would explain.
        piece.input.check_unchanged()


def repeated(value: Any, rows: int) -> Array:
    return np.full(rows, value, object if isinstance(value, bytes) else None)


def _no_marks(field: Field, marked: Any, rows: int) -> Any:
    if not field.shape:
        return blank(field, rows)
    return with_values(marked, np.zeros(values_of(marked).shape, bool))
