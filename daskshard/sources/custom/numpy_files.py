"""NumPy's .npy and .npz files. Nothing in them is ever unpickled."""

from __future__ import annotations

import math
import os
import struct
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from daskshard.core.batch import Array
from daskshard.core.storage.files import File
from daskshard.core.wording import listing, one_line
from daskshard.errors import DaskshardError
from daskshard.sources.custom.readers import Given, Reader
from daskshard.sources.hdf5.lengths import Choice, UnequalLengths
from daskshard.sources.kinds import Kind, ending_of, require_kind

_NPY, _ZIP = b"\x93NUMPY", (b"PK\x03\x04", b"PK\x05\x06")
_HEADER: dict[str, Any] = {"max_header_size": 2**20}  # NumPy's own limit is some 500 columns
_ZIP_HEADER = struct.Struct("<26xHH")  # ends in the lengths of what lies between it and the data
_BLOCK_BYTES = 2**22


def _probe(file: File, stream: BinaryIO) -> Kind | None:
    """An npz starts like any zip, so it takes the ending too."""
    stream.seek(0)
    return NUMPY_KIND if ending_of(file.path) == ".npz" and stream.read(4) in _ZIP else None


NUMPY_KIND = Kind("NumPy", (".npy", ".npz"), starts=(_NPY,), probe=_probe, last_resort=True)


class _Header(NamedTuple):
    """What an array is, and where its values start. Without `plain_names`, NumPy must read it."""

    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]
    start: int
    plain_names: bool

    @classmethod
    def of(cls, stream: IO[bytes]) -> _Header:
        major = npy.read_magic(stream)[0]
        read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        return cls(*read(stream, **_HEADER), start=stream.tell(), plain_names=major < 3)

    @property
    def end(self) -> int:
        return self.start + math.prod(self.shape) * self.dtype.itemsize


class NumPyReader(Reader):
    """Maps into memory all that isn't compressed."""

    trusted = True

    def read(self, file: File, path: str, fields: Sequence[str] | None, check: bool) -> Given:
        with open(path, "rb") as stream:
            head = stream.read(len(_NPY))
        if head.startswith(_ZIP):
            with zipfile.ZipFile(path) as archive:
                return _members(file, archive, fields, check)
        if head != _NPY:
            require_kind(file, [NUMPY_KIND])
        return Given(_sole_array(path))

    def failure(self, file: File, error: BaseException) -> str:
        if isinstance(error, MemoryError):
            return f"{file} doesn't fit in memory."
        return f"{file} is damaged or cut short: {one_line(str(error)).rstrip('.'):.200}."


def _sole_array(path: str) -> Any:
    with open(path, "rb") as stream:
        header = _Header.of(stream)
        _require_rows("it", header, "Save it again as numbers or text.")
        if os.path.getsize(path) < header.end:
            raise EOFError("it ends before its last value")
        stream.seek(header.end)
        if stream.read(len(_NPY)) == _NPY:
            raise DaskshardError("it holds several arrays, one after another. Save each by itself.")
    return np.load(path, mmap_mode="r", allow_pickle=False, **_HEADER)


def _require_rows(what: str, header: _Header, fix: str) -> None:
    if header.dtype.hasobject:
        raise DaskshardError(f"{what} holds pickled objects, which are never loaded. {fix}")
    if not header.shape:
        raise DaskshardError(f"{what} is a single value, and has no rows. Save it with an axis.")


def _members(
    file: File, archive: zipfile.ZipFile, fields: Sequence[str] | None, check: bool
) -> Given:
    """Return the arrays of an npz that hold `fields`, or else all that have rows."""
    entries = {one.filename.removesuffix(".npy"): one for one in archive.infolist()}
    headers, left_out = {}, []
    for name in _names_of(fields, list(entries)):
        with archive.open(entries[name]) as stream:
            is_array = entries[name].filename.endswith(".npy")
            header = _Header.of(stream) if is_array or fields else None
        if header and (header.shape or fields):
            _require_rows(repr(name), header, "Choose the other arrays with --fields.")
            headers[name] = header
        else:
            left_out.append(repr(name))
    by_length = defaultdict(list)
    for name, header in headers.items():
        by_length[header.shape[0]].append(name)
    if len(by_length) > 1:
        choices = [Choice(tuple(by_length[rows]), rows) for rows in sorted(by_length, reverse=True)]
        raise UnequalLengths(choices, file, members="arrays")
    arrays = {name: _member(archive, entries[name], one, check) for name, one in headers.items()}
    warning = f"left out members that aren't arrays with rows: {listing(left_out)}."
    return Given(arrays, (warning,) if left_out else ())


def _names_of(fields: Sequence[str] | None, names: list[str]) -> list[str]:
    """Return the members that hold some fields. `table.a` may be a part of `table`."""
    from daskshard.sources.arrays.columns import no_such_field, overlap

    for field in fields or ():
        if not any(overlap(field, name) for name in names):
            raise no_such_field(field, names)
    return [name for name in names if not fields or any(overlap(one, name) for one in fields)]


def _member(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, header: _Header, check: bool
) -> Array:
    with archive.open(entry) as stream:
        if entry.compress_type != zipfile.ZIP_STORED or not header.plain_names:
            return npy.read_array(stream, allow_pickle=False, **_HEADER)
        while check and stream.read(_BLOCK_BYTES):  # at its end, zipfile compares the checksum
            pass
    if entry.file_size < header.end:
        raise EOFError(f"{entry.filename} ends before its last value")
    path = str(archive.filename)
    with open(path, "rb") as raw:
        raw.seek(entry.header_offset)
        between = sum(_ZIP_HEADER.unpack(raw.read(_ZIP_HEADER.size)))
        offset = raw.tell() + between + header.start
    return np.memmap(path, header.dtype, "r", offset, header.shape, "F" if header.fortran else "C")
