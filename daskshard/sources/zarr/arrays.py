"""The arrays of a Zarr store, as the variables of a file."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.schema import TEXT
from daskshard.core.storage.files import File
from daskshard.core.storage.stores import Store
from daskshard.core.wording import counted, listing
from daskshard.errors import DaskshardError, naming
from daskshard.sources.base import ChangedInput
from daskshard.sources.conventions.coding import Coding
from daskshard.sources.kinds import require_kind
from daskshard.sources.netcdf.stored import StoredArray, StoredArrays
from daskshard.sources.stores import STORE_KIND
from daskshard.sources.zarr.contents import (
    Node,
    arrays_of,
    damaged,
    format_of,
    is_asked,
    nodes_at,
    present_state,
)
from daskshard.sources.zarr.library import open_array, read_block, require_zarr
from daskshard.sources.zarr.metadata import CODING, attributes_of, dimensions_of, dtype_of
from daskshard.sources.zarr.unwritten import count_unwritten

_BARE = "x"  # the field of a store that is one array
_BLOCK_BYTES = 64 * 2**20  # of the chunks that zarr is asked for at once, and so may hold at once


@contextlib.contextmanager
def open_store(store: File, only: Collection[str] | None = None) -> Iterator[StoredArrays]:
    """Open a store's arrays: all, or those of `only`. Errors come to name the store."""
    if not isinstance(store, Store):
        require_kind(store, [STORE_KIND])  # which says what the file is instead
    assert isinstance(store, Store)
    require_zarr(store, format_of(store))
    with naming(store):
        nodes = arrays_of(store) if only is None else _nodes_named(store, only)
        dimensions, arrays = dimensions_of(nodes), {}
        for node in nodes:
            try:
                opened = _Array(store, node, open_array(store.folder, node))
                arrays[opened.name] = opened.stored(dimensions[node.path])
            except DaskshardError:
                raise
            except (ValueError, TypeError, LookupError, NotImplementedError) as error:
                if not store.fields or is_asked(node.path, store.fields):
                    raise DaskshardError(
                        f"zarr can't open {node.path or _BARE!r} ({error}). If it needs a codec, "
                        "install that. Otherwise leave it out of the fields."
                    ) from error
        yield arrays


def _nodes_named(store: Store, names: Collection[str]) -> list[Node]:
    nodes = nodes_at(store, names)
    if not nodes and _BARE in names:
        nodes = nodes_at(store, [""])
    if {node.path or _BARE for node in nodes if node.is_array} != set(names):
        raise ChangedInput(store)
    return nodes


@dataclass(frozen=True)
class _Array:
    """A node of a store, and zarr's `array` for it."""

    store: Store
    node: Node
    array: Any

    @property
    def name(self) -> str:
        return self.node.path or _BARE

    def stored(self, dimensions: tuple[str, ...]) -> StoredArray:
        return StoredArray(
            dimensions=dimensions,
            shape=self.array.shape,
            dtype=dtype_of(self.node, self.array),
            attributes=attributes_of(self.node, self.array),
            read=self._read,
            chunks=self.array.chunks,
            default_fills=False,
            caveats=self._caveats,
        )

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        """Blame the store for the block's errors, unless its storage has failed or it changed."""
        try:
            yield
        except (DaskshardError, MemoryError):
            raise
        except Exception as error:  # each codec has errors of its own
            if present_state(self.store) != self.store:
                raise ChangedInput(self.store) from error
            raise damaged(self.store, f"a chunk of {self.name!r}", error) from error

    def _read(self, key: tuple[slice, ...]) -> Array:
        blocks = list(_blocks(key, self.array.chunks, self.array.dtype.itemsize))
        if len(blocks) == 1:
            return self._block(key)
        values = np.empty([part.stop - part.start for part in key], dtype_of(self.node, self.array))
        for block in blocks:
            pairs = zip(block, key, strict=True)
            within = tuple(slice(b.start - k.start, b.stop - k.start) for b, k in pairs)
            values[within] = self._block(block)
        return values

    def _block(self, key: tuple[slice, ...]) -> Array:
        with self._decoding():
            return self._with_objects(read_block(self.array, key))

    def _with_objects(self, values: Array) -> Array:
        """Return texts and rows of any length as objects. An unwritten one is empty, and not 0."""
        if values.dtype.kind != "O":
            return values.astype(object) if values.dtype.kind == "T" else values
        items = dict(dtype_of(self.node, self.array).metadata or {}).get("vlen", str)
        empty = "" if items is str else np.empty(0, items)
        filled = (v if isinstance(v, (str, bytes, np.ndarray)) else empty for v in values.flat)
        return np.fromiter(filled, object, values.size).reshape(values.shape)

    def _caveats(self, coding: Coding, exact: bool) -> list[str]:
        found = []
        unapplied = [key for key in CODING if key in self.node.attributes]
        if unapplied and self.node.dimension_names is None:
            found.append(
                f"{self.name!r} has no dimension names, so it is read as it is stored, without its "
                f"{listing(unapplied)}. To have it decoded, name its dimensions."
            )
        is_named = self.node.dimension_names is not None
        is_numbers = self.array.dtype.kind in "iuf"
        if (
            is_named
            and is_numbers
            and self.node.metadata["zarr_format"] == 2
            and self.array.fill_value == 0
        ):
            found.append(
                f"{self.name!r} has the fill_value 0, zarr's default, so each 0 is read as "
                "missing, as in xarray. If 0 is a value, write the array with fill_value=None."
            )
        with self._decoding():
            folder = self.store.folder / self.node.path
            absent, total = count_unwritten(folder, self.array, self.node.metadata, exact)
        if absent:
            found.append(
                f"{self.name!r} lacks {absent:,} of its {counted(total, 'chunk')}, whose values "
                f"are read as {self._fill_text(coding)}. zarr skips a chunk that is all fill "
                "value. If these weren't, the store is incomplete: write or copy it again."
            )
        return found

    def _fill_text(self, coding: Coding) -> str:
        """Say what the values of an absent chunk become."""
        fill, dtype = self.array.fill_value, self.array.dtype
        if coding.field.dtype == TEXT:
            return f"the text {fill.item() if isinstance(fill, np.generic) else fill or ''!r}"
        if dtype.names or dtype.kind == "O":
            return "empty rows" if dtype.kind == "O" else f"its fill value, {fill or 0}"
        raw = np.zeros(1, dtype) if fill is None else np.array([fill], dtype)
        if coding.missing(raw)[0] or (dtype.kind == "f" and np.isnan(raw[0])):
            return "missing (NaN)" if coding.field.numpy_dtype.kind == "f" else "missing"
        if coding.clock:
            return f"{raw[0]} {self.node.attributes.get('units', '')}".strip()
        return str(coding.decode(self.name, raw, coding.field)[0])


def _blocks(
    key: tuple[slice, ...], chunks: tuple[int, ...], itemsize: int
) -> Iterator[tuple[slice, ...]]:
    """Cut a part of an array between its chunks, so that each block touches few of them."""
    room = max(1, _BLOCK_BYTES // (itemsize * math.prod(chunks) or 1))
    cuts = []
    for part, chunk in zip(reversed(key), reversed(chunks), strict=True):
        if part.stop <= part.start:
            return
        starts = range(part.start - part.start % chunk, part.stop, chunk)
        edges = [part.start, *starts[room::room], part.stop]
        cuts.append([slice(*pair) for pair in itertools.pairwise(edges)])
        room = max(1, room // len(starts))
    yield from itertools.product(*reversed(cuts))
