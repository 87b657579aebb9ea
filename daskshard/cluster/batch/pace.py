"""How quickly jobs are submitted, and how often the queue is listed. Many share a batch system."""

from __future__ import annotations

import math

MOST_AT_ONCE = 4
_RETRY_SECONDS = 60.0
_LISTING_SECONDS = (1.0, 30.0)  # the wait between two looks at the queue grows from one to other
_LISTED_A_SECOND = 100  # jobs, so that a long listing is asked for more rarely


class Pace:
    """Follows what the system answers. Times are those of `time.monotonic`.

    The first job goes alone, so that a wrong setting costs one refusal. Each that is accepted lets
    one more go at once. After a refusal, single jobs find out whether there is room again.
    """

    def __init__(self) -> None:
        self.refusals = 0  # in a row, where those of jobs that went together count as one
        self._at_once = 1
        self._refused_until = self._failed_until = self._listed_at = self._changed_at = -math.inf

    def at_once(self, now: float) -> int:
        """Return how many submissions may be running."""
        return 0 if now < max(self._refused_until, self._failed_until) else self._at_once

    def accepted(self, now: float) -> None:
        """Record that the system has taken a job."""
        self._changed_at = now
        if now >= self._refused_until:  # or else it went together with one that was refused
            self.refusals, self._at_once = 0, min(self._at_once + 1, MOST_AT_ONCE)

    def refused(self, now: float) -> None:
        """Put submissions off."""
        if now >= self._refused_until:
            self.refusals += 1
        self._at_once, self._refused_until = 1, now + _RETRY_SECONDS

    def made_room(self) -> None:
        """Record that jobs have left the queue, which may have been too full."""
        self._refused_until = -math.inf

    def failed(self, now: float) -> None:
        """Put submissions off, since jobs keep ending without a worker."""
        self._failed_until = now + _RETRY_SECONDS

    def all_work(self, now: float) -> None:
        """Record that every job has workers, so that the next to lose them is soon looked up."""
        self._changed_at = now

    def listed(self, now: float) -> None:
        """Record that a listing has ended."""
        self._listed_at = now

    def is_listing_due(self, jobs: int, now: float) -> bool:
        """Tell whether to look up so many jobs that have no worker."""
        least, most = _LISTING_SECONDS
        wait = max(least, (now - self._changed_at) / 4, jobs / _LISTED_A_SECOND)
        return now >= self._listed_at + min(wait, most)
