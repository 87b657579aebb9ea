"""The errors and warnings that users see."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator


class DaskshardError(Exception):
    """The base class of daskshard's errors: the data is bad, or a build or a check has failed.

    The message names the file, the cause and the fix.
    """

    def __init__(self, *args: object, file: object = None) -> None:
        super().__init__(*args)
        self.file = None if file is None else str(file)  # the file that the message names


class UsageError(DaskshardError, ValueError):
    """A call or a job has an option that is unknown, out of range, or at odds with another."""


class MissingFileError(DaskshardError):
    """A file doesn't exist, on a disk or at a URL. Any other failure to read it is not this."""


class MissingPackage(DaskshardError, ImportError):
    """An optional package isn't installed. That is no file's fault."""


class DaskshardWarning(UserWarning):
    """The category of daskshard's warnings: something deserves a look, but the work goes on."""


def warn(message: str) -> None:
    warnings.warn(message, DaskshardWarning, stacklevel=2)


@contextlib.contextmanager
def naming(file: object) -> Iterator[None]:
    """Put a file's name in front of our errors, unless they name a file already."""
    try:
        yield
    except DaskshardError as error:
        if error.file is not None:
            raise
        kind = MissingPackage if isinstance(error, MissingPackage) else DaskshardError
        raise kind(f"{file}: {error}", file=file) from error
