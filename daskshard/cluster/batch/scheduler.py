"""The scheduler that a build runs for its batch jobs."""

from __future__ import annotations

import logging
from typing import Any

from distributed import Scheduler, SpecCluster

from daskshard.cluster.activity import heartbeat_seconds
from daskshard.cluster.dashboard.routes import add_dasks_pages


class _Scheduler(Scheduler):  # type: ignore[misc]
    """Asks for fewer heartbeats. With 100 workers, Dask's would cost as much as all the tasks."""

    def heartbeat_worker(self, **report: Any) -> dict[str, Any]:
        answer: dict[str, Any] = super().heartbeat_worker(**report)
        if usual := answer.get("heartbeat-interval"):
            answer["heartbeat-interval"] = max(usual, heartbeat_seconds(len(self.workers)))
        return answer


def tls_scheduler(options: dict[str, Any], security: Any) -> Any:
    """Start a Dask cluster with no workers, whose scheduler speaks TLS only."""
    has_prefix = bool(options.get("http_prefix"))  # which only pages that start with it know of
    options = options | {"protocol": "tls", "security": security, "dashboard": has_prefix}
    cluster = SpecCluster(
        scheduler={"cls": _Scheduler, "options": options},
        security=security,
        silence_logs=logging.CRITICAL,
        scheduler_sync_interval=60,
    )
    if not has_prefix:
        add_dasks_pages(cluster.scheduler)
    return cluster
