"""Which files a user's reader gets. Only their names can tell, since it may read any format."""

from __future__ import annotations

import fnmatch
import posixpath
import re
from collections import Counter
from collections.abc import Sequence

from daskshard.core.storage.files import File
from daskshard.core.storage.probing import real_path
from daskshard.core.storage.urls import is_url, redact
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.files import natural_key
from daskshard.sources.kinds import ending_of
from daskshard.sources.walking import Found, expand, matches_pattern, without_markers

_ABOUT_DATA = re.compile(
    r"(readme|licen[cs]e|copying|citation|changelog|(md5|sha\d+)sums)([._-].*)?"
    r"|.*\.(md|rst|py|pyc|ipynb|ya?ml|toml|sh|md5|sha\d+)|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)


def choose_files(
    paths: Sequence[str], pattern: str | None, order: str
) -> tuple[list[Found], list[str]]:
    """Return the files in order, and warnings that name all others."""
    found: dict[str, Found] = {}
    skipped: list[File] = []
    hidden: list[File] = []
    twice: list[File] = []
    root = posixpath.dirname(posixpath.commonprefix([*map(redact, paths)]))
    for path in without_markers(paths):
        seen, named = expand(path, root if len(paths) > 1 else None, {})
        seen.sort(key=lambda one: natural_key(one.relative) if order == "natural" else one.relative)
        chosen = seen
        if not named:
            underscored = _underscored(path)
            hidden += underscored
            chosen = _data_among(
                [one for one in seen if one.file not in underscored], path, pattern
            )
            taken = {*underscored, *(one.file for one in chosen)}
            skipped += [one.file for one in seen if one.file not in taken]
        if not chosen:
            raise _nothing_at(path, [*(one.file for one in seen), *hidden], pattern)
        for one in chosen:
            real = one.file.path if is_url(path) else real_path(one.file.path)
            if found.setdefault(real, one) is not one:
                twice.append(one.file)
    passed_over = {
        f"Skipped files that aren't named {pattern}"
        if pattern
        else "Skipped files that seem to be no data; `pattern` or a glob would choose": skipped,
        "Skipped files whose names start with _, which are read only if you name them": hidden,
        "Files that were named or linked twice are read once": twice,
    }
    taken = {one.file for one in found.values()}
    for files in (skipped, hidden):  # another of the paths may have named them
        files[:] = [file for file in dict.fromkeys(files) if file not in taken]
    warnings = [f"{why}: {listing(files, 4)}." for why, files in passed_over.items() if files]
    return list(found.values()), warnings


def _underscored(path: str) -> dict[File, None]:
    """Return the files with a leading _, as cameras write them, which `expand` passes over."""
    folder, glob = posixpath.split(path)
    if path.startswith("http") or glob.startswith("_"):
        return {}
    found = expand(f"{path}/**/_*", None, {})[0]
    if "*" in glob or "?" in glob:
        beside = expand(f"{folder}/_*", None, {})[0]
        found += [one for one in beside if fnmatch.fnmatchcase(_name(one.file), glob)]
    names = {*without_markers(["", *(one.file.path for one in found)])}
    files = (one.file for one in found if one.file.path in names and _name(one.file)[0] == "_")
    return dict.fromkeys(sorted(files, key=str))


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
