"""A split by lists of row numbers, which count through all of a dataset's segments."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.storage.urls import redact
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.format.segments import Segment
from daskshard.planning.row_lists import read_row_lists

ANY_NUMBER = 2**53
"""As a limit of row numbers, for lists that may have grown since a segment was built."""


def listed_rows(
    paths: Mapping[str, str], first: int, rows: int, built: Sequence[Segment], limit: int
) -> dict[str, Array]:
    """Return what the lists hold of so many rows from the `first` on, sorted and counted from 0.

    They must still say of the `built` segments what they said then, and have no number from
    `limit` on.
    """
    lists = {name: np.sort(own) for name, own in read_row_lists(dict(paths), limit).items()}
    for segment in built:
        own = _between(lists, segment.first_row, segment.rows)
        if segment.listed not in (None, digest_of(own)):
            names = listing(map(redact, paths.values()), 3)
            raise DaskshardError(
                f"The lists {names} have changed for rows that the dataset holds already, among "
                f"rows {segment.first_row:,} to {segment.first_row + segment.rows - 1:,}. Undo "
                "that, and only add the numbers of new rows, or rebuild the dataset with "
                "--overwrite.",
                file=names,
            )
    return _between(lists, first, rows)


def digest_of(lists: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for rows in lists.values():
        digest.update(np.concatenate([[len(rows)], rows]).astype("<i8").data)
    return digest.hexdigest()


def _between(lists: Mapping[str, Array], first: int, rows: int) -> dict[str, Array]:
    return {
        name: own[own.searchsorted(first) : own.searchsorted(first + rows)] - first
        for name, own in lists.items()
    }
