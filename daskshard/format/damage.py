"""The errors for a dataset whose files aren't as they were written."""

from __future__ import annotations

from daskshard.errors import DaskshardError

_FIX = "Restore it, or build the dataset again."


class BadRecord(DaskshardError):
    """What is wrong with some bytes, as a clause. Whoever knows their file adds its name."""


def damaged(file: object, cause: object) -> DaskshardError:
    """Return the error for a file whose content is wrong. `cause` is a clause."""
    return DaskshardError(f"{file} is damaged: {cause}. {_FIX}", file=file)


def missing(file: object) -> DaskshardError:
    """Return the error for a file that the dataset lists, and lacks."""
    return DaskshardError(f"{file} is missing. {_FIX}", file=file)
