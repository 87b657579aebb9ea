"""Cutting a parquet file into pieces, between its row groups where that is possible."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise

from daskshard.core.cuts import even
from daskshard.sources.base import Input, Piece, most_piece_rows
from daskshard.sources.parquet.file import ParquetFile

# Each part of a row group decodes the rows before it too, so only large groups are divided.
_GROUP_PIECES = 8


def pieces_of(input: Input, file: ParquetFile, row_bytes: float, limit: int) -> Iterator[Piece]:
    """Yield whole row groups up to `limit` bytes, and parts of a group that is far larger."""
    cuts, most_rows = [0], most_piece_rows(limit)
    limit = min(limit, math.ceil(most_rows * max(row_bytes, 1)))
    for start, stop in pairwise(file.group_starts.tolist()):
        if cuts[-1] < start < stop and (stop - cuts[-1]) * row_bytes > limit:
            cuts.append(start)
        parts = min(stop - start, int((stop - start) * row_bytes / (_GROUP_PIECES * limit)) + 1)
        parts = max(parts, -(-(stop - start) // (2 * most_rows)))
        if parts > 1:
            cuts += [start + end for _, end in even(stop - start, parts)]
    for start, stop in pairwise(dict.fromkeys([*cuts, file.rows])):
        yield Piece(input, start, stop, int((stop - start) * row_bytes))
