"""Which pieces share a task. Pieces decide the bytes of a dataset, and bundles only its cost.

A task costs Dask some milliseconds, and leaves a checkpoint and perhaps a file of staged rows. So
a task takes a bundle: consecutive pieces, if they are small, or else a single one. It works on each
as if that were alone. Checkpoints are named by their bundle's number, so every attempt at a build
must find the same bundles.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from daskshard.sources.base import LARGEST_SHARED_BYTES, Piece

FEWEST_TASKS = 128  # so that a cluster has enough to share, should small pieces be slow
MOST_PIECES = 64
_SHARE_OF_A_PIECE = 1 / 8  # of the job's `piece_bytes`, in a bundle of several
_LEAST_ROW_BYTES = 16  # however narrow rows are, tasks number and sort each


def bundle(sizes: Sequence[int], piece_bytes: int) -> list[range]:
    """Return the numbers of the things in each bundle, given the bytes of each thing."""
    # Bundles end at the multiples of a power of two, where their summaries merge soonest.
    most = min(MOST_PIECES, 1 << max((len(sizes) // FEWEST_TASKS).bit_length() - 1, 0))
    room = min(piece_bytes * _SHARE_OF_A_PIECE, LARGEST_SHARED_BYTES)
    starts, held = [], 0
    for number, size in enumerate(sizes):
        held += size
        if number % most == 0 or held > room:
            starts.append(number)
            held = size
    return [range(*ends) for ends in pairwise([*starts, len(sizes)])]


def bundle_pieces(pieces: Sequence[Piece], piece_bytes: int) -> list[range]:
    """Return the numbers of the pieces in each bundle."""
    return bundle([max(one.nbytes, one.rows * _LEAST_ROW_BYTES) for one in pieces], piece_bytes)
