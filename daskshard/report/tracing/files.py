"""From a file's name as a user types it, and a row in it, to the dataset's number for that row."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Sequence

from daskshard.core.storage.probing import real_path, status
from daskshard.core.storage.urls import absolute, is_url, redact
from daskshard.core.wording import closest, counted, listing
from daskshard.errors import DaskshardError, UsageError
from daskshard.format.manifest import Manifest
from daskshard.format.segments import Segment
from daskshard.report.tracing.reading import is_from_data


def input_named(manifest: Manifest, where: str, typed: str) -> int:
    """Return a file's number among the origin's inputs. One that was skipped is an error."""
    names = list(manifest.origin.inputs)
    found = _meant(typed, names)
    if not found and is_from_data(manifest):
        raise UsageError(
            f"{where} was built from data in Python, and not from files. To see where one of its "
            f"rows went, give {listing(names, 1)} as the file."
        )
    if not found:
        raise UsageError(f"{where} wasn't built from {redact(typed)}. {_advice(typed, names)}")
    if len(found) > 1:
        raise UsageError(
            f"{redact(typed)} could be any of {len(found):,} files of {where}: "
            f"{listing(found, 4)}. Give more of its path."
        )
    (name,) = found
    if name in manifest.skipped_files:
        raise DaskshardError(
            f"No row of {name} is in {where}. The build skipped it as a bad file: "
            f"{manifest.skipped_files[name]}"
        )
    return names.index(name)


def _meant(typed: str, names: Sequence[str]) -> list[str]:
    """Return the names that fit in the strictest way in which any does."""
    path = redact(absolute(typed))
    real = None if is_url(path) or status(path) is None else real_path(path)
    ending = "/" + posixpath.normpath(typed)
    ways: list[Callable[[str], bool]] = [
        lambda name: name in (typed, path),
        lambda name: name.startswith(f"{path} (number "),  # URLs that differ only in their query
        lambda name: bool(real) and not is_url(name) and real_path(name) == real,
        lambda name: name.endswith(ending),
    ]
    return next(filter(None, ([name for name in names if fits(name)] for fits in ways)), [])


def _advice(typed: str, names: Sequence[str]) -> str:
    folder = redact(absolute(typed)) + "/"
    if within := [name for name in names if name.startswith(folder)]:
        return f"That is a folder. Name one of its files: {listing(within, 3)}."
    own = posixpath.basename(redact(typed))
    # A file that differs in its number is another file, and no slip of the hand.
    numbered = [name for name in map(posixpath.basename, names) if _numbers(name) == _numbers(own)]
    near = next((name for name in numbered if name.startswith(own)), None) or closest(own, numbered)
    if alike := [name for name in names if posixpath.basename(name) == near]:
        return f"Did you mean {alike[0]}?"
    return f"Its {'file is' if len(names) == 1 else 'files are'} {listing(names, 3)}."


def _numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]{1,18}", name.removesuffix(".h5"))]


def row_number(segment: Segment, input: int, row: int, file: str, left_out: Sequence[str]) -> int:
    """Return the number of the input row that a file's row is, or is a part of.

    `left_out` are the causes for which the source itself may have left rows out.
    """
    if (number := segment.number_of(input, row)) is not None:
        return number
    own = [one for one in (*segment.stretches, *segment.beside) if one.input == input]
    end = max((one.row + one.rows for one in own), default=0)
    causes = f" ({listing(left_out)})" if left_out else ""
    if row < end:
        raise DaskshardError(f"Row {row:,} of {file} was left out by the source itself{causes}.")
    given = f"{counted(end, 'row')}, counted from 0" if end else "no row of its own"
    others = f" If it has more, the source itself left those out{causes}." if left_out else ""
    raise UsageError(f"{file} gave {given}, so the dataset has no row {row:,} of it.{others}")
