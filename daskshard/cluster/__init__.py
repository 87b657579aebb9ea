"""Where a build runs."""

from __future__ import annotations

from daskshard.cluster.batch_system import BatchSystem
from daskshard.cluster.existing import Scheduler
from daskshard.cluster.local import Local

__all__ = ["BatchSystem", "Local", "Scheduler"]
