"""The first rows of an input, which hints are chosen by."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array, Batch, take, values_of
from daskshard.core.meaning.meaning import Meanings
from daskshard.core.schema import Schema, empty_batch
from daskshard.planning.survey import Survey, survey_inputs
from daskshard.sources import Parquet
from daskshard.sources.base import Input, Source
from daskshard.sources.reading import read_piece

_PIECE_BYTES = 8 * 2**20
_MOST_BYTES = 256 * 2**20  # a piece can't be smaller than a row or a chunk
_MOST_ROWS = 100_000


def survey_first(source: Source, inputs: Sequence[Input]) -> Survey:
    """Survey the first input that has rows. The others' headers can take minutes."""
    filled = (input for input in inputs if source.describe(input, _PIECE_BYTES, False).pieces)
    # Only its values show that a parquet list is ragged. Other formats' headers tell enough.
    exact = isinstance(source, Parquet)
    return survey_inputs(source, [next(filled, inputs[0])], _PIECE_BYTES, exact=exact)


@dataclass(frozen=True)
class Sample:
    """The fields and first rows of the first of so many `inputs`. Very large rows are left out."""

    fields: Schema
    meanings: Meanings
    rows: Batch
    inputs: int

    @classmethod
    def of(cls, source: Source, survey: Survey, inputs: int) -> Sample:
        piece, rows = survey.pieces[0], empty_batch(survey.schema)
        if piece.nbytes <= _MOST_BYTES:
            rows = take(read_piece(source, piece, survey.schema), slice(_MOST_ROWS))
        return cls(survey.schema, survey.meanings, rows, inputs)

    def values(self, name: str) -> Array:
        return values_of(self.rows[name])

    def counts(self, name: str) -> Array:
        """Return how often each different value of a field occurs."""
        return np.unique(self.values(name), return_counts=True)[1]

    def has_missing(self, name: str) -> bool:
        """Tell whether some of a field's values are missing."""
        field = self.fields[name]
        if field.numpy_dtype.kind == "f":
            return bool(np.isnan(self.values(name)).any())
        return field.null_rows or field.null_items
