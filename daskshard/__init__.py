"""Scientific data to training-ready TFRecord batches, on Dask."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from daskshard.core.version import __version__ as __version__
from daskshard.errors import DaskshardError, DaskshardWarning, UsageError

if TYPE_CHECKING:
    from daskshard import cluster, filters, recipes, samplers, sources, steps, transforms
    from daskshard.engine.build import BuildResult, build
    from daskshard.inference.preprocessing import Preprocessing, preprocessing
    from daskshard.job.job import Batches, Job, Layout, Split
    from daskshard.job.reading import read_job
    from daskshard.loading.loader import Loader, load
    from daskshard.loading.verification import Verified, verify
    from daskshard.planning.dry_run import Plan, plan

__all__ = [
    "Batches",
    "BuildResult",
    "DaskshardError",
    "DaskshardWarning",
    "Job",
    "Layout",
    "Loader",
    "Plan",
    "Preprocessing",
    "Split",
    "UsageError",
    "Verified",
    "build",
    "cluster",
    "filters",
    "load",
    "plan",
    "preprocessing",
    "read_job",
    "recipes",
    "samplers",
    "sources",
    "steps",
    "transforms",
    "verify",
]

# Names are imported on first use, so that a loader never pays for the engine.
_HOMES = {
    **dict.fromkeys(("BuildResult", "build"), "engine.build"),
    **dict.fromkeys(("Batches", "Job", "Layout", "Split"), "job.job"),
    **dict.fromkeys(("Loader", "load"), "loading.loader"),
    **dict.fromkeys(("Plan", "plan"), "planning.dry_run"),
    **dict.fromkeys(("Preprocessing", "preprocessing"), "inference.preprocessing"),
    "read_job": "job.reading",
    **dict.fromkeys(("Verified", "verify"), "loading.verification"),
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"daskshard.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"daskshard.{name}")
    raise AttributeError(f"module 'daskshard' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
