"""Which pieces share a task. Pieces decide the bytes of a dataset, and bundles only its cost.

A task costs Dask some milliseconds, and leaves a checkpoint and perhaps a file of staged rows. So
a task takes a bundle: consecutive pieces, if they are small, or else a single one. It works on each
as if that were alone. Checkpoints are named by their bundle's number, so every attempt at a build
must find the same bundles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from daskshard.planning.row_sizes import rows_along
from daskshard.planning.survey import Survey
from daskshard.sources.base import Piece
from daskshard.steps.pipeline import Pipeline

FEWEST_TASKS = 128  # so that a cluster has enough to share, should small pieces be slow
MOST_PIECES = 64
_MOST_BYTES = 2**22  # in a bundle of several
_SHARE_OF_A_PIECE = 1 / 8  # of the job's `piece_bytes`, in a bundle of several
_LEAST_ROW_BYTES = 16  # however narrow rows are, tasks number and sort each


def bundle(sizes: Sequence[int], piece_bytes: int) -> list[range]:
    """Return the numbers of the things in each bundle, given the bytes of each thing."""
    # Bundles end at the multiples of a power of two, where their summaries merge soonest.
    most = min(MOST_PIECES, 1 << max((len(sizes) // FEWEST_TASKS).bit_length() - 1, 0))
    room = min(piece_bytes * _SHARE_OF_A_PIECE, _MOST_BYTES)
    starts, held = [], 0
    for number, size in enumerate(sizes):
        held += size
        if number % most == 0 or held > room:
            starts.append(number)
            held = size
    return [range(*ends) for ends in pairwise([*starts, len(sizes)])]


def bundle_pieces(pieces: Sequence[Piece], piece_bytes: int, row_bytes: int = 0) -> list[range]:
    """Return the numbers of the pieces in each bundle. Each row counts as `row_bytes` at least."""
    row_bytes = max(row_bytes, _LEAST_ROW_BYTES)
    return bundle([max(one.nbytes, one.rows * row_bytes) for one in pieces], piece_bytes)


def bundles_of(survey: Survey, pipeline: Pipeline, piece_bytes: int) -> list[range]:
    """Return a build's bundles, which stay small after the steps that may come before staging."""
    row_bytes = 0
    if len(survey.pieces) >= 2 * FEWEST_TASKS:  # or else each is alone anyway
        along = rows_along(survey, pipeline)[: pipeline.ready_count + 1]
        row_bytes = math.ceil(max((row.memory for row in along[1:]), default=0))
        for step, (before, after) in zip(pipeline.steps, pairwise(along), strict=False):
            made = (name for name in after.extents if before.fields.get(name) != after.fields[name])
            if step.runs_user_code and any(made):  # nothing tells how long such a field's rows are
                row_bytes = piece_bytes
    return bundle_pieces(survey.pieces, piece_bytes, row_bytes)
