"""Kinds of data file, and how a file's name or content tells its kind.

Each source of files declares its own `Kind`. This module knows none of them by name.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import File, open_file
from daskshard.core.storage.urls import redact
from daskshard.errors import DaskshardError
from daskshard.sources.other_formats import binary_format, is_text, text_format

_LFS = b"version https://git-lfs"
_HEAD_BYTES = 4096
_LEAST_BYTES = 8  # no data file is shorter
_MOST_POINTER_BYTES = 1024
_OTHERS = {
    b"MATLAB 7.3": "cut short. Copy it again",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
    b"PK\x03\x04": "a zip archive. Unpack it first",
    b"PARE": "an encrypted parquet file. Save it again without encryption",
}


@dataclass(frozen=True)
class Kind:
    """A file format.

    Attributes
    ----------
    endings
        Those of its files' names, in lower case and with the dot.
    starts
        The bytes that its files may start with.
    probe
        For a format that has no fixed start: tells the kind of an open file, or None. It is asked
        only about files that start like no kind.
    last_resort
        Whether its files often lie beside other data, and so count only where there is none.
    """

    name: str
    endings: tuple[str, ...]
    starts: tuple[bytes, ...] = ()
    probe: Callable[[File, BinaryIO], Kind | None] | None = None
    last_resort: bool = False

    def __str__(self) -> str:
        return self.name


KINDS: list[Kind] = []  # of all sources, which the package registers as it is imported


def register_kinds(kinds: Iterable[Kind]) -> None:
    KINDS.extend(dict.fromkeys(kinds))


def either(kinds: Iterable[Kind]) -> str:
    """Join the kinds' names with "or"."""
    return " or ".join(kind.name for kind in kinds)


def ending_of(path: str) -> str:
    return posixpath.splitext(redact(path))[1].lower()


def kind_by_ending(path: str) -> Kind | None:
    ending = ending_of(path)
    return next((kind for kind in KINDS if ending in kind.endings), None)


def kind_by_content(file: File) -> Kind | None:
    """Return the file's kind, or None if it is no data file. A Git LFS pointer is an error."""
    with explained(file.path, "read"), open_file(file.path, file.size) as stream:
        head = stream.read(_HEAD_BYTES)
        _refuse_pointer(file, head)
        for kind in KINDS:
            if head.startswith(kind.starts):
                return kind
        for kind in KINDS:
            if kind.probe and (found := kind.probe(file, stream)):
                return found
    return None


def refuse_pointer(file: File, path: str) -> None:
    """Raise if a file, at a local `path`, is a Git LFS pointer, which may pass for a table."""
    if file.size < _MOST_POINTER_BYTES:
        with explained(path, "read"), open(path, "rb") as stream:
            _refuse_pointer(file, stream.read(len(_LFS)))


def _refuse_pointer(file: File, head: bytes) -> None:
    if head.startswith(_LFS):
        raise DaskshardError(
            f"{file} is a Git LFS pointer, not the data. Run `git lfs pull`.", file=file
        )


def require_kind(file: File, kinds: Sequence[Kind]) -> None:
    """Raise an error that says what the file is instead, unless it is of one of these kinds."""
    kind = kind_by_content(file)
    if kind in kinds:
        return
    if kind:
        raise DaskshardError(
            f"{file} is {kind}, and {kinds[0]} was expected. Choose another recipe or source.",
            file=file,
        )
    raise DaskshardError(f"{file} is {_what_else(file, either(kinds))}", file=file)


def _what_else(file: File, expected: str) -> str:
    """Say what a file of no known kind seems to be, and what to do about it."""
    with explained(file.path, "read"), open_file(file.path, file.size) as stream:
        head = stream.read(_HEAD_BYTES)
    if len(head) < _LEAST_BYTES:
        return f"{'cut short' if head else 'empty'}, where {expected} was expected. Copy it again."
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return f"a web page, not {expected}. Download it again, and check that no login is needed."
    if found := binary_format(head):
        return str(found)
    for start, what in _OTHERS.items():
        if head.startswith(start):
            return f"{what}."
    if ending_of(file.path) in (".yaml", ".yml"):
        return "a job file, or other YAML. `daskshard build FILE --dry-run` shows what a job reads."
    if is_text(head, ending_of(file.path)):
        if not kind_by_ending(file.path):
            return str(text_format(head))
        return (
            f"text, such as CSV, not {expected}. "
            "Convert a table with pandas.read_csv(FILE).to_parquet(NEW_FILE)."
        )
    other = "" if kind_by_ending(file.path) else " For any other format, see sources.Custom."
    return f"not {expected}. Check that it is the file that you meant.{other}"
