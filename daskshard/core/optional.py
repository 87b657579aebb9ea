"""Importing a package that a user may not have installed."""

from __future__ import annotations

import importlib
from typing import Any

from daskshard.errors import MissingPackage


def require(package: str, needed_by: str, extra: str | None = None) -> Any:
    """Import a package, or raise an error that says what needs it and how to install it."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        target = f"'daskshard[{extra}]'" if extra else package
        raise MissingPackage(f"{needed_by} needs {package}. Run: pip install {target}") from error
