"""Reading a source's rows without a cluster."""

import numpy as np

from daskshard.core.batch import Ragged, concat, with_zeros
from daskshard.core.missing import flatten_batch
from daskshard.planning.survey import survey_inputs
from daskshard.sources.reading import read_piece


def surveyed(source, piece_bytes=2**25):
    return survey_inputs(source, source.locate()[0], piece_bytes, exact=True)


def rows_of(source, piece_bytes=100):
    """Return each written field as an array, or as a list of arrays if it is ragged."""
    survey = surveyed(source, piece_bytes)
    batches = [flatten_batch(read_piece(source, piece, survey.schema)) for piece in survey.pieces]
    columns = {name: with_zeros(concat([b[name] for b in batches])) for name in survey.input_fields}
    return {
        name: np.split(c.values, c.offsets[1:-1]) if isinstance(c, Ragged) else c
        for name, c in columns.items()
    }


def as_lists(fields):
    return {
        name: [row.tolist() for row in rows] if isinstance(rows, list) else rows.tolist()
        for name, rows in fields.items()
    }
