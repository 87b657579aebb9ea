"""From the paths, folders and globs that a user names to an ordered list of data files."""

from __future__ import annotations

import fnmatch
import glob
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from daskshard.errors import DaskshardError, listing
from daskshard.manifest import MANIFEST
from daskshard.sources.kinds import Kind, kind_by_content, kind_by_ending, require_kind
from daskshard.storage import File, Folder, explained, filesystem, is_url, redact

# Files with these endings are plainly no input, so they aren't opened to find out.
_NOT_DATA = (".tfrecord", ".tfrecords", ".tfindex", ".json", ".yaml", ".yml", ".md", ".py")


class Found(NamedTuple):
    """A data file, and its path below the folder or glob that gave it."""

    file: File
    relative: str


def natural_key(text: str) -> list[tuple[str, int, str]]:
    """Sorts runs of digits by their value."""
    return [(word, int(digits or -1), digits) for word, digits in re.findall(r"(\D*)(\d*)", text)]


def find_files(
    paths: Sequence[str], kinds: tuple[Kind, ...], pattern: str | None, order: str
) -> tuple[list[Found], list[str]]:
    """The files of the given kinds, and warnings about the others."""
    found: dict[str, Found] = {}
    skipped: list[File] = []
    twice = []
    root = posixpath.dirname(os.path.commonprefix(list(paths)))  # noqa: RUF071 (URLs too)
    for path in paths:
        candidates, named = _expand(path, root if len(paths) > 1 else None)
        candidates.sort(key=lambda c: natural_key(c.relative) if order == "natural" else c.relative)
        count = len(found) + len(twice)
        for candidate in candidates:
            file = candidate.file
            if not named and not _matches(file.path, path, pattern):
                if kind_by_ending(file.path) in kinds:
                    skipped.append(file)
            elif not named and not _is_data(file, kinds):
                skipped.append(file)
            elif file.path in found:
                twice.append(file)
            else:
                found[file.path] = candidate
        if len(found) + len(twice) == count:
            _refuse(path, candidates, kinds, pattern)
    wanted = " or ".join(kinds) + (f" named {pattern}" if pattern else "")
    notes = [f"Skipped files that aren't {wanted}: {listing(skipped, 4)}."] * bool(skipped)
    notes += [f"Files that were named twice are read once: {listing(twice, 4)}."] * bool(twice)
    return list(found.values()), notes


def _matches(file: str, path: str, pattern: str | None) -> bool:
    """Whether a folder's file fits the pattern. A glob's files are those that it names."""
    if pattern is None or not file.startswith(path + "/"):
        return True
    parts, globs = file[len(path) + 1 :].split("/"), pattern.split("/")
    if globs[0] == "**":
        parts, globs = parts[-len(globs) + 1 :], globs[1:]
    return len(parts) == len(globs) and all(map(fnmatch.fnmatchcase, parts, globs))


def _is_data(file: File, kinds: tuple[Kind, ...]) -> bool:
    # A known ending is enough, so that a broken file is reported and not skipped.
    kind = kind_by_ending(file.path)
    if kind is None and not file.path.lower().endswith(_NOT_DATA):
        kind = kind_by_content(file)
    return kind in kinds


def _refuse(path: str, seen: list[Found], kinds: tuple[Kind, ...], pattern: str | None) -> None:
    if not seen:
        raise DaskshardError(f"No files found at {redact(path)}. Check the path.")
    if len(seen) == 1 and pattern is None:
        require_kind(seen[0].file, kinds)
    raise DaskshardError(
        f"No {' or '.join(kinds)} files{f' named {pattern}' if pattern else ''} found at "
        f"{redact(path)}, only {listing((c.relative for c in seen), 4)}. Check the path."
    )


def _expand(path: str, root: str | None) -> tuple[list[Found], bool]:
    """What a path gives, and whether it names one file. A name that exists is never a glob."""
    with explained(path, "read"):
        if _is_folder(path):
            files, base = list(_below(path)), path
        elif file := File.find(path):
            return [Found(file, path[len(root or posixpath.dirname(path)) + 1 :])], True
        elif magic := re.search(r"[*?[]", path):
            base = _literal_folder(path, magic.start())
            matches = [m for m in _glob(base, path[len(base) :]) if not _ignored(m[len(base) :])]
            files = [f for m in matches for f in (_below(m) if _is_folder(m) else [_existing(m)])]
        else:
            return [], False
    return [Found(file, file.path[len(root or base) + 1 :]) for file in files], False


def _literal_folder(path: str, first_magic: int) -> str:
    """The folder where a glob starts: brackets in the name of an existing one are its own."""
    base = posixpath.dirname(path)
    while len(base) > first_magic and not _is_folder(base):
        base = posixpath.dirname(base)
    return base


def _glob(base: str, rest: str) -> list[str]:
    if not is_url(base):
        return glob.glob(glob.escape(base) + rest, recursive=True)
    fs, inner = filesystem(base)
    return [base + match[len(inner) :] for match in fs.glob(inner + rest)]


def _is_folder(path: str) -> bool:
    if not is_url(path):
        return os.path.isdir(path)
    fs, inner = filesystem(path)
    return not path.startswith("http") and bool(fs.isdir(inner))


def _ignored(relative: str) -> bool:
    """Markers, checksums and hidden folders that tools leave beside the data."""
    hidden = (
        part[:1] == "." or (part[:1] == "_" and "=" not in part) for part in relative.split("/")
    )
    return any(hidden) or relative.endswith(".crc")


def _existing(path: str) -> File:
    if (file := File.find(path)) is None:
        raise DaskshardError(f"{redact(path)} is a broken link. Mend it, or remove it.")
    return file


def _below(folder: str, parents: tuple[str, ...] = ()) -> Iterator[File]:
    if is_url(folder):
        yield from (file for name, file in Folder(folder).files().items() if not _ignored(name))
        return
    if (real := os.path.realpath(folder)) in parents:
        return
    entries = [entry for entry in os.scandir(folder) if not _ignored(entry.name)]
    names = {entry.name for entry in entries}
    if parents and MANIFEST in names and any(name.endswith(_NOT_DATA[:2]) for name in names):
        return  # a dataset that was built from these files
    for entry in entries:
        if entry.is_dir():
            yield from _below(entry.path, (*parents, real))
        else:
            yield _existing(entry.path)
