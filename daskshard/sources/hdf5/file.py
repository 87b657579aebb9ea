"""Opening HDF5 files and their members, so that nothing absent is read as zeros unnoticed."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5f, h5l, h5o, h5s, h5t, h5z

from daskshard.core.batch import Array
from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import File, open_file
from daskshard.core.storage.urls import is_url
from daskshard.errors import DaskshardError
from daskshard.sources.kinds import require_kind

MOST_MEMBERS = 50_000
MOST_DEPTH = 64
_ALL = slice(0, 2**62)
_MOST_HOPS = 16  # as in HDF5
# h5py gives the library's failures as any of these.
_FAILURES = (OSError, LookupError, RuntimeError, ValueError, TypeError)


@contextlib.contextmanager
def open_hdf5(file: File) -> Iterator[Any]:
    """The file's root group. Errors in the block come to name the file."""
    with contextlib.ExitStack() as stack:
        try:
            if is_url(file.path):
                with explained(file.path, "read"):
                    stream = stack.enter_context(open_file(file.path))
                root = stack.enter_context(h5py.File(stream, "r"))
            else:
                root = stack.enter_context(_open_local(file.path))
        except _FAILURES as error:
            require_kind(file, ("HDF5", "NetCDF"))
            raise DaskshardError(f"{file} {_why_closed(error)}") from error
        try:
            with reading("/"):
                yield root
        except DaskshardError as error:
            raise type(error)(f"{file}: {error}") from error


def _why_closed(error: Exception) -> str:
    if "already open for" in str(error):
        return (
            "is being written, or its writer stopped without closing it. "
            "Wait for the writer; if there is none, run `h5clear -s` on the file."
        )
    cause = "cut short" if "truncated" in str(error) else "damaged or cut short"
    return f"is {cause} ({_reason(error)}). Copy it again."


def _open_local(path: str) -> Any:
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking" not in str(error):
            raise
    # The user's own code has the file open in this process, and HDF5 wants both alike.
    return h5py.File(path, "r")


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the library's error about a member into ours."""
    try:
        yield
    except DaskshardError:
        raise
    except _FAILURES as error:
        raise DaskshardError(
            f"{name!r} can't be read ({_reason(error)}). Copy the file again, or leave that out."
        ) from error


def _reason(error: Exception) -> str:
    text = str(error).strip("'\"")
    return text.partition("(")[2].removesuffix(")") or text


def open_member(group: Any, path: str, hops: int = 0) -> Any:
    """The group or dataset at a path; None if there is none, or a soft link leads nowhere."""
    item = group
    for name in (part for part in path.split("/") if part not in ("", ".")):
        key = name.encode(errors="surrogateescape")
        if not isinstance(item, h5py.Group) or not item.id.links.exists(key):
            return None
        kind = item.id.links.get_info(key).type
        if kind == h5l.TYPE_HARD:
            item = _wrapped(h5o.open(item.id, key))
        elif kind == h5l.TYPE_SOFT:
            item = _linked(item, key, hops)
        else:
            item = _external(item, key, path)
    return item


def _wrapped(id: Any) -> Any:
    """What indexing gives, which looks up the file's mode each time, and is slow for it."""
    if isinstance(id, h5d.DatasetID):
        return h5py.Dataset(id, readonly=True)
    return h5py.Datatype(id) if isinstance(id, h5t.TypeID) else h5py.Group(id)


def _linked(group: Any, key: bytes, hops: int) -> Any:
    """A soft link is followed step by step, since it may lead through an external one."""
    target = group.id.links.get_val(key).decode(errors="surrogateescape")
    start = group.file if target.startswith("/") else group
    return open_member(start, target, hops + 1) if hops < _MOST_HOPS else None


def _external(group: Any, key: bytes, path: str) -> Any:
    file, inner = map(os.fsdecode, group.id.links.get_val(key))
    if group.file.driver == "fileobj":
        raise _remote(path, file)
    if (item := group.get(key)) is None:
        raise _absent(path, f"{inner!r} of {file}")
    return item


def _remote(name: str, other: str) -> DaskshardError:
    return DaskshardError(
        f"{name!r} lies in another file, {other}, which can't be reached from a URL. "
        "Copy both to a disk."
    )


def _absent(name: str, place: str) -> DaskshardError:
    return DaskshardError(
        f"{name!r} lies in {place}, which is missing, unreadable or cut short. "
        "Put that in its place, or name the other fields."
    )


def names_in(group: Any) -> list[str]:
    return [n if isinstance(n, str) else n.decode(errors="surrogateescape") for n in group]


def walk(top: Any, whole: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    """Each dataset below a group, by its path; a broken link as None.

    Groups that are `whole` come as they are, unopened.
    """
    stack = [("", top, [top], iter(names_in(top)))]
    for _ in range(MOST_MEMBERS):
        while stack and (name := next(stack[-1][3], None)) is None:
            stack.pop()
        if not stack:
            return
        prefix, group, parents, _ = stack[-1]
        path = f"{prefix}{name}"
        with reading(path):
            item = open_member(group, str(name))
            if isinstance(item, h5py.Group) and not whole(item):
                if len(stack) == MOST_DEPTH:
                    break
                if item not in parents:
                    stack.append((f"{path}/", item, [*parents, item], iter(names_in(item))))
                continue
        if not isinstance(item, h5py.Datatype):
            yield path, item
    raise DaskshardError(
        f"it has over {MOST_MEMBERS:,} members or {MOST_DEPTH} levels. Name the datasets to read."
    )


def is_filtered(dataset: Any) -> bool:
    return bool(dataset.id.get_create_plist().get_nfilters())


def raw_offset(dataset: Any, file: File) -> int | None:
    """Where a dataset's numbers start in a file, if they lie there whole, as NumPy holds them."""
    if is_url(file.path) or dataset.file.filename != file.path or dataset.dtype.kind not in "iufc":
        return None
    # HDF5 converts odd types, such as 12-bit integers, and h5py names them like the plain ones.
    plain = dataset.id.get_type() == h5t.py_create(np.dtype(dataset.dtype.name), logical=True)
    whole = dataset.id.get_storage_size() == dataset.nbytes
    return dataset.id.get_offset() if plain and whole else None


def check_storage(name: str, dataset: Any, rows: slice | None = None, depth: int = 0) -> bool:
    """Make sure that a dataset's filters and other files are there; whether all of it is written.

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
    """Where another file is that a dataset names, in the order in which HDF5 looks."""
    if dataset.file.driver == "fileobj":
        raise _remote(name, other)
    own = dataset.file.filename
    folders = (os.path.dirname(own), "", os.path.dirname(os.path.realpath(own)))
    tail = os.path.basename(other) if os.path.isabs(other) else other
    places = [os.path.join(folder, part) for part in (other, tail) for folder in folders]
    return next(filter(os.path.exists, places), places[0])


def _check_virtual(name: str, dataset: Any, rows: slice | None, depth: int) -> bool:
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
        try:
            root = dataset.file
            if other != ".":
                # With the settings that HDF5 will use, since it gives fill values where they fail.
                path = os.fsencode(_beside(name, dataset, other))
                root = h5py.File(h5f.open(path, h5f.ACC_RDONLY, root.id.get_access_plist()))
            source = open_member(root, inner)
        except OSError:
            source = None
        if not isinstance(source, h5py.Dataset) or (source.size or 0) < needed:
            raise _absent(name, f"{inner!r} of {other}")
        if needed and not _is_within(plist.get_virtual_srcspace(index), source.shape):
            raise _absent(name, f"{inner!r} of {other}")
        written &= check_storage(name, source, rows and _ALL, depth + 1)
    return written and mapped >= dataset.size


def _is_within(space: Any, shape: tuple[int, ...]) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS:
        return True
    return all(last < n for last, n in zip(space.get_select_bounds()[1], shape, strict=False))


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    return any(h5s.UNLIMITED in lengths for lengths in space.get_regular_hyperslab()[2:])


def _raw_parts(name: str, dataset: Any) -> list[tuple[str, int, int]]:
    """The file, offset and size of each part of a dataset that lies in raw files."""
    parts, left = [], dataset.size * dataset.id.get_type().get_size()
    for other, offset, room in dataset.external:
        path, size = _beside(name, dataset, other), min(room, left)
        if size and not (os.path.isfile(path) and os.path.getsize(path) >= offset + size):
            raise _absent(name, other)
        parts.append((path, offset, size))
        left -= size
    return parts


def reads_in_place(name: str, dataset: Any, rows: slice = _ALL) -> bool:
    """Check what some rows need; whether HDF5 sets every value of an array that takes them."""
    check_storage(name, dataset, rows)
    plist = dataset.id.get_create_plist()
    elsewhere = plist.get_layout() == h5d.VIRTUAL or plist.get_external_count()
    return not elsewhere and plist.get_fill_time() != h5d.FILL_TIME_NEVER


def read_rows(name: str, dataset: Any, rows: slice, flipped: bool = False) -> Array:
    """Rows along the first axis, or along the last with the axes reversed."""
    with reading(name):
        in_place = reads_in_place(name, dataset, _ALL if flipped else rows)
        if not in_place and dataset.external:
            values = _read_raw(name, dataset, _ALL if flipped else rows)
            return values.T[rows] if flipped else values
        if flipped:
            return np.asarray(dataset[..., rows]).T
        if not (in_place and dataset.dtype.kind in "iuf" and dataset.size):
            return np.asarray(dataset[rows])
        values = np.empty((rows.stop - rows.start, *dataset.shape[1:]), dataset.dtype)
        dataset.read_direct(values, rows)  # unlike indexing, this doesn't zero the array first
        return values


def _read_raw(name: str, dataset: Any, rows: slice) -> Array:
    """HDF5 itself looks for raw files in the working folder, which is another on workers."""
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
