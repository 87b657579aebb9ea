"""How a loader keeps enough requests on their way to hide a server's delay, in bounded memory."""

from __future__ import annotations

import math
from typing import NamedTuple

from daskshard.core.schema import row_width
from daskshard.core.storage.waiting import MOST_AT_ONCE
from daskshard.format.layout import RecordFormat

BYTES_AHEAD, MOST_AHEAD = 2**26, 16  # of all the stretches that are being read, and how many
_LEAST_AHEAD = 3  # for large batches. Many requests keep the processor busy, and get one fewer.
_ASSUMED_COMPRESSION = 16
_STRETCH_BYTES = 2**22
_REQUESTS_AHEAD = 8 * MOST_AT_ONCE


class Pace(NamedTuple):
    """How an epoch's batches are read ahead.

    Attributes
    ----------
    longest, most_bytes
        The most batches in a stretch, and the memory at which one is given up.
    ahead
        How many stretches are read at a time.
    remote
        Whether reads mostly wait. Then even a single batch is read apart from its making.
    """

    longest: int
    most_bytes: int
    ahead: int = 2
    remote: bool = False


def decoded_bytes(format: RecordFormat, stored: int, rows: int) -> int:
    """Return about the memory that so many rows take, given the bytes that they are `stored` in."""
    if format.compression == "gzip" and not all(one.fixed_size for one in format.fields.values()):
        stored *= _ASSUMED_COMPRESSION
    return max(stored, rows * row_width(format.fields))


def remote_pace(
    batch_bytes: int, batch_requests: float, *, singly: bool, record_bytes: int = 1
) -> Pace:
    """Return the pace for batches of about this size, which each take about so many requests.

    However few of a record's rows a stretch takes, it holds all of its `record_bytes`.
    A stretch makes one round of requests side by side, and then one for the manifest's state.
    """
    longest = min(_STRETCH_BYTES // batch_bytes, int(MOST_AT_ONCE / batch_requests))
    longest = 1 if singly else max(1, longest)
    requests = math.ceil(longest * batch_requests)
    by_memory = max(_LEAST_AHEAD, BYTES_AHEAD // max(longest * batch_bytes, record_bytes))
    by_requests = max(_LEAST_AHEAD - 1, _REQUESTS_AHEAD // requests)
    return Pace(longest, 2 * _STRETCH_BYTES, min(MOST_AHEAD, by_memory, by_requests), remote=True)
