"""The errors and warnings that users see."""

from __future__ import annotations

import warnings


class DaskshardError(Exception):
    """Bad data, or a failed build or check. The message names the file, cause and fix."""


class UsageError(DaskshardError, ValueError):
    """A wrong call: an option that is unknown, out of range, or at odds with another."""


class DaskshardWarning(UserWarning):
    """Something that a user should know, though the work goes on."""


def warn(message: str) -> None:
    warnings.warn(message, DaskshardWarning, stacklevel=2)
