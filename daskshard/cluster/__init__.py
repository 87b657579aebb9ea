"""Where a build runs."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from daskshard.cluster.batch.cluster import BatchSystem
    from daskshard.cluster.existing import Scheduler
    from daskshard.cluster.local.cluster import Local

__all__ = ["BatchSystem", "Local", "Scheduler"]

# Names are imported on first use, so that the command can start its workers before any slow import.
_HOMES = {"BatchSystem": "batch.cluster", "Local": "local.cluster", "Scheduler": "existing"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
