"""Reading a dataset's rows, so that nothing absent is read as zeros unnoticed.

HDF5 gives the fill value for whatever it can't find, so a dataset's storage is checked first.
"""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5f, h5s, h5t, h5z

from daskshard.core.batch import Array
from daskshard.core.storage.files import File
from daskshard.core.storage.urls import is_url
from daskshard.errors import DaskshardError
from daskshard.sources.hdf5.members import MOST_DEPTH
from daskshard.sources.hdf5.opening import reading
from daskshard.sources.hdf5.other_files import raw_parts
from daskshard.sources.hdf5.selections import moved
from daskshard.sources.hdf5.stored_types import memory_type, plist_of, type_of
from daskshard.sources.hdf5.virtual import Part, is_all_mapped, parts_of

_ALL_ROWS = slice(0, 2**62)


def is_filtered(dataset: Any) -> bool:
    """Tell whether a dataset's chunks are compressed or otherwise decoded as a whole."""
    return bool(plist_of(dataset).get_nfilters())


def raw_offset(dataset: Any, file: File) -> int | None:
    """Return where a dataset's numbers start in a local file, if they lie there as in memory."""
    holder = os.fsdecode(h5f.get_name(dataset.id))
    if is_url(file.path) or holder != file.path or dataset.dtype.kind not in "iufc":
        return None
    whole = dataset.id.get_storage_size() == dataset.nbytes
    return dataset.id.get_offset() if type_of(dataset).is_as_in_memory and whole else None


def lies_elsewhere(dataset: Any) -> bool:
    """Tell whether a dataset's values are those of other datasets, or lie in raw files."""
    plist = plist_of(dataset)
    return bool(plist.get_layout() == h5d.VIRTUAL or plist.get_external_count())


def sources_of(name: str, dataset: Any, depth: int = 0) -> Iterator[Any]:
    """Yield a virtual dataset's sources, and theirs. Each is open only until the next comes."""
    if plist_of(dataset).get_layout() == h5d.VIRTUAL:
        for part in _parts(name, dataset, _ALL_ROWS, depth):
            yield part.source
            yield from sources_of(name, part.source, depth + 1)


def check_storage(name: str, dataset: Any) -> bool:
    """Raise if a filter or a raw file is absent. Tell whether all values are written or mapped."""
    plist = plist_of(dataset)
    _require_filters(name, plist)
    layout = plist.get_layout()
    if layout == h5d.VIRTUAL:
        return is_all_mapped(dataset)
    if plist.get_external_count():
        raw_parts(name, dataset)
        return True
    if layout == h5d.CHUNKED:
        chunks = (-(-n // chunk) for n, chunk in zip(dataset.shape, plist.get_chunk(), strict=True))
        return bool(dataset.id.get_num_chunks() >= math.prod(chunks))
    return bool(dataset.id.get_storage_size() or not dataset.size)


def _require_filters(name: str, plist: Any) -> None:
    for code, _, _, title in map(plist.get_filter, range(plist.get_nfilters())):
        if not h5z.filter_avail(code):
            import hdf5plugin  # noqa: F401 (the import registers its filters)

        if not h5z.filter_avail(code):
            raise DaskshardError(
                f"{name!r} needs HDF5 filter {code} ({title.decode(errors='replace'):.40}), which "
                "isn't installed. Set HDF5_PLUGIN_PATH, or save it again with gzip."
            )


def _parts(name: str, dataset: Any, rows: slice, depth: int) -> Iterator[Part]:
    if depth == MOST_DEPTH:
        raise DaskshardError(f"{name!r} is a virtual dataset made of itself. Write it again.")
    return parts_of(name, dataset, rows)


def reads_in_place(name: str, dataset: Any) -> bool:
    """Raise if a filter is absent, and tell whether HDF5 sets every value that it is asked for."""
    plist = plist_of(dataset)
    _require_filters(name, plist)
    elsewhere = plist.get_layout() == h5d.VIRTUAL or plist.get_external_count()
    return not elsewhere and plist.get_fill_time() != h5d.FILL_TIME_NEVER


def read_rows(name: str, dataset: Any, rows: slice, flipped: bool = False) -> Array:
    """Return rows along the first axis or, if `flipped`, along the last with axes reversed."""
    with reading(name):
        in_place = reads_in_place(name, dataset)
        if not in_place and lies_elsewhere(dataset):
            values = _read_elsewhere(name, dataset, _ALL_ROWS if flipped else rows)
            return values.T[rows] if flipped else values
        if type_of(dataset).has_short_bitfields:
            return _read_bitfields(dataset, rows, flipped)
        if flipped:
            return np.asarray(dataset[..., rows]).T
        if not (in_place and dataset.dtype.kind in "iuf" and dataset.size):
            return np.asarray(dataset[rows])
        values = np.empty((rows.stop - rows.start, *dataset.shape[1:]), dataset.dtype)
        if values.shape == dataset.shape:  # which needs no selection
            dataset.id.read(h5s.ALL, h5s.ALL, values, type_of(dataset).in_memory)
        else:
            dataset.read_direct(values, rows)  # unlike indexing, this doesn't zero the array first
        return values


def _read_bitfields(dataset: Any, rows: slice, flipped: bool) -> Array:
    start, shape, axis = [0] * dataset.ndim, list(dataset.shape), -1 if flipped else 0
    start[axis], stop, _ = rows.indices(shape[axis])
    shape[axis] = stop - start[axis]
    values, space = np.zeros(shape, dataset.dtype), dataset.id.get_space()
    if values.size:
        space.select_hyperslab(tuple(start), tuple(shape))
        in_memory = memory_type(dataset.id.get_type(), dataset.dtype)
        dataset.id.read(h5s.create_simple(tuple(shape)), space, values, in_memory)
    return values.T if flipped else values


def _read_elsewhere(name: str, dataset: Any, rows: slice, depth: int = 0) -> Array:
    rows = slice(*rows.indices(len(dataset))[:2])
    if dataset.external:
        return _read_raw(name, dataset, rows)
    shape = (rows.stop - rows.start, *dataset.shape[1:])
    values, in_memory = _filled(dataset, shape), memory_type(dataset.id.get_type(), dataset.dtype)
    for source, taken, place in _parts(name, dataset, rows, depth):
        target = moved(place, shape, rows.start)
        _require_filters(name, plist_of(source))
        if not (source.shape and lies_elsewhere(source)):
            source.id.read(target, taken, values, in_memory)
            continue
        # HDF5 mustn't look for this source's own sources, so it picks from a copy of their rows.
        (first, *_), (last, *_) = taken.get_select_bounds()
        own = _read_elsewhere(name, source, slice(first, last + 1), depth + 1)
        own_shape = own.shape[: source.ndim]
        if taken.get_select_type() == h5s.SEL_HYPERSLABS:
            taken = moved(taken, own_shape, first)
        with h5py.File(io.BytesIO(), "w") as scratch:
            copy = scratch.create_dataset(None, own_shape, source.dtype)
            copy.id.write(h5s.ALL, h5s.ALL, own, h5t.py_create(source.dtype))
            copy.id.read(target, taken, values, in_memory)
    return values


def _filled(dataset: Any, shape: tuple[int, ...]) -> Array:
    """Return an array of what a virtual dataset holds where it has no source."""
    values = np.zeros(shape, dataset.dtype)
    if dataset.dtype.hasobject:  # only h5py knows the empty value of each such type
        with h5py.File(io.BytesIO(), "w") as scratch:
            values[...] = scratch.create_dataset(None, (1,), dataset.dtype)[:]
    elif plist_of(dataset).fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
        values[...] = dataset.fillvalue
    return values


def _read_raw(name: str, dataset: Any, rows: slice) -> Array:
    """Read rows from raw files. HDF5 would look in the working folder, which differs on workers."""
    stored, shape = dataset.id.get_type(), (rows.stop - rows.start, *dataset.shape[1:])
    row_bytes = stored.get_size() * math.prod(shape[1:])
    content, first, last = bytearray(), rows.start * row_bytes, rows.stop * row_bytes
    for path, offset, size in raw_parts(name, dataset):
        if max(first, 0) < min(last, size):
            with open(path, "rb") as stream:
                stream.seek(offset + max(first, 0))
                content += stream.read(min(last, size) - max(first, 0))
        first, last = first - size, last - size
    count, dtype = math.prod(shape), dataset.dtype
    if count and stored != (usual := h5t.py_create(dtype, logical=True)):  # such as bfloat16
        content = content.ljust(count * dtype.itemsize, b"\0")
        room = np.frombuffer(content, np.uint8)
        h5t.convert(stored, usual, count, room, np.zeros_like(room))
    return np.frombuffer(content, dtype, count).reshape(*shape, *dtype.shape)
