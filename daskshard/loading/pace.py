"""How a loader keeps enough requests on their way to hide a server's delay, in bounded memory."""

from __future__ import annotations

import math
from typing import NamedTuple

from daskshard.core.storage.waiting import MOST_AT_ONCE

BYTES_AHEAD, MOST_AHEAD = 2**26, 16  # of all the stretches that are being read, and how many
_LEAST_AHEAD = 3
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


def remote_pace(batch_bytes: int, batch_requests: float, *, singly: bool) -> Pace:
    """Return the pace for batches of about this size, which each take about so many requests.

    A stretch makes one round of requests side by side, and then one for the manifest's state.
    """
    longest = min(_STRETCH_BYTES // batch_bytes, int(MOST_AT_ONCE / batch_requests))
    longest = 1 if singly else max(1, longest)
    requests = math.ceil(longest * batch_requests)
    ahead = min(MOST_AHEAD, BYTES_AHEAD // (longest * batch_bytes), _REQUESTS_AHEAD // requests)
    return Pace(longest, 2 * _STRETCH_BYTES, max(_LEAST_AHEAD, ahead), remote=True)
