"""The files that one path, folder or glob gives, on a disk or at a URL."""

from __future__ import annotations

import enum
import fnmatch
import functools
import itertools
import os
import posixpath
import re
import stat
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from daskshard.core.storage import remote
from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import File, Folder
from daskshard.core.storage.names import MANIFEST
from daskshard.core.storage.probing import is_folder, is_link, real_path, status
from daskshard.core.storage.stores import MARKERS, STORE_ENDING
from daskshard.core.storage.urls import is_url, redact
from daskshard.core.storage.waiting import side_by_side
from daskshard.errors import DaskshardError
from daskshard.sources.kinds import ending_of, kind_by_ending
from daskshard.sources.stores import store_in, store_on_the_web, with_stores

_OUTPUT = (".tfrecord", ".tfrecords", ".tfindex", ".tfgroups", ".tfcolumns", ".tfbreaks")
# Files with these endings are plainly no input, so they aren't opened to find out.
NOT_DATA = (*_OUTPUT, ".json", ".yaml", ".yml", ".md", ".py", ".ipynb", ".log", ".png", ".jpg")
_MARKER = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(started|committed)_\d+|_delta_log|_change_data|\._.*|.*\.crc"
    r"|__MACOSX"
)
_MAGIC = re.compile(r"[*?[]")


class Sought(enum.Enum):
    """What a walk looks for."""

    KINDS = enum.auto()  # files of the kinds that sources know
    STORES = enum.auto()  # those too, but a Zarr store counts as one file, and isn't walked
    ANYTHING = enum.auto()  # files of any ending


class Found(NamedTuple):
    """A data file, and its path below the folder or glob that gave it."""

    file: File
    relative: str


Listings: TypeAlias = "dict[str, Collection[str]]"
"""For each URL that was listed whole: the relative paths of all its files, hidden ones too."""


Walk: TypeAlias = "Iterator[File | Walk]"
"""Yields files, and further walks that haven't started, so that those can run side by side."""


class Expanded(NamedTuple):
    """A path's files, in no order, and whether it names just one."""

    files: list[Found]
    named: bool


def without_markers(paths: Sequence[str]) -> Sequence[str]:
    """Drop markers such as `_SUCCESS`, which a shell's `data/*` names beside the data."""
    return [path for path in paths if not _MARKER.fullmatch(posixpath.basename(path))] or paths


def matches_pattern(file: str, path: str, pattern: str | None) -> bool:
    """Tell whether a folder's file fits the pattern. A glob's files always do."""
    if pattern is None or not file.startswith(path + "/"):
        return True
    return _fits(file[len(path) + 1 :].split("/"), pattern.split("/"))


def _fits(parts: list[str], globs: list[str]) -> bool:
    """Tell whether a path's parts fit a glob's, in which `**` stands for any folders."""
    if not (parts and globs):
        return not (parts or globs)
    if globs[0] == "**":
        return len(globs) == 1 or any(_fits(parts[n:], globs[1:]) for n in range(len(parts)))
    return fnmatch.fnmatchcase(parts[0], globs[0]) and _fits(parts[1:], globs[1:])


def expand(
    paths: Sequence[str], root: str | None, listings: Listings, sought: Sought = Sought.KINDS
) -> list[Expanded]:
    """Return each path's files.

    A name that exists is never a glob. Files are relative to `root`, if they lie below it.
    Folders that are listed at a URL are added to `listings`.
    """
    at_a_url = any(map(is_url, paths))
    starts = side_by_side(functools.partial(_start, listings, sought), paths, remote=at_a_url)
    files: list[list[File]] = [[] for _ in paths]

    def step(numbered: tuple[int, Walk]) -> list[tuple[int, File | Walk]]:
        number, walk = numbered
        with explained(paths[number], "read"):
            return [(number, one) for one in walk]

    level = [(number, start) for number, (_, start) in enumerate(starts) if start]
    while level:
        walks = []
        for number, one in level:
            if isinstance(one, File):
                files[number].append(one)
            else:
                walks.append((number, one))
        level = list(itertools.chain.from_iterable(side_by_side(step, walks, remote=at_a_url)))
    return [
        _expanded(path, base, root, own)
        for path, (base, _), own in zip(paths, starts, files, strict=True)
    ]


def _start(listings: Listings, sought: Sought, path: str) -> tuple[str | None, File | Walk | None]:
    """Return the folder where a path's walk starts, and that walk; or None and the path's file."""
    with explained(path, "read"):
        if _is_folder(path):
            return path, _below_url(path, listings, sought) if is_url(path) else _below(
                path, sought
            )
        if file := _named_file(path, sought):
            return None, file
        if magic := _MAGIC.search(path.partition("?")[0] if path.startswith("http") else path):
            base = _literal_folder(path, magic.start())
            globs = path[len(base) :].strip("/").split("/")
            if is_url(base):
                return base, _remote_glob(base, globs, listings, sought)
            return base, _glob(base, globs, sought)
    return path, None


def _expanded(path: str, base: str | None, root: str | None, files: list[File]) -> Expanded:
    named = base is None or bool(base == path and files and files[0].path == path)  # as a store
    base = posixpath.dirname(redact(path)) if named else redact(str(base))
    if root and (base + "/").startswith(root.rstrip("/") + "/"):
        base = root
    found = [Found(file, str(file)[len(base) :].lstrip("/")) for file in dict.fromkeys(files)]
    return Expanded(found, named)


def _named_file(path: str, sought: Sought) -> File | None:
    on_the_web = is_url(path) and path.startswith("http")
    if (
        sought is Sought.STORES
        and on_the_web
        and "*" not in path
        and (store := store_on_the_web(path))
    ):
        return store
    return _link_target(path) if not is_url(path) and is_link(path) else File.find(path)


def _literal_folder(path: str, first_magic: int) -> str:
    """Return the folder where a glob starts. Brackets in an existing one's name are its own."""
    base = posixpath.dirname(path)
    while len(base) > first_magic and not _is_folder(base):
        base = posixpath.dirname(base)
    return base


def _glob(folder: str, globs: list[str], sought: Sought, parents: tuple[str, ...] = ()) -> Walk:
    """Yield a glob's files. Unlike Python's, this reports unreadable folders and ends loops."""
    glob, *rest = globs
    if not is_folder(folder) or (real := real_path(folder)) in parents:
        return
    if glob == "**":
        if sought is Sought.STORES and parents and store_in(folder):
            return
        yield from _glob(folder, rest or ["*"], sought)
        if rest:
            for entry in _entries(folder, sought):
                yield _glob(entry.path, globs, sought, (*parents, real))
        return
    for entry in _entries(folder, sought, hidden=glob[0] in "._"):
        if entry.name == glob or fnmatch.fnmatchcase(entry.name, glob):
            yield _glob(entry.path, rest, sought) if rest else _files_at(entry, sought, (real,))


def _remote_glob(base: str, globs: list[str], listings: Listings, sought: Sought) -> Walk:
    if sought is Sought.STORES and globs == ["**"]:
        globs = ["*"]  # the same files, by way of the folders
    hidden = any(glob[:1] in "._" for glob in globs)

    def below(folder: str, globs: list[str]) -> Walk:
        for name, info, rest in _remote_matches(folder, globs):
            path, is_file = f"{folder}/{name}", info["type"] != "directory"
            if rest:
                yield below(path, rest)
            elif hidden or not _ignored(
                path[len(base) + 1 :], sought is Sought.ANYTHING and is_file
            ):
                yield File.from_info(path, info) if is_file else _below_url(path, listings, sought)

    return below(base, globs)


def _remote_matches(
    folder: str, globs: list[str]
) -> Iterator[tuple[str, dict[str, Any], list[str]]]:
    """Yield a glob's matches by relative path, each with the globs that are left for below it.

    Unlike fsspec's glob, this reports a failed listing.
    """
    glob, *rest = globs
    if folder.startswith("http"):  # the links on a page
        inner, links = remote.retried(
            folder, lambda fs, inner: (inner, fs.glob("/".join([inner, *globs]), detail=True))
        )
        yield from ((link[len(inner) + 1 :], info, []) for link, info in links.items())
    elif glob == "**":
        matches = {}
        for name, info in _remote_files(folder).items():
            parts = name.split("/")
            # The file itself, or the outermost folder that fits.
            for depth in range(len(parts) if globs == ["**"] else 1, len(parts) + 1):
                if _fits(parts[:depth], globs):
                    is_file = depth == len(parts)
                    matches["/".join(parts[:depth])] = info if is_file else {"type": "directory"}
                    break
        yield from ((name, info, []) for name, info in matches.items())
    else:
        listing = functools.partial(remote.list_folder, prefix=_MAGIC.split(glob)[0])
        for name, info in remote.retried(folder, listing).items():
            fits = name == glob or fnmatch.fnmatchcase(name, glob)
            if fits and (not rest or info["type"] == "directory"):
                yield name, info, rest


def _remote_files(folder: str) -> dict[str, dict[str, Any]]:
    with explained(folder, "list"):
        return remote.retried(
            folder, lambda fs, path: remote.list_below(fs, path, follow_links=True)
        )


def _remote_top(folder: str) -> dict[str, dict[str, Any]]:
    with explained(folder, "list"):
        return remote.retried(folder, remote.list_folder)


def _is_folder(path: str) -> bool:
    if not is_url(path):
        return is_folder(path)
    return not path.startswith("http") and remote.is_folder(path)


def _ignored(relative: str, may_be_data: bool = False) -> bool:
    """Tell whether a path leads to a marker, a checksum or anything hidden.

    A leading _ doesn't hide a file that has a kind's ending, or that `may_be_data` anyway.
    """
    parts = relative.split("/")
    return any(
        part.startswith(".")
        or part == "lost+found"
        or _MARKER.fullmatch(part)
        or (part.startswith("_") and "=" not in part and not (is_data or kind_by_ending(part)))
        for part, is_data in zip(parts, [False] * (len(parts) - 1) + [may_be_data], strict=True)
    )


def _link_target(path: str) -> File:
    if (file := File.find(path)) is None:
        link = redact(path)
        raise DaskshardError(f"{link} is a broken link. Mend it, or remove it.", file=link)
    return file


def _entries(folder: str, sought: Sought, hidden: bool = False) -> list[os.DirEntry[str]]:
    any_ending = sought is Sought.ANYTHING
    with explained(folder, "list"), os.scandir(folder) as entries:
        return [
            entry
            for entry in entries
            if hidden or not _ignored(entry.name, any_ending and not entry.is_dir())
        ]


def _files_at(entry: os.DirEntry[str], sought: Sought, parents: tuple[str, ...]) -> Walk:
    no_data = sought is not Sought.ANYTHING and entry.name.endswith(NOT_DATA)
    found = status(entry.path, skip_closed=no_data)
    if found and stat.S_ISDIR(found.st_mode):
        yield from _below(entry.path, sought, parents)
    elif found and stat.S_ISREG(found.st_mode):  # opening a pipe would wait for ever
        yield File.from_status(entry.path, found)
    elif not (found or no_data):  # a broken link may have been data
        yield _link_target(entry.path)


def _below_url(folder: str, listings: Listings, sought: Sought) -> Walk:
    """Yield a URL's files at any depth, but for those of datasets that were built there."""
    infos = None
    if sought is Sought.STORES:
        # A listing to any depth would go through all chunks, so the top is looked at first.
        top = {} if ending_of(folder) == STORE_ENDING else _remote_top(folder)
        if (not top or top.keys() & MARKERS) and (store := store_in(folder)):
            yield store
            return
        folders = [name for name, info in top.items() if info["type"] == "directory"]
        if not folders or any(ending_of(name) == STORE_ENDING for name in folders):
            infos = {name: info for name, info in top.items() if info["type"] != "directory"}
            for name in itertools.filterfalse(_ignored, folders):
                yield _below_url(f"{folder}/{name}", listings, sought)
    infos = _remote_files(folder) if infos is None else infos
    listed = {name: File.from_info(Folder(folder).path(name), info) for name, info in infos.items()}
    if sought is Sought.STORES:
        listed = dict(with_stores(folder, listed))
    else:
        listings[folder] = listed.keys()
    any_ending = sought is Sought.ANYTHING
    files = {name: file for name, file in listed.items() if not _ignored(name, any_ending)}
    built = tuple(name[: -len(MANIFEST)] for name in files if name.endswith(f"/{MANIFEST}"))
    for name, file in files.items():
        if not (name.startswith(built) and name.endswith(NOT_DATA)):
            yield file


def _below(folder: str, sought: Sought, parents: tuple[str, ...] = ()) -> Walk:
    """Yield a folder's files at any depth, but for those of datasets that were built there."""
    if sought is Sought.STORES and (store := store_in(folder)):
        yield store
    elif (real := real_path(folder)) not in parents:
        entries = _entries(folder, sought)
        names = {entry.name for entry in entries}
        if parents and MANIFEST in names and any(name.endswith(_OUTPUT) for name in names):
            return  # a dataset that was built from these files
        for entry in entries:
            yield _files_at(entry, sought, (*parents, real))
