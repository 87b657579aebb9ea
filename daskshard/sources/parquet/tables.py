"""Table formats keep superseded files beside the live ones. Only their logs tell which is which."""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from urllib.parse import unquote

from daskshard.core.storage.failures import explained, is_outage
from daskshard.core.storage.probing import is_folder, real_path
from daskshard.core.storage.remote import retried
from daskshard.core.storage.urls import is_url, redact
from daskshard.core.storage.waiting import side_by_side
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.parquet.delta import EXPORT, LOG, DeltaTable, named_by_a_writer, read_table
from daskshard.sources.walking import Found, Listings

# A path below a table's root that only this format has, and the folder that it starts with.
_SIGNS = {
    "Delta": (re.compile(rf"{LOG}/\d{{20}}\."), LOG),
    "Hudi": (re.compile(r"\.hoodie/"), ".hoodie"),
    "Iceberg": (re.compile(r"metadata/(v\d+|\d+-[^/]+)(\.gz)?\.metadata\.json"), "metadata"),
    "Spark": (re.compile(r"_spark_metadata/\d+(\.compact)?$"), "_spark_metadata"),
}
_NOT_THERE = (FileNotFoundError, NotADirectoryError, PermissionError)
_FILE_NAMES = {
    "Hudi": re.compile(r".+_\d+-\d+-\d+_\d{14,17}\.parquet"),
    "Spark": re.compile(r"part-\d+-[0-9a-f-]{36}[-.]c\d+.*\.parquet"),
}
_RANDOM_PREFIX = re.compile(r"[A-Za-z0-9]{2}")  # a folder that Delta may make, to spread the load


def current_files(
    found: list[Found], paths: Sequence[str], pattern: str | None, listings: Listings
) -> tuple[list[Found], list[str]]:
    """Return the files but for those that a Delta table doesn't list as live, and warnings.

    `paths` and `pattern` are what gave the files. One that is named by itself always stays.
    """
    finder = _TableFinder(listings)
    members = defaultdict(list)
    for item, table in zip(found, finder.tables_of(found), strict=True):
        if table:
            members[table].append(item)
    dead, named = set[Found](), set(paths)
    warnings = []
    for (format, root), own in members.items():
        if format == "Spark":
            warnings.append(
                f"{redact(root)} was written by a Spark stream, whose log in _spark_metadata isn't "
                f"read, so any rows that a failed batch left behind are read too. {EXPORT}"
            )
        elif format != "Delta":
            warnings.append(
                f"{redact(root)} holds an Apache {format} table, whose log isn't read, so any rows "
                f"that were deleted or replaced are read too. {EXPORT}"
            )
        elif delta := read_table(root):
            files = _own_files(delta, own)
            unread = {
                name: item
                for name, item in files.items()
                if name not in delta.live and item.file.path not in named
            }
            dead.update(unread.values())
            if files:
                delta.require_plain(files)
                warnings += _warn_of_dead(delta, files, unread)
                warnings += _warn_of_lacking(delta, files, [] if pattern else paths)
    if dead and len(dead) == len(found):
        names = listing((item.file for item in found), 3)
        raise DaskshardError(
            f"The Delta table's log lists none of {names} as live. Check the path, or name the "
            "files one by one to read them regardless.",
            file=names,
        )
    return [item for item in found if item not in dead] if dead else found, warnings


def _own_files(table: DeltaTable, below: list[Found]) -> dict[str, Found]:
    """Return files by their paths in a table, but for a user's own that were asked for apart."""
    tops = {name.partition("/")[0] for name in (*table.live, *table.removed)}
    prefixed = any(map(_RANDOM_PREFIX.fullmatch, tops))
    files = {}
    for item in below:
        name = _below(table.root, item.file.path)
        top, slash, _ = name.partition("/")
        is_prefix = prefixed and _RANDOM_PREFIX.fullmatch(top)
        if not slash or top in tops or "=" in top or is_prefix or len(name) <= len(item.relative):
            files[name] = item
    return files if any(table.has_listed(n) or named_by_a_writer(n) for n in files) else {}


def _below(root: str, path: str) -> str:
    """Return a path relative to a table's root, which it may reach through a linked folder."""
    if not path.startswith(f"{root}/"):
        folder, name = posixpath.split(path)
        path = f"{real_path(folder)}/{name}"
    return path[len(root) + 1 :]


def _warn_of_dead(
    table: DeltaTable, files: dict[str, Found], unread: dict[str, Found]
) -> Iterator[str]:
    """Warn of superseded files that are read, and of `unread` ones that the table never had."""
    read = (n for n in files if n not in table.live and n not in unread and table.has_listed(n))
    if names := listing(sorted(redact(files[name].file.path) for name in read), 3):
        yield (
            f"The Delta table {table} has superseded {names}, whose rows are read since you name "
            "them. Give the table's folder for its live rows."
        )
    if names := listing((name for name in unread if not table.has_listed(name)), 3):
        yield (
            f"Skipped files that the log of the Delta table {table} doesn't list: {names}. If "
            "they are your own, name them one by one, or move them out of its folder."
        )


def _warn_of_lacking(
    table: DeltaTable, files: dict[str, Found], asked: Sequence[str]
) -> Iterator[str]:
    """Warn of the files and columns that the folders `asked` for lack."""
    folders = tuple(f"{path}/" for path in asked)
    lacking = [n for n in table.live if n not in files and f"{table.root}/{n}".startswith(folders)]
    if lacking:
        yield (
            f"The Delta table {table} has rows in {listing(lacking, 3)}, which its folder lacks. "
            "Copy the table again, or export it to plain parquet files."
        )
    unspelled = [
        column
        for column in table.partition_columns
        if any(f"/{column}=" not in f"/{unquote(name)}" for name in files if name in table.live)
    ]
    if unspelled:
        yield (
            f"The Delta table {table} holds {listing(unspelled)} only in its log, which gives no "
            f"fields. {EXPORT}"
        )


class _TableFinder:
    """Finds the table that a file lies in. A URL that was listed whole costs no further request."""

    def __init__(self, listings: Listings) -> None:
        self._listed = set(listings)
        self._seen = {
            (format, f"{folder}/{name[:start]}".rstrip("/"))
            for folder, names in listings.items()
            for name in names
            for format, (sign, top) in _SIGNS.items()
            if (start := f"/{name}".find(f"/{top}/")) >= 0 and sign.match(name, start)
        }
        self._is_table = cache(self._has_sign)

    def tables_of(self, found: list[Found]) -> list[tuple[str, str] | None]:
        """Return the format and the root of each file's table, or None if it lies in none."""
        splits = (posixpath.split(item.file.path) for item in found)
        places = [(folder, _writer_of(name)) for folder, name in splits]
        distinct = dict.fromkeys(places)
        # Not in threads at once: the first looks answer for the folders that all have above them.
        nearest = side_by_side(lambda place: self._nearest_table(*place), distinct, remote=False)
        tables = dict(zip(distinct, nearest, strict=True))
        return [tables[place] for place in places]

    def _nearest_table(self, folder: str, writer: str | None) -> tuple[str, str] | None:
        if folder.startswith("http"):  # a web server lists nothing
            return None
        remote = is_url(folder)
        starts = [folder] if remote else dict.fromkeys([folder, real_path(folder)])
        for start in starts:
            child, near = "", True
            for root in _upwards(start):
                name = posixpath.basename(root)
                free = not remote or any(above in self._listed for above in _upwards(root))
                # Where each look is a request, it is spent only where that format has its root.
                likely = {
                    "Delta": near and "=" not in name,
                    "Hudi": writer == "Hudi" and "=" not in name,
                    "Spark": writer == "Spark" and near and "=" not in name,
                    "Iceberg": child == "data",
                }
                for format in _SIGNS:
                    if (free or likely[format]) and self._is_table(format, root):
                        return format, root
                near = near and ("=" in name or bool(_RANDOM_PREFIX.fullmatch(name)))
                child = name
        return None

    def _has_sign(self, format: str, root: str) -> bool:
        if any(above in self._listed for above in _upwards(root)):
            return (format, root) in self._seen
        sign, top = _SIGNS[format]
        if not is_url(root) and format != "Iceberg":  # a log that can't be listed is an error
            return is_folder(f"{root}/{top}", skip_closed=True)
        return any(sign.match(f"{top}/{name}") for name in _names_in(f"{root}/{top}"))


def _writer_of(name: str) -> str | None:
    return next((format for format, own in _FILE_NAMES.items() if own.fullmatch(name)), None)


def _upwards(folder: str) -> Iterator[str]:
    """Yield a folder and each above it, up to the root of its disk or its bucket."""
    while not folder.endswith(("/", ":")) and folder:
        yield folder
        folder = folder.rpartition("/")[0]


def _names_in(folder: str) -> list[str]:
    """Return the names in a folder; none if there is no such folder, or it isn't ours to see."""
    with explained(folder, "list"):
        try:
            if not is_url(folder):
                return os.listdir(folder)
            paths = retried(folder, lambda fs, inner: fs.ls(inner, detail=False))
        except Exception as error:
            # Drivers tell of a missing or forbidden folder in many ways. An outage is neither.
            if is_outage(error) or not (is_url(folder) or isinstance(error, _NOT_THERE)):
                raise
            return []
    return [posixpath.basename(path.rstrip("/")) for path in paths]
