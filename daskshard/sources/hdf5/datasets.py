"""Reading a dataset's rows, so that nothing absent is read as zeros unnoticed.

HDF5 gives the fill value for whatever it can't find, so a dataset's storage is checked first.
"""

from __future__ import annotations

import math
import os
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5s, h5t, h5z

from daskshard.core.batch import Array
from daskshard.core.storage.files import File
from daskshard.core.storage.urls import is_url
from daskshard.errors import DaskshardError
from daskshard.sources.hdf5.members import MOST_DEPTH, absent_part, beyond_url, open_member
from daskshard.sources.hdf5.opening import open_like, reading

_ALL_ROWS = slice(0, 2**62)


def is_filtered(dataset: Any) -> bool:
    """Tell whether a dataset's chunks are compressed or otherwise decoded as a whole."""
    return bool(dataset.id.get_create_plist().get_nfilters())


def raw_offset(dataset: Any, file: File) -> int | None:
    """Return where a dataset's numbers start in a local file, if they lie there as in memory."""
    if is_url(file.path) or dataset.file.filename != file.path or dataset.dtype.kind not in "iufc":
        return None
    # HDF5 converts odd types, such as 12-bit integers, and h5py names them like the usual ones.
    usual = dataset.id.get_type() == h5t.py_create(np.dtype(dataset.dtype.name), logical=True)
    whole = dataset.id.get_storage_size() == dataset.nbytes
    return dataset.id.get_offset() if usual and whole else None


def check_storage(name: str, dataset: Any, rows: slice | None = None, depth: int = 0) -> bool:
    """Raise if a filter or another file is absent, and tell whether all values are written.

    With `rows`, only what these rows need is checked.
    """
    plist = dataset.id.get_create_plist()
    for code, _, _, title in map(plist.get_filter, range(plist.get_nfilters())):
        if not h5z.filter_avail(code):
            import hdf5plugin  # noqa: F401 (the import registers its filters)

        if not h5z.filter_avail(code):
            raise DaskshardError(
                f"{name!r} needs HDF5 filter {code} ({title.decode(errors='replace'):.40}), which "
                "isn't installed. Set HDF5_PLUGIN_PATH, or save it again with gzip."
            )
    layout = plist.get_layout()
    if layout == h5d.VIRTUAL:
        return _check_virtual(name, dataset, rows, depth)
    if plist.get_external_count():
        _raw_parts(name, dataset)
    elif rows is None and layout == h5d.CHUNKED:
        chunks = (-(-n // chunk) for n, chunk in zip(dataset.shape, plist.get_chunk(), strict=True))
        return bool(dataset.id.get_num_chunks() >= math.prod(chunks))
    elif rows is None and not dataset.id.get_storage_size():
        return not dataset.size
    return True


def _beside(name: str, dataset: Any, other: str) -> str:
    """Return the path of another file that a dataset names, looking where HDF5 does."""
    if dataset.file.driver == "fileobj":
        raise beyond_url(name, other)
    own = dataset.file.filename
    folders = (os.path.dirname(own), "", os.path.dirname(os.path.realpath(own)))
    tail = os.path.basename(other) if os.path.isabs(other) else other
    places = [os.path.join(folder, part) for part in (other, tail) for folder in folders]
    return next(filter(os.path.exists, places), places[0])


def _check_virtual(name: str, dataset: Any, rows: slice | None, depth: int) -> bool:
    """Do what `check_storage` does, for each source of a virtual dataset that `rows` touch."""
    if depth == MOST_DEPTH:
        raise DaskshardError(f"{name!r} is a virtual dataset made of itself. Write it again.")
    plist, mapped, written = dataset.id.get_create_plist(), 0, True
    for index in range(plist.get_virtual_count()):
        space = plist.get_virtual_vspace(index)
        other, inner = plist.get_virtual_filename(index), plist.get_virtual_dsetname(index)
        if growing := _is_unlimited(space):
            mapped = dataset.size  # such a dataset ends where its sources do
            if "%b" in other + inner:
                continue
        elif rows and dataset.ndim:
            first, last = space.get_select_bounds()
            if last[0] < rows.start or first[0] >= rows.stop:
                continue
        needed = 0 if growing else space.get_select_npoints()
        mapped += needed
        other, inner = other.replace("%%", "%"), inner.replace("%%", "%")
        source = _virtual_source(name, dataset, other, inner)
        if not isinstance(source, h5py.Dataset) or (source.size or 0) < needed:
            raise absent_part(name, f"{inner!r} of {other}")
        if needed and not _is_within(plist.get_virtual_srcspace(index), source.shape):
            raise absent_part(name, f"{inner!r} of {other}")
        written &= check_storage(name, source, _ALL_ROWS if rows else None, depth + 1)
    return written and mapped >= dataset.size


def _virtual_source(name: str, dataset: Any, other: str, inner: str) -> Any:
    """Return what lies at `inner` in the file `other`, or None if HDF5 would fail to open it."""
    try:
        root = dataset.file
        if other != ".":
            root = open_like(root, _beside(name, dataset, other))
        return open_member(root, inner)
    except OSError:
        return None


def _is_within(space: Any, shape: tuple[int, ...]) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS:
        return True
    return all(last < n for last, n in zip(space.get_select_bounds()[1], shape, strict=False))


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    return any(h5s.UNLIMITED in lengths for lengths in space.get_regular_hyperslab()[2:])


def _raw_parts(name: str, dataset: Any) -> list[tuple[str, int, int]]:
    """Return the file, offset and size of each part of a dataset that lies in raw files."""
    parts, left = [], dataset.size * dataset.id.get_type().get_size()
    for other, offset, room in dataset.external:
        path, size = _beside(name, dataset, other), min(room, left)
        if size and not (os.path.isfile(path) and os.path.getsize(path) >= offset + size):
            raise absent_part(name, other)
        parts.append((path, offset, size))
        left -= size
    return parts


def reads_in_place(name: str, dataset: Any, rows: slice = _ALL_ROWS) -> bool:
    """Check what some rows need, and tell whether HDF5 sets every value that it is asked for."""
    check_storage(name, dataset, rows)
    plist = dataset.id.get_create_plist()
    elsewhere = plist.get_layout() == h5d.VIRTUAL or plist.get_external_count()
    return not elsewhere and plist.get_fill_time() != h5d.FILL_TIME_NEVER


def read_rows(name: str, dataset: Any, rows: slice, flipped: bool = False) -> Array:
    """Return rows along the first axis or, if `flipped`, along the last with axes reversed."""
    with reading(name):
        in_place = reads_in_place(name, dataset, _ALL_ROWS if flipped else rows)
        if not in_place and dataset.external:
            values = _read_raw(name, dataset, _ALL_ROWS if flipped else rows)
            return values.T[rows] if flipped else values
        if flipped:
            return np.asarray(dataset[..., rows]).T
        if not (in_place and dataset.dtype.kind in "iuf" and dataset.size):
            return np.asarray(dataset[rows])
        values = np.empty((rows.stop - rows.start, *dataset.shape[1:]), dataset.dtype)
        dataset.read_direct(values, rows)  # unlike indexing, this doesn't zero the array first
        return values


def _read_raw(name: str, dataset: Any, rows: slice) -> Array:
    """Read rows from raw files. HDF5 would look in the working folder, which differs on workers."""
    start, stop, _ = rows.indices(len(dataset))
    row_bytes = dataset.dtype.itemsize * math.prod(dataset.shape[1:])
    content, first, last = bytearray(), start * row_bytes, stop * row_bytes
    for path, offset, size in _raw_parts(name, dataset):
        if max(first, 0) < min(last, size):
            with open(path, "rb") as stream:
                stream.seek(offset + max(first, 0))
                content += stream.read(min(last, size) - max(first, 0))
        first, last = first - size, last - size
    values = np.frombuffer(content, dataset.dtype)
    return values.reshape(stop - start, *dataset.shape[1:], *dataset.dtype.shape)
