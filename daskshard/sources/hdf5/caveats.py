"""Why the values of a file's datasets may not be what they seem, and warnings of that."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from h5py import h5f

from daskshard.core.storage.files import File
from daskshard.core.storage.urls import is_url
from daskshard.core.wording import listing
from daskshard.sources.hdf5.datasets import check_storage, sources_of
from daskshard.sources.hdf5.opening import is_unclosed
from daskshard.sources.hdf5.packing import lost_packing

_UNCLOSED = (
    "its writer hasn't closed it, so values may be absent and read as zeros. "
    "Wait for the writer; if there is none and the file is whole, run `h5clear -s` on it."
)


class Caveats:
    """Gathers what is amiss with one file's datasets, to warn of each kind once."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._seen_files = {file.path}
        self._unclosed: dict[str, str] = {}  # each other file, with a dataset that lies in it
        self._unwritten: dict[str, None] = {}
        self._unclear: dict[str, Sequence[str]] = {}
        self._lost: dict[str, Sequence[str]] = {}

    def check(self, name: str, dataset: Any, folder: str = "") -> None:
        """Look at where a dataset's values lie, and raise if they can't be read."""
        self._check_one(name, dataset, folder + name)
        for source in sources_of(folder + name, dataset):
            self._check_one(name, source, folder + name)
            if name not in self._lost and (lost := lost_packing(dataset, source)):
                self._lost[name] = lost

    def add_unclear(self, name: str, attributes: Sequence[str]) -> None:
        """Take in a dataset's attributes that look like packing, and are never applied."""
        if attributes:
            self._unclear.setdefault(name, attributes)

    def warnings(self) -> list[str]:
        """Return sentences to follow the file's name."""
        warnings = []
        if not is_url(self._file.path) and is_unclosed(self._file.path):
            warnings.append(_UNCLOSED)
        if self._unclosed:
            (path, name), *others = self._unclosed.items()
            more = f" The same holds for {listing(dict(others), 3)}." if others else ""
            warnings.append(f"{name!r} takes values from {path}, and {_UNCLOSED}{more}")
        if self._unwritten:
            warnings.append(
                f"parts of {listing(self._unwritten)} were never written, and hold the fill value."
            )
        if self._unclear:
            warnings.append(
                f"the attributes of {_named(self._unclear)} look like packing, but don't say for "
                "certain how to undo it, so not even --decode applies them. "
                "If they are packing, apply them in a `Function` step."
            )
        if self._lost:
            warnings.append(
                f"the sources of the virtual {_named(self._lost)} have attributes that it doesn't "
                "share, so not even --decode applies them. Copy them to the virtual dataset, "
                "or build from the sources."
            )
        return warnings

    def _check_one(self, name: str, dataset: Any, path: str) -> None:
        if not check_storage(path, dataset):
            self._unwritten[name] = None
        if is_url(self._file.path):
            return
        if (holder := os.fsdecode(h5f.get_name(dataset.id))) not in self._seen_files:
            self._seen_files.add(holder)
            if is_unclosed(holder):
                self._unclosed[holder] = name


def _named(attributes: dict[str, Sequence[str]]) -> str:
    return listing(f"{name!r} ({', '.join(own)})" for name, own in attributes.items())
