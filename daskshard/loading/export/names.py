"""A file's name for each field's. Those are users' text, and may be anything."""

from __future__ import annotations

import itertools
import re
import sys
import unicodedata
from collections.abc import Iterable

_LONGEST = 240  # bytes, which leaves room for a number and an ending within the usual 255
_UNSAFE = re.compile(r'^\.|[/\\:*?"<>|]')  # hides a file, leaves the folder, or fails on some disks


def file_stems(fields: Iterable[str]) -> dict[str, str]:
    """Return a safe name for each field's file, distinct even on a disk that ignores case.

    Of those that would share a name, one that needs no change keeps it, and others get a number.
    """
    wishes = {field: _safe(field) for field in fields}
    owners: dict[str, str] = {}
    for field in sorted(wishes, key=lambda field: wishes[field] != field):
        owners.setdefault(_folded(wishes[field]), field)
    stems, numbers = {}, {key: itertools.count(2) for key in owners}
    for field, wish in wishes.items():
        stem = wish
        while owners.setdefault(_folded(stem), field) != field:
            stem = f"{wish}~{next(numbers[_folded(wish)])}"
        stems[field] = stem
    return stems


def _safe(name: str) -> str:
    encoding = sys.getfilesystemencoding()
    name = "".join(letter if letter.isprintable() else "_" for letter in name)
    name = name.encode(encoding, "replace")[:_LONGEST].decode(encoding, "ignore")
    return _UNSAFE.sub("_", name) or "_"


def _folded(name: str) -> str:
    """Return what is left of a name on a disk that ignores case, and how accents are encoded."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).upper().casefold())
