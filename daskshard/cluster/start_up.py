"""Dask's slowest import, made quicker where the process is daskshard's own."""

from __future__ import annotations

import importlib
import sys
from typing import Any

own_process = False
"""Whether no program of a user's shares this process: true for the command and its workers."""


def import_dataframes() -> None:
    """A third of this import is SciPy's, for parts of Dask's arrays that no build uses."""
    modules: dict[str, Any] = sys.modules
    hide = own_process and "scipy" not in modules
    if hide:
        modules["scipy"] = None  # Dask does without it
    try:
        importlib.import_module("dask.dataframe")
    finally:
        if hide:
            del modules["scipy"]
