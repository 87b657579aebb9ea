"""From the paths, folders and globs that a user names to an ordered list of data files."""

from __future__ import annotations

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn

from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import File, Folder
from daskshard.core.storage.names import MANIFEST
from daskshard.core.storage.remote import retried
from daskshard.core.storage.urls import is_url, redact
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.kinds import KINDS, Kind, kind_by_content, kind_by_ending, require_kind

_OUTPUT = (".tfrecord", ".tfrecords", ".tfindex")
# Files with these endings are plainly no input, so they aren't opened to find out.
_NOT_DATA = (*_OUTPUT, ".json", ".yaml", ".yml", ".md", ".py", ".ipynb", ".log", ".png", ".jpg")
_MARKER = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_\d+|\._.*|.*\.crc")
_MAGIC = re.compile(r"[*?[]")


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
    hidden: list[File] = []
    twice: list[File] = []
    root = posixpath.dirname(os.path.commonprefix([*map(redact, paths)]))  # noqa: RUF071
    for path in _without_markers(paths):
        candidates, named = _expand(path, root if len(paths) > 1 else None)
        candidates.sort(key=lambda c: natural_key(c.relative) if order == "natural" else c.relative)
        count = len(found) + len(twice)
        for candidate in candidates:
            file = candidate.file
            if not named and not _matches(file.path, path, pattern):
                if kind_by_ending(file.path) in kinds:
                    skipped.append(file)
            elif not named and _set_aside(file.path, pattern or path):
                hidden.append(file)
            elif not named and not _is_data(file, kinds):
                skipped.append(file)
            elif (real := file.path if is_url(path) else os.path.realpath(file.path)) in found:
                twice.append(file)
            else:
                found[real] = candidate
        if len(found) + len(twice) == count:
            _refuse(path, candidates, kinds, pattern)
    wanted = " or ".join(kinds) + (f" named {pattern}" if pattern else "")
    notes = {
        f"Skipped files that aren't {wanted}": skipped,
        "Skipped files whose names start with _, which are read only if you name them": hidden,
        "Files that were named or linked twice are read once": twice,
    }
    return list(found.values()), [f"{n}: {listing(f, 4)}." for n, f in notes.items() if f]


def find_kind(paths: Sequence[str]) -> tuple[Kind, File]:
    """The one kind of data at some paths, and a file of it. Opens a file for each ending."""
    samples: dict[Kind, File] = {}
    endings = set()
    for path in _without_markers(paths):
        # Sources look at each file later, so a long list of like files needn't be checked here.
        if kind_by_ending(path) and _ending(path) in endings:
            continue
        candidates, named = _expand(path, None)
        candidates.sort(key=lambda c: (kind_by_ending(c.relative) is None, natural_key(c.relative)))
        for file, _ in candidates:
            if samples and _ending(file.path) in endings:
                continue
            if named or not (file.path.lower().endswith(_NOT_DATA) or _set_aside(file.path, path)):
                endings.add(_ending(file.path))
                if kind := kind_by_content(file) or kind_by_ending(file.path):
                    samples.setdefault(kind, file)
        if not samples:
            _refuse(path, candidates, KINDS, None)
    (kind, file), *others = samples.items()
    if others:
        folder, name = posixpath.split(str(file))
        glob = f"*{ending}" if (ending := posixpath.splitext(name)[1]) else f"{name[:4]}*"
        raise DaskshardError(
            f"The input holds {' and '.join(f'{k} ({f})' for k, f in samples.items())}, and a "
            f"dataset is built from one kind. Name its files, as in '{folder}/{glob}'."
        )
    return kind, file


def _ending(path: str) -> str:
    return re.sub(r"\d{2,}", "", posixpath.splitext(redact(path))[1].lower())


def _without_markers(paths: Sequence[str]) -> Sequence[str]:
    """A shell makes `data/*` a list that names the markers too."""
    return [path for path in paths if not _MARKER.fullmatch(posixpath.basename(path))] or paths


def _matches(file: str, path: str, pattern: str | None) -> bool:
    """Whether a folder's file fits the pattern. A glob's files are those that it names."""
    if pattern is None or not file.startswith(path + "/"):
        return True
    return _fits(file[len(path) + 1 :].split("/"), pattern.split("/"))


def _fits(parts: list[str], globs: list[str]) -> bool:
    if not (parts and globs):
        return not (parts or globs)
    if globs[0] == "**":
        return len(globs) == 1 or any(_fits(parts[n:], globs[1:]) for n in range(len(parts)))
    return fnmatch.fnmatchcase(parts[0], globs[0]) and _fits(parts[1:], globs[1:])


def _set_aside(file: str, asked: str) -> bool:
    """Whether a leading _ hides a file, as it does from Spark and Arrow."""
    return posixpath.basename(file)[0] == "_" != posixpath.basename(asked)[:1]


def _is_data(file: File, kinds: tuple[Kind, ...]) -> bool:
    # The right ending is enough, so that a broken file is reported and not skipped.
    if kind_by_ending(file.path) in kinds:
        return True
    return not file.path.lower().endswith(_NOT_DATA) and kind_by_content(file) in kinds


def _refuse(path: str, seen: list[Found], kinds: tuple[Kind, ...], pattern: str | None) -> NoReturn:
    if not seen:
        raise DaskshardError(f"No files found at {redact(path)}. Check the path.")
    advice = "Check the path."
    if pattern is None:
        try:
            require_kind(max((c.file for c in seen), key=lambda file: file.size), kinds)
        except DaskshardError as error:
            if len(seen) == 1:
                raise
            advice = str(error)
    raise DaskshardError(
        f"No {' or '.join(kinds)} files{f' named {pattern}' if pattern else ''} found at "
        f"{redact(path)}, only {listing((c.relative for c in seen), 4)}. {advice}"
    )


def _expand(path: str, root: str | None) -> tuple[list[Found], bool]:
    """What a path gives, and whether it names one file. A name that exists is never a glob."""
    with explained(path, "read"):
        base, named = path, False
        if _is_folder(path):
            files = list(_below(path))
        elif file := File.find(path) if is_url(path) or not os.path.islink(path) else _target(path):
            files, base, named = [file], posixpath.dirname(redact(path)), True
        elif magic := _MAGIC.search(path.partition("?")[0] if path.startswith("http") else path):
            base = _literal_folder(path, magic.start())
            globs = path[len(base) :].strip("/").split("/")
            files = list(dict.fromkeys((_remote_glob if is_url(base) else _glob)(base, globs)))
        else:
            return [], False
    base = redact(base)
    if root and (base + "/").startswith(root.rstrip("/") + "/"):
        base = root
    return [Found(file, str(file)[len(base) :].lstrip("/")) for file in files], named


def _literal_folder(path: str, first_magic: int) -> str:
    """The folder where a glob starts: brackets in the name of an existing one are its own."""
    base = posixpath.dirname(path)
    while len(base) > first_magic and not _is_folder(base):
        base = posixpath.dirname(base)
    return base


def _glob(folder: str, globs: list[str], parents: tuple[str, ...] = ()) -> Iterator[File]:
    """Unlike Python's own, this reports unreadable folders, and ends in a loop of links."""
    glob, *rest = globs
    if not os.path.isdir(folder) or (real := os.path.realpath(folder)) in parents:
        return
    if glob == "**":
        yield from _glob(folder, rest or ["*"])
    for entry in _entries(folder, hidden=glob[0] in "._") if rest or glob != "**" else ():
        if entry.name != glob and not fnmatch.fnmatchcase(entry.name, glob):
            continue
        if glob == "**":
            yield from _glob(entry.path, globs, (*parents, real))
        else:
            yield from _glob(entry.path, rest) if rest else _files_at(entry, (real,))


def _remote_glob(base: str, globs: list[str]) -> Iterator[File]:
    inner, matches = retried(
        base, lambda fs, inner: (inner, fs.glob("/".join([inner, *globs]), detail=True))
    )
    hidden = any(glob[:1] in "._" for glob in globs)
    for match, info in matches.items():
        if hidden or not _ignored(match[len(inner) :]):
            path = base + match[len(inner) :]
            yield from _below(path) if info["type"] == "directory" else [File.from_info(path, info)]


def _is_folder(path: str) -> bool:
    if not is_url(path):
        return os.path.isdir(path)
    return not path.startswith("http") and retried(path, lambda fs, inner: bool(fs.isdir(inner)))


def _ignored(relative: str) -> bool:
    """Markers, checksums and hidden folders that tools leave beside the data."""
    return any(
        part.startswith(".")
        or part == "lost+found"
        or _MARKER.fullmatch(part)
        or (part.startswith("_") and "=" not in part and not kind_by_ending(part))
        for part in relative.split("/")
    )


def _target(path: str) -> File:
    if (file := File.find(path)) is None:
        raise DaskshardError(f"{redact(path)} is a broken link. Mend it, or remove it.")
    return file


def _entries(folder: str, hidden: bool = False) -> list[os.DirEntry[str]]:
    with explained(folder, "list"), os.scandir(folder) as entries:
        return [entry for entry in entries if hidden or not _ignored(entry.name)]


def _files_at(entry: os.DirEntry[str], parents: tuple[str, ...]) -> Iterator[File]:
    if os.path.isdir(entry):
        yield from _below(entry.path, parents)
    # Opening a pipe would wait for ever. A broken link may have been data.
    elif os.path.isfile(entry) or not (os.path.exists(entry) or entry.name.endswith(_NOT_DATA)):
        yield _target(entry.path)


def _below(folder: str, parents: tuple[str, ...] = ()) -> Iterator[File]:
    if is_url(folder):
        files = {name: file for name, file in Folder(folder).files().items() if not _ignored(name)}
        built = tuple(name[: -len(MANIFEST)] for name in files if name.endswith(f"/{MANIFEST}"))
        for name, file in files.items():
            if not (name.startswith(built) and name.endswith(_NOT_DATA)):
                yield file
    elif (real := os.path.realpath(folder)) not in parents:
        entries = _entries(folder)
        names = {entry.name for entry in entries}
        if parents and MANIFEST in names and any(name.endswith(_OUTPUT) for name in names):
            return  # a dataset that was built from these files
        for entry in entries:
            yield from _files_at(entry, (*parents, real))
