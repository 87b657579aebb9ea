"""Folders that are one input, as Zarr's stores are."""

from __future__ import annotations

from dataclasses import dataclass

from daskshard.core.storage import remote
from daskshard.core.storage.failures import StoreFailure, explained, is_outage
from daskshard.core.storage.files import File, Folder
from daskshard.core.storage.probing import subfolders_on_disk

STORE_ENDING = ".zarr"
MARKERS = ("zarr.json", ".zgroup", ".zarray")  # a store has one of these at its top


@dataclass(frozen=True, repr=False)
class Store(File):
    """One state of a store.

    Attributes
    ----------
    marker
        The state of the metadata at its top, or None if it has lost that.
    fields
        The arrays that are asked of it, which its version must cover; if none, all.
    """

    marker: File | None = None
    fields: tuple[str, ...] = ()

    @classmethod
    def at(cls, path: str) -> Store | None:
        """Return the store in a folder, if it is one, with a version of its marker alone."""
        refusal = None
        for name in MARKERS:
            try:
                if marker := Folder(path).find(name):
                    return cls(path, marker.size, marker.version, marker)
            except StoreFailure as error:  # some servers refuse a name that they lack
                if is_outage(error):
                    raise
                refusal = error
        if refusal:
            raise refusal
        return None

    @property
    def witness(self) -> File | None:
        return self.marker

    @property
    def folder(self) -> Folder:
        return Folder(self.path)


def can_be_listed(path: str) -> bool:
    """Tell whether a location's folders can be listed. A web server's pages promise nothing."""
    return not path.startswith(("http://", "https://"))


def subfolders(folder: Folder) -> list[str]:
    """Return the names of the folders right in one, in order. A failed listing raises."""
    if folder.local:
        return sorted(subfolders_on_disk(folder.url))
    with explained(folder.url, "list"):
        infos = remote.retried(folder.url, remote.list_folder)
    return sorted(name for name, info in infos.items() if info["type"] == "directory")
