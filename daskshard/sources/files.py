"""From the paths, folders and globs that a user names to an ordered list of data files."""

from __future__ import annotations

import functools
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, NoReturn

from daskshard.core.storage.files import File
from daskshard.core.storage.probing import is_link, real_path, tolerating
from daskshard.core.storage.stores import STORE_ENDING, Store
from daskshard.core.storage.urls import is_url, redact
from daskshard.core.storage.waiting import MOST_AT_ONCE, side_by_side
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.bad_files import unless_bad
from daskshard.sources.kinds import (
    KINDS,
    Kind,
    either,
    ending_of,
    kind_by_content,
    kind_by_ending,
    require_kind,
)
from daskshard.sources.stores import STORE_KIND
from daskshard.sources.walking import (
    NOT_DATA,
    Found,
    Listings,
    Sought,
    expand,
    matches_pattern,
    without_markers,
)

_MOST_MISNAMED = 8  # files in a row that aren't what their ending says, before all are taken so
_READ_AHEAD = 4 * MOST_AT_ONCE


def natural_key(text: str) -> list[tuple[str, int, str]]:
    """Return a key that sorts runs of digits by their value."""
    return [(word, int(digits or -1), digits) for word, digits in re.findall(r"(\D*)(\d*)", text)]


class Sorted(NamedTuple):
    """A path's files: the data, the others that deserve a word, and those with a leading _."""

    data: list[Found]
    skipped: list[File]
    hidden: list[File]


class Search(NamedTuple):
    """What a search for data files gave.

    Attributes
    ----------
    found
        The data files, in order.
    skipped
        The other files, by the words that their warning starts with.
    other_warnings
        Whole sentences.
    """

    found: list[Found]
    skipped: dict[str, list[File]]
    other_warnings: list[str]

    def warnings(self, also_read: Iterable[File] = ()) -> list[str]:
        """Return all warnings, but none about the skipped files that are read after all."""
        read = {file.path for file in also_read}
        warnings = [
            f"{why}: {names}."
            for why, files in self.skipped.items()
            if (names := listing((file for file in files if file.path not in read), 4))
        ]
        return warnings + self.other_warnings


def gather(
    paths: Sequence[str],
    order: str,
    listings: Listings,
    sought: Sought,
    sort_out: Callable[[str, list[Found]], Sorted],
    skipped_as: str,
) -> Search:
    """Find the data files at some paths.

    `sort_out` tells them from others in a folder or a glob, and raises if none is data. Folders
    that are listed at a URL are added to `listings`.
    """
    data: list[Found] = []
    skipped: list[File] = []
    hidden: list[File] = []
    root = posixpath.dirname(os.path.commonprefix([*map(redact, paths)]))  # noqa: RUF071
    given = without_markers(paths)
    expanded = expand(given, root if len(paths) > 1 else None, listings, sought)
    for seen, _ in expanded:
        seen.sort(key=lambda one: natural_key(one.relative) if order == "natural" else one.relative)

    def sorted_out(number: int) -> Sorted:
        seen, named = expanded[number]
        return Sorted(seen, [], []) if named else sort_out(given[number], seen)

    for own in side_by_side(sorted_out, range(len(given)), remote=False):  # it may open files
        data += own.data
        skipped += own.skipped
        hidden += own.hidden
    found: dict[str, Found] = {}
    twice: list[File] = []
    for one, real in zip(data, _real_paths([one.file.path for one in data]), strict=True):
        if found.setdefault(real, one) is not one:
            twice.append(one.file)
    # One path may name what another passes over.
    taken = {one.file for one in found.values()} if skipped or hidden else set()
    passed_over = {
        f"Skipped files that {skipped_as}": [file for file in skipped if file not in taken],
        "Skipped files whose names start with _, which are read only if you name them": [
            file for file in hidden if file not in taken
        ],
    }
    repeated = f"Files that were named or linked twice are read once: {listing(twice, 4)}."
    return Search(list(found.values()), passed_over, [repeated] if twice else [])


def _real_paths(paths: list[str]) -> list[str]:
    """Return files' paths without links. Each of their folders is followed just once."""
    real_folder = functools.cache(real_path)

    def real(path: str) -> str:
        if is_url(path):
            return path
        folder, _, name = path.rpartition("/")
        if not (folder and name) or is_link(path):
            return real_path(path)
        return f"{real_folder(folder).rstrip('/')}/{name}"

    return side_by_side(real, paths, remote=False)


def find_files(
    paths: Sequence[str], kind: Kind, pattern: str | None, order: str, listings: Listings
) -> Search:
    """Find the files of one kind."""
    sought = Sought.STORES if kind == STORE_KIND else Sought.KINDS
    wanted = f"{kind} named {pattern}" if pattern else kind.name
    if pattern == "*":
        wanted = f"{kind} directly in a given folder"
    sort_out = functools.partial(_of_kind, kind, pattern)
    return gather(paths, order, listings, sought, sort_out, f"aren't {wanted}")


def _of_kind(kind: Kind, pattern: str | None, path: str, seen: list[Found]) -> Sorted:
    found = Sorted([], [], [])
    wanted: list[tuple[Found, bool | None]] = []  # each with whether it is data, if its name tells
    for one in seen:
        if not matches_pattern(one.file.path, path, pattern):
            if ending_of(one.file.path) in kind.endings:
                wanted.append((one, False))
        elif set_aside(one.file.path, pattern or path):
            found.hidden.append(one.file)
        else:
            wanted.append((one, _is_data_by_name(one.file, kind)))
    unknown = [one.file for one, is_data in wanted if is_data is None]
    kinds = iter(side_by_side(kind_by_content, unknown, remote=is_url(path)))
    for one, is_data in wanted:
        if next(kinds) == kind if is_data is None else is_data:
            found.data.append(one)
        else:
            found.skipped.append(one.file)
    if not found.data:
        _refuse(path, seen, [kind], pattern)
    return found


def find_kind(paths: Sequence[str]) -> tuple[str, File]:
    """Return the name of the one kind of data at some paths, and a file of that kind."""
    samples = _sample_kinds(paths)
    (kind, file), *others = samples.items()
    if others:
        folder, name = posixpath.split(str(file))
        glob = f"*{ending}" if (ending := posixpath.splitext(name)[1]) else f"{name[:4]}*"
        raise DaskshardError(
            f"The input holds {' and '.join(f'{k} ({f})' for k, f in samples.items())}, and a "
            f"dataset is built from one kind. Name its files, as in '{folder}/{glob}'.",
            file=file,
        )
    return kind.name, file


def _sample_kinds(paths: Sequence[str]) -> dict[Kind, File]:
    """Return a file of each kind at some paths. Mostly, one file is opened for each ending.

    A file that isn't what its ending says counts only if no next one is, since it may be a stray.
    A store counts only if it is named, or nothing beside it is data.
    """
    samples: dict[str, tuple[Kind, File]] = {}  # by ending
    spare: dict[Kind, File] = {}  # kinds that count only if there is no other
    endings = set()
    opened = Counter[str]()
    paths, contents = without_markers(paths), _Contents()
    unnamed = [path for path in paths if not kind_by_ending(path)]
    expanded = dict(zip(unnamed, expand(unnamed, None, {}, Sought.STORES), strict=True))
    for path in paths:
        # Sources look at each file later, so a long list of like files needn't be checked here.
        if (of_path := kind_by_ending(path)) and (_ending(path) in endings or of_path in spare):
            continue
        candidates, named = expanded.get(path) or expand([path], None, {}, Sought.STORES)[0]
        if not candidates:  # a glob may seek files within a store
            candidates, named = expand([path], None, {})[0]
        candidates.sort(key=lambda c: (kind_by_ending(c.relative) is None, natural_key(c.relative)))
        stores = [file for file, _ in candidates if isinstance(file, Store)]
        files = [
            file
            for file, _ in candidates
            if not isinstance(file, Store)
            if named or not (file.path.lower().endswith(NOT_DATA) or set_aside(file.path, path))
        ]
        for place, file in enumerate(files):
            ending, by_ending = _ending(file.path), kind_by_ending(file.path)
            if (samples and ending in endings) or by_ending in spare:
                continue
            if opened.total() >= MOST_AT_ONCE and file not in contents:  # so many more may follow
                contents.read(files[place : place + _READ_AHEAD])
            if_bad = samples[ending][0] if ending in samples else by_ending
            kind = _kind_of(file, contents, if_bad)
            if kind and kind.last_resort:
                spare.setdefault(kind, file)
                continue
            if kind and (kind == by_ending or ending not in samples):
                samples[ending] = kind, file
            opened[ending] += 1
            if by_ending in (None, kind) or opened[ending] == _MOST_MISNAMED:
                endings.add(ending)
        if stores and (named or not samples):
            samples.setdefault(STORE_ENDING, (STORE_KIND, stores[0]))
            endings.add(STORE_ENDING)
        if not (samples or spare):
            _refuse(path, candidates, KINDS, None)
    firsts: dict[Kind, File] = {}
    for kind, file in samples.values():
        firsts.setdefault(kind, file)
    return firsts or next({kind: spare[kind]} for kind in KINDS if kind in spare)


class _Contents(dict[File, "Kind | None"]):
    """Files' kinds by their content. A file that wasn't read ahead is read when it is asked for."""

    def __missing__(self, file: File) -> Kind | None:
        return kind_by_content(file)

    def read(self, files: list[File]) -> None:
        """Read files side by side. A bad one raises only when it is asked for."""

        def read_one(file: File) -> None:
            with tolerating(DaskshardError):
                self[file] = self[file]

        side_by_side(read_one, files, remote=is_url(files[0].path))


def _kind_of(file: File, contents: _Contents, if_bad: Kind | None) -> Kind | None:
    """Return a file's kind by its content or, if that is bad, the one that its name suggests."""
    if if_bad is None:
        return contents[file]
    with unless_bad():
        return contents[file] or if_bad
    return if_bad


def _ending(path: str) -> str:
    """Return the ending without any running number, so that `.001` and `.002` are alike."""
    return re.sub(r"\d{2,}", "", ending_of(path))


def set_aside(file: str, asked: str) -> bool:
    """Tell whether a leading _ that wasn't asked for hides a file, as from Spark and Arrow."""
    return posixpath.basename(file)[0] == "_" and not posixpath.basename(asked).startswith("_")


def _is_data_by_name(file: File, kind: Kind) -> bool | None:
    """Tell whether a file is data of a kind, or return None if only its content can tell."""
    # The right ending is enough, so that a broken file is reported and not skipped.
    if isinstance(file, Store) or ending_of(file.path) in kind.endings:
        return True
    return False if file.path.lower().endswith(NOT_DATA) else None


def _refuse(path: str, seen: list[Found], kinds: Sequence[Kind], pattern: str | None) -> NoReturn:
    """Raise an error that says what a path holds in the place of data files."""
    where = redact(path)
    if not seen:
        tree = re.search(r"\.root:(.+)", where)  # as uproot spells it
        fix = f"Give the tree with --tree {tree[1]}." if tree else "Check the path."
        raise DaskshardError(f"No files found at {where}. {fix}", file=where)
    if STORE_KIND not in kinds and ending_of(path) == STORE_ENDING and Store.at(path):
        raise DaskshardError(
            f"{where} is {STORE_KIND}, and {kinds[0]} was expected. "
            "Choose another recipe or source.",
            file=where,
        )
    advice = "Check the path."
    if pattern is None and not any(isinstance(c.file, Store) for c in seen):
        try:
            require_kind(max((c.file for c in seen), key=lambda file: file.size), kinds)
        except DaskshardError as error:
            if len(seen) == 1:
                raise
            advice = str(error)
    wanted = f"{either(kinds)} files named {pattern}" if pattern else f"{either(kinds)} files"
    raise DaskshardError(
        f"No {wanted} found at {where}, only {listing((c.relative for c in seen), 4)}. {advice}",
        file=where,
    )
