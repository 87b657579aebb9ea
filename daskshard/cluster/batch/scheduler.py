"""The scheduler that a build runs for its batch jobs."""

from __future__ import annotations

import logging
from typing import Any

from distributed import Scheduler, SpecCluster

from daskshard.cluster.activity import heartbeat_seconds


class _Scheduler(Scheduler):  # type: ignore[misc]
    """Asks for fewer heartbeats. With 100 workers, Dask's would cost as much as all the tasks."""

    def heartbeat_worker(self, **report: Any) -> dict[str, Any]:
        answer: dict[str, Any] = super().heartbeat_worker(**report)
        if usual := answer.get("heartbeat-interval"):
            answer["heartbeat-interval"] = max(usual, heartbeat_seconds(len(self.workers)))
        return answer


def tls_scheduler(options: dict[str, Any], security: Any) -> Any:
    """Start a Dask cluster with no workers, whose scheduler speaks TLS only."""
    options = options | {"protocol": "tls", "security": security, "dashboard": True}
    return SpecCluster(
        scheduler={"cls": _Scheduler, "options": options},
        security=security,
        silence_logs=logging.CRITICAL,
        scheduler_sync_interval=60,
    )
