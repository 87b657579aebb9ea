"""Dask's slowest import, made quicker where the process is daskshard's own."""

from __future__ import annotations

import importlib
import sys
from typing import Any

own_process = False
"""Whether no program of a user's shares this process: true for the command and its workers."""


def import_dataframes() -> None:
    """Most of this import goes to SciPy and to docstrings, neither of which a build uses."""
    if not own_process:
        importlib.import_module("dask.dataframe")
        return
    utils: Any = importlib.import_module("dask.utils")
    modules: dict[str, Any] = sys.modules
    scipy = modules.setdefault("scipy", None)  # Dask does without it
    copy_docstring = utils.derived_from
    utils.derived_from = lambda *_, **__: lambda method: method
    try:
        importlib.import_module("dask.dataframe")
    finally:
        utils.derived_from = copy_docstring
        if scipy is None:
            del modules["scipy"]
