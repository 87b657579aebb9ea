"""Which files a user's reader gets. Only their names can tell, since it may read any format."""

from __future__ import annotations

import fnmatch
import functools
import posixpath
import re
from collections import Counter
from collections.abc import Sequence

from daskshard.core.storage.files import File
from daskshard.core.storage.urls import redact
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.files import Search, Sorted, gather, set_aside
from daskshard.sources.kinds import ending_of
from daskshard.sources.walking import Found, Sought, matches_pattern

_ABOUT_DATA = re.compile(
    r"(readme|licen[cs]e|copying|citation|changelog|(md5|sha\d+)sums)([._-].*)?"
    r"|.*\.(md|rst|py|pyc|ipynb|ya?ml|toml|sh|md5|sha\d+)|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)


def choose_files(paths: Sequence[str], pattern: str | None, order: str) -> Search:
    """Find the files that a reader gets."""
    skipped_as = (
        f"aren't named {pattern}"
        if pattern
        else "don't look like data (a `pattern` or a glob can choose them)"
    )
    sort_out = functools.partial(_sort_out, pattern)
    return gather(paths, order, {}, Sought.ANYTHING, sort_out, skipped_as)


def _sort_out(pattern: str | None, path: str, seen: list[Found]) -> Sorted:
    hidden = {one.file: None for one in seen if set_aside(one.file.path, pattern or path)}
    data = _data_among([one for one in seen if one.file not in hidden], path, pattern)
    if not data:
        raise _nothing_at(path, [one.file for one in seen], pattern)
    sorted_out = {*hidden, *(one.file for one in data)}
    return Sorted(data, [one.file for one in seen if one.file not in sorted_out], list(hidden))


def _name(file: File) -> str:
    return posixpath.basename(str(file))


def _data_among(seen: list[Found], path: str, pattern: str | None) -> list[Found]:
    """Return what a pattern or a glob names. In a folder, the data is the files of one ending."""
    if pattern is not None:
        return [one for one in seen if matches_pattern(one.file.path, path, pattern)]
    glob = posixpath.basename(path)
    if glob.strip("*") and all(
        fnmatch.fnmatchcase(one.relative.split("/")[-1], glob) for one in seen
    ):
        return seen
    candidates = [one for one in seen if not _ABOUT_DATA.fullmatch(_name(one.file))]
    counts = Counter(_ending(one.file) for one in candidates)
    # Beside many files of one ending, a single other one is labels or notes.
    many = [ending for ending, count in counts.items() if count > 1 or len(counts) == 1]
    if counts and len(many) != 1:
        kinds = [f"{count:,} of *{ending}" for ending, count in counts.most_common()]
        example = next(filter(None, (ending for ending, _ in counts.most_common())))
        raise DaskshardError(
            f"{redact(path)} holds several kinds of file: {listing(kinds, 4)}. Say which of them "
            f'the reader takes, as with the pattern "**/*{example}".',
            file=redact(path),
        )
    return [one for one in candidates if _ending(one.file) in many]


def _ending(file: File) -> str:
    """Return the ending as a glob. A running number is none, so `.001` and `.002` are alike."""
    return re.sub(r"\d{2,}|(?<=\.)\d$", "[0-9]*", ending_of(file.path))


def _nothing_at(path: str, seen: list[File], pattern: str | None) -> DaskshardError:
    where = redact(path)
    if not seen:
        return DaskshardError(f"No files found at {where}. Check the path.", file=where)
    wanted = f"files named {pattern}" if pattern else "data files"
    return DaskshardError(
        f"No {wanted} found at {where}, only {listing(map(_name, dict.fromkeys(seen)), 4)}. "
        "Check the path, or name the files with a glob.",
        file=where,
    )
