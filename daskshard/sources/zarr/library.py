"""Opening one array with zarr-python 3 or 2.18, which fetch its files through our storage.

Their own stores take some failures for a chunk that was never written, and try nothing again.
"""

from __future__ import annotations

import asyncio
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.optional import require
from daskshard.core.storage.files import Folder
from daskshard.core.storage.stores import MARKERS
from daskshard.errors import MissingFileError, MissingPackage
from daskshard.sources.zarr.contents import Node, map_requests

_BLOSC_SIZE = slice(12, 16)  # in a chunk's header


def require_zarr(store: object, zarr_format: int) -> None:
    """Raise unless a zarr that reads this format is installed."""
    try:
        is_old = _is_old()
    except MissingPackage as error:
        raise MissingPackage(f"{store}: {error}", file=store) from error
    if zarr_format == 3 and is_old:
        raise MissingPackage(
            f"{store} is in Zarr format 3, which needs zarr 3 and Python 3.11 or later. "
            "Use those, or save the store with zarr_format=2.",
            file=store,
        )


def _zarr() -> Any:
    return require("zarr", "A Zarr store", "zarr")


def _is_old() -> bool:
    return bool(_zarr().__version__.startswith("2."))


@dataclass(frozen=True)
class ArrayFiles:
    """The files of one array. `is_blosc` tells whether each chunk's file is one Blosc buffer."""

    folder: Folder
    is_blosc: bool = False

    def fetch(self, key: str, start: int = 0, length: int | None = None) -> bytes | None:
        """Return a file's bytes, or None if it is absent. A negative `start` is from its end."""
        try:
            content = self._read(key, start, length)
        except MissingFileError:
            return None
        if key in (*MARKERS, ".zattrs"):
            return content
        # zarr takes an empty shard for an absent one, and Blosc reads on past the end of a chunk.
        promised = int.from_bytes(content[_BLOSC_SIZE], "little") if self.is_blosc else length
        if not content or len(content) < (promised or 0):
            raise EOFError(f"{key} is cut short")
        return content

    def _read(self, key: str, start: int, length: int | None) -> bytes:
        if start >= 0:
            return self.folder.read(key, start, length)
        if (file := self.folder.find(key)) is None:
            raise MissingFileError(key)
        if file.size < -start:  # or a web server doesn't say
            return self.folder.read(key)[start:]
        return self.folder.read(key, file.size + start, -start)


def open_array(store: Folder, node: Node) -> Any:
    """Return zarr's array for a node, to be read only."""
    codecs = node.metadata.get("codecs") or [node.metadata.get("compressor") or {}]
    last = codecs[-1].get("name") or codecs[-1].get("id")
    files = ArrayFiles(store / node.path, is_blosc=last in ("blosc", "numcodecs.blosc"))
    if _is_old():
        return _zarr().Array(_old_store()(files), read_only=True)
    zarr_format = node.metadata.get("zarr_format")
    return _zarr().open_array(_new_store()(files), mode="r", zarr_format=zarr_format)


def read_block(array: Any, key: tuple[slice, ...]) -> Array:
    """Return a part of zarr's array."""
    if not key:
        return np.asarray(array[...])
    if _is_old() and array.fill_value is None:  # it would leave absent chunks uninitialized
        values = np.zeros([part.stop - part.start for part in key], array.dtype)
        array.get_basic_selection(key, out=values)
        return values
    return np.asarray(array[key])


def chunk_key(array: Any, metadata: dict[str, Any], place: tuple[int, ...]) -> str:
    """Return the name of the file that holds the chunk, or the shard, at a place in the grid."""
    if metadata["zarr_format"] == 2:
        separator = metadata.get("dimension_separator") or "."
        return str(separator.join(map(str, place or (0,))))
    return str(array.metadata.encode_chunk_key(place))


def _not_offered(*_: Any, **__: Any) -> Any:
    raise NotImplementedError("the store only reads files by their names")


@functools.cache
def _new_store() -> Any:
    from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

    class FilesStore(Store):  # type: ignore[misc]
        supports_writes = supports_deletes = supports_partial_writes = supports_listing = False
        set = set_partial_values = delete = get_partial_values = exists = _not_offered
        list = list_prefix = list_dir = _not_offered

        def __init__(self, files: ArrayFiles) -> None:
            super().__init__(read_only=True)
            self.files = files

        def __eq__(self, other: object) -> bool:
            return isinstance(other, FilesStore) and self.files == other.files

        def __hash__(self) -> int:
            return hash(self.files)

        async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
            start, length = 0, None
            if isinstance(byte_range, RangeByteRequest):
                start, length = int(byte_range.start), int(byte_range.end - byte_range.start)
            elif isinstance(byte_range, OffsetByteRequest):
                start = int(byte_range.offset)
            elif byte_range is not None:
                start, length = -int(byte_range.suffix), int(byte_range.suffix)
            content = await asyncio.to_thread(self.files.fetch, key, start, length)
            return None if content is None else prototype.buffer.from_bytes(content)

    return FilesStore


@functools.cache
def _old_store() -> Any:
    class FilesStore(_zarr().storage.BaseStore):  # type: ignore[misc]
        __setitem__ = __delitem__ = __iter__ = __len__ = _not_offered

        def __init__(self, files: ArrayFiles) -> None:
            self.files = files

        def __getitem__(self, key: str) -> bytes:
            if (content := self.files.fetch(key)) is None:
                raise KeyError(key)
            return content

        def getitems(self, keys: list[str], **_: Any) -> dict[str, bytes]:
            contents = map_requests(self.files.folder, self.files.fetch, keys)
            return {key: own for key, own in zip(keys, contents, strict=True) if own is not None}

    return FilesStore
