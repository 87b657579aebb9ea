"""Calling a reader on a file, and telling whose fault a failure is."""

from __future__ import annotations

import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from daskshard.core.storage.files import File
from daskshard.errors import DaskshardError, MissingPackage, UsageError
from daskshard.sources.custom.copies import local_path
from daskshard.sources.kinds import refuse_pointer

if TYPE_CHECKING:
    from daskshard.core.user_code.finding import UserCode

SMALLER_PIECES = (
    "Give workers more memory, or save smaller files. A file is read in pieces only if its reader "
    "gives lazy arrays, such as memory maps, as that of uncompressed NumPy files does."
)


class Given(NamedTuple):
    """What a reader gave, and warnings to follow the file's name."""

    data: Any
    warnings: tuple[str, ...] = ()


class Reader(ABC):
    """Gives a file's rows. One that is `trusted` gives the same at every call."""

    trusted: ClassVar[bool] = False
    _run = ""

    @abstractmethod
    def read(self, file: File, path: str, fields: Sequence[str] | None, check: bool) -> Given:
        """Read the file, which is at a local `path`. With `check`, also look for damage."""

    @abstractmethod
    def failure(self, file: File, error: BaseException) -> str:
        """Say that reading failed with an error that isn't ours."""

    def naming(self, file: File) -> str:
        """Return what to put before an error about the rows that it gave."""
        return str(file)

    def digests(self) -> dict[str, str]:
        """Return a digest of the code, if it isn't ours."""
        return {}

    def refresh(self) -> None:  # noqa: B027
        """Let the next use see any edits of the code."""

    def for_run(self, run: str) -> Reader:
        """Return the reader for the tasks of one run."""
        own = copy.copy(self)
        own._run = run
        return own

    @contextlib.contextmanager
    def reading(self, file: File) -> Iterator[str]:
        """Yield the file's local path. Errors become ours, also those of lazy arrays."""
        path = local_path(file, self._run)
        refuse_pointer(file, path)
        try:
            yield path
        except DaskshardError as error:
            if error.file is not None:
                raise
            raise DaskshardError(f"{self.naming(file)}: {error}", file=file) from error
        except (Exception, SystemExit) as error:
            what = self.failure(file, error).replace(path, str(file))
            if isinstance(error, ImportError):
                fix = "Install what it imports, on the workers too."
                raise MissingPackage(f"{what} {fix}", file=file) from error
            if isinstance(error, MemoryError):
                raise UsageError(f"{what} {SMALLER_PIECES}", file=file) from error
            fix = "Copy or write it again." if self.trusted else "Correct the reader or the file."
            raise DaskshardError(f"{what} {fix}", file=file) from error


class UsersReader(Reader):
    """A user's function."""

    def __init__(self, code: UserCode) -> None:
        self._code = code

    def __str__(self) -> str:
        return self._code.name

    def read(self, file: File, path: str, fields: Sequence[str] | None, check: bool) -> Given:
        data = self._code.resolved.function(path)
        if hasattr(type(data), "npartitions") and hasattr(data, "index"):  # Dask's frame
            data = data.compute(scheduler="synchronous")
        return Given(data)

    def failure(self, file: File, error: BaseException) -> str:
        from daskshard.core.user_code.packing import describe

        return f"{file}: the reader {self} failed with {describe(error).rstrip('.')}."

    def naming(self, file: File) -> str:
        return f"{file}, as {self} reads it"

    def digests(self) -> dict[str, str]:
        return {self._code.name: self._code.resolved.packed.digest}

    def refresh(self) -> None:
        self._code.refresh()
