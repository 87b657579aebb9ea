"""Telling a folder that is one input, a Zarr store, from a folder of files."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping

from daskshard.core.storage.files import File
from daskshard.core.storage.probing import tolerating
from daskshard.core.storage.stores import MARKERS, STORE_ENDING, Store
from daskshard.errors import DaskshardError
from daskshard.sources.kinds import Kind, ending_of, kind_by_content, kind_by_ending

STORE_KIND = Kind("Zarr", (STORE_ENDING,))


def store_in(folder: str) -> Store | None:
    """Return the store that a folder is. The ending is enough, so that a broken one is reported."""
    folder = folder.rstrip("/") or folder  # as a link on a web page ends
    if ending_of(folder) == STORE_ENDING:
        return Store.at(folder) or Store(folder, 0, "")
    with tolerating(DaskshardError):  # listing the folder then says what is wrong
        return Store.at(folder)
    return None


def store_on_the_web(url: str) -> Store | None:
    """Return the store at a URL that may as well name a file, and that no listing tells of."""
    if ending_of(url) == STORE_ENDING:
        return Store.at(url)
    if kind_by_ending(url):
        return None
    # A server may answer to any name below a file's, so the file comes first. Whoever then
    # asks for it gets any error that is passed over here.
    with tolerating(DaskshardError):
        if (file := File.find(url)) and kind_by_content(file):
            return None
    with tolerating(DaskshardError):
        return Store.at(url)
    return None


def with_stores(folder: str, listed: Mapping[str, File]) -> Iterator[tuple[str, File]]:
    """Yield the files below a URL by relative path, with each store in the place of its own."""
    markers = {
        posixpath.dirname(name): listed[name]
        for marker in reversed(MARKERS)
        for name in listed
        if posixpath.basename(name) == marker
    }
    met = set()
    for name, file in listed.items():
        parts = name.split("/")
        folders = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        top = next((f for f in folders if f in markers or ending_of(f) == STORE_ENDING), None)
        if top is None:
            yield name, file
        elif top not in met:
            met.add(top)
            yield top, Store(f"{folder}/{top}", 0, "", markers.get(top))
