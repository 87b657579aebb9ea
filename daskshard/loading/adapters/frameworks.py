"""Importing a framework, which a user may not have installed."""

from __future__ import annotations

import importlib
from typing import Any

from daskshard.errors import DaskshardError


class MissingPackage(DaskshardError, ImportError):
    """An optional framework isn't installed."""


def require(package: str, needed_by: str) -> Any:
    """Import a package, or raise an error that says what needs it and how to install it."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise MissingPackage(f"{needed_by} needs {package}. Run: pip install {package}") from error
