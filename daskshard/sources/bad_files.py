"""Telling a bad file, which a build names or leaves out, from a failure that isn't the file's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from daskshard.core.schema import TypeConflict
from daskshard.core.storage.failures import is_storage_failure
from daskshard.errors import DaskshardError, MissingPackage, UsageError, naming
from daskshard.sources.base import ChangedInput, Input


class BadFiles(DaskshardError):
    """Files that can't be read as they are. `errors` has each one's message, by its location."""

    def __init__(self, errors: dict[str, str], file: object = None) -> None:
        super().__init__(errors, file=file)
        self.errors = errors

    @classmethod
    def of_all(cls, found: Sequence[BadFiles]) -> BadFiles:
        """Return one error for all files, with the first message about each."""
        errors = {location: text for one in found[::-1] for location, text in one.errors.items()}
        return cls(errors, found[0].file)

    def as_result(self) -> BadFiles:
        """Return it without its causes, which may have no pickle, for a task to give back."""
        return BadFiles(self.errors, self.file)

    def __str__(self) -> str:
        return "\n".join(self.errors.values())


def is_the_files_fault(error: DaskshardError) -> bool:
    """Tell whether an error in reading a file will come again until the file is repaired."""
    others = UsageError | ChangedInput | TypeConflict | MissingPackage
    return not (isinstance(error, others) or is_storage_failure(error))


@contextlib.contextmanager
def blaming(location: str | None, name: object) -> Iterator[None]:
    """Put `name` in front of the block's errors, and raise `BadFiles` if `location` is at fault."""
    try:
        yield
    except BadFiles:
        raise
    except DaskshardError as error:
        with naming(name):
            if location is None or not is_the_files_fault(error):
                raise
            message = str(error) if error.file else f"{name}: {error}"
            raise BadFiles({location: message}, error.file or name) from error


@contextlib.contextmanager
def blaming_input(input: Input) -> Iterator[None]:
    """Do as `blaming` for an input, unless it has changed, which would explain any failure."""
    try:
        with blaming(input.sole_location(), input):
            yield
    except Exception:
        input.check_unchanged()
        raise


@contextlib.contextmanager
def unless_bad() -> Iterator[None]:
    """Leave the block quietly if a file that it only samples is bad. The survey names that."""
    try:
        yield
    except DaskshardError as error:
        if not is_the_files_fault(error):
            raise
