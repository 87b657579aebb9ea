"""What becomes of bad files: one error names them all, or the job goes on without them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from daskshard.core.storage.urls import redact
from daskshard.core.wording import counted, listing
from daskshard.errors import DaskshardError, warn
from daskshard.job.job import Job
from daskshard.planning.survey import NoRows
from daskshard.sources.bad_files import BadFiles
from daskshard.sources.base import Input

Result = TypeVar("Result")

MOST_ERRORS = 10  # further files are only named


def despite_bad_files(
    job: Job,
    inputs: list[Input],
    attempt: Callable[[list[Input], dict[str, str]], Result],
    known: dict[str, str] | None = None,
    appending: bool = False,
) -> Result:
    """Return `attempt(good inputs, each bad file's error)`, which is made again if it finds more.

    So the result is that of a job that never had those files. `known` were found earlier. In an
    append, the dataset's own files are good, whatever the new ones are.
    """
    bad = dict(known) if known and len(known) <= job.skip_bad_files else {}
    good = job.source.without(inputs, bad) if bad else inputs
    if not good:  # so that they are found bad again, and that is told
        bad, good = {}, inputs
    _warn_of(bad)
    while True:
        try:
            return attempt(good, bad)
        except BadFiles as found:
            if not found.errors.keys() <= {*locations(good)}:
                raise  # leaving files out wouldn't help
            both = bad | found.errors
            bad = {location: both[location] for location in locations(inputs) if location in both}
            good = job.source.without(inputs, bad)
            if not (good or appending):
                raise DaskshardError(_none_is_good(bad), file=found.file) from None
            if len(bad) > job.skip_bad_files or (job.split and job.split.rows):
                raise DaskshardError(_too_many(job, bad), file=found.file) from None
            if not good:
                raise NoRows("\n  ".join(["Every new file is bad:", *error_lines(bad)])) from None
            _warn_of({location: bad[location] for location in bad if location in found.errors})


def locations(inputs: list[Input]) -> list[str]:
    """Return the location of each of the inputs' files, in order."""
    return list(dict.fromkeys(location for one in inputs for location, _, _ in one.versions()))


def error_lines(bad: dict[str, str]) -> list[str]:
    """Return the first few files' errors, and then the names of all the others."""
    lines = list(bad.values())[:MOST_ERRORS]
    if others := list(bad)[MOST_ERRORS:]:
        lines.append(f"Also {', '.join(map(redact, others))}.")
    return lines


def _warn_of(bad: dict[str, str]) -> None:
    if bad:
        warn("\n  ".join([f"Going on without {counted(len(bad), 'bad file')}:", *error_lines(bad)]))


def _none_is_good(bad: dict[str, str]) -> str:
    """Where all fail alike, the job is likelier at fault than they, so one error stands for all."""
    first, *others = bad
    if len({error.replace(redact(location), "") for location, error in bad.items()}) > 1:
        return "\n  ".join([f"None of the {len(bad):,} files can be read:", *error_lines(bad)])
    rest = f"No other input can be read either: {listing(map(redact, others), 4)}."
    return _followed_by(bad[first], rest) if others else bad[first]


def _followed_by(error: str, sentence: str) -> str:
    """An error of several lines may end in one to paste, which must stay a line of its own."""
    return error + ("\n" if "\n" in error else " ") + sentence


def _too_many(job: Job, bad: dict[str, str]) -> str:
    them = "it" if len(bad) == 1 else "them"
    if job.split and job.split.rows:
        otherwise = (
            "No file can be skipped, since the lists of row numbers count the rows of all files."
        )
    else:
        otherwise = f"To go on without {them}, give --skip-bad-files {len(bad)}."
    if len(bad) == 1:
        return _followed_by(next(iter(bad.values())), otherwise)
    lines = "\n  ".join([f"{len(bad):,} files can't be read:", *error_lines(bad)])
    return f"{lines}\nRepair them, and run the same command again. {otherwise}"
