"""Where a build runs."""

from __future__ import annotations

from daskshard.cluster.batch.cluster import BatchSystem
from daskshard.cluster.existing import Scheduler
from daskshard.cluster.local.cluster import Local

__all__ = ["BatchSystem", "Local", "Scheduler"]
