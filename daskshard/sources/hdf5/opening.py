"""Telling and opening HDF5 files, which NetCDF 4 files are too.

HDF5 gives the cause of a failure only in words, and only this module reads them. It imports h5py
late, since every job imports it for the two kinds.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from daskshard.core.storage.failures import explained, is_outage
from daskshard.core.storage.files import File, open_file
from daskshard.core.storage.urls import is_url
from daskshard.errors import DaskshardError, naming
from daskshard.sources.kinds import Kind, kind_by_ending, require_kind

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HEADER_BYTES = 24
_WRITE_FLAG = 1  # HDF5 1.6 set this and the next bit, and never cleared them
_NETCDF_ATTRIBUTES = ("_NCProperties", "_Netcdf4Dimid", "_Netcdf4Coordinates", "_nc3_strict")
# h5py gives the library's failures as any of these.
FAILURES = (OSError, LookupError, RuntimeError, ValueError, TypeError)


def _superblock(stream: BinaryIO, size: int) -> bytes | None:
    """Return the first bytes of an HDF5 file's header, or None if it has none."""
    place = 0
    while place < size:  # the signature may follow a user block of 512 * 2**n bytes
        stream.seek(place)
        if (start := stream.read(_HEADER_BYTES)).startswith(_SIGNATURE):
            return start.ljust(_HEADER_BYTES, b"\0")
        place = place * 2 or 512
    return None


def _probe(file: File, stream: BinaryIO) -> Kind | None:
    if _superblock(stream, file.size) is None:
        return None
    return NETCDF_KIND if _is_netcdf4(file, stream) else HDF5_KIND


HDF5_KIND = Kind("HDF5", (".h5", ".hdf5", ".hdf", ".he5"), probe=_probe)
NETCDF_KIND = Kind(
    "NetCDF", (".nc", ".nc4", ".nc3", ".netcdf"), starts=(b"CDF\x01", b"CDF\x02", b"CDF\x05")
)


def marked_as_netcdf(*items: Any) -> bool:
    """Tell whether any of these groups and datasets has an attribute that only NetCDF writes."""
    attributes = (getattr(item, "attrs", ()) for item in items)
    return any(name in own for own in attributes for name in _NETCDF_ATTRIBUTES)


def _is_netcdf4(file: File, stream: BinaryIO) -> bool:
    """Tell NetCDF 4 by its attributes, which old writers left on the variables only."""
    by_ending = kind_by_ending(file.path)
    if by_ending == NETCDF_KIND:
        return True
    try:
        with open_stream(stream) as root:
            return marked_as_netcdf(root, *map(root.get, itertools.islice(root, 16)))
    except FAILURES as error:
        if is_outage(error):
            raise
        if by_ending == HDF5_KIND:
            return False  # the HDF5 source says what is wrong with it
        raise damaged(file, error) from error


@contextlib.contextmanager
def open_hdf5(file: File) -> Iterator[Any]:
    """Open a file's root group. Errors in the block become ours, and name the file."""
    with contextlib.ExitStack() as stack:
        try:
            if is_url(file.path):
                with explained(file.path, "read"):
                    stream = stack.enter_context(open_file(file.path, file.size))
                root = stack.enter_context(open_stream(stream))
            else:
                root = stack.enter_context(open_local(file.path))
        except FAILURES as error:
            require_kind(file, [HDF5_KIND, NETCDF_KIND])
            raise DaskshardError(f"{file} {_why_unopened(error)}", file=file) from error
        with naming(file), reading("/"):
            yield root


def open_stream(stream: BinaryIO) -> Any:
    """Open a stream as an h5py file, which takes no lock and reaches no other file."""
    import h5py

    return h5py.File(stream, "r")


def open_local(path: str) -> Any:
    """Open a file on a disk without a lock, unless it is being written."""
    import h5py

    refuse_if_being_written(path)
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking" not in str(error):
            raise
    # The user's own code has the file open in this process, and HDF5 wants both alike.
    return h5py.File(path, "r")


def is_unclosed(path: str) -> bool:
    """Tell whether a writer has opened a file on a disk and not closed it, as its header says."""
    with open(path, "rb", buffering=0) as stream:
        header = _superblock(stream, os.fstat(stream.fileno()).st_size)
    return header is not None and header[20 if header[8] < 2 else 11] == _WRITE_FLAG


def refuse_if_being_written(path: str) -> None:
    """Raise if an unclosed file's writer still holds its lock. Only such a file is ever locked."""
    if not is_unclosed(path):
        return
    with open(path, "rb") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DaskshardError(
                f"{path} is still open in the program that writes it. Close it there, or wait.",
                file=path,
            ) from None
        except OSError:
            pass  # this filesystem has no locks


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the library's error about a member into ours."""
    try:
        yield
    except DaskshardError:
        raise
    except FAILURES as error:
        raise DaskshardError(
            f"{name!r} can't be read ({_reason(error)}). Copy the file again, or leave that out."
        ) from error


def damaged(file: File, error: Exception) -> DaskshardError:
    """Return our error for a file that a reader failed on."""
    short = isinstance(error, EOFError) or "truncated file" in str(error)
    problem = "cut short" if short else "damaged"
    return DaskshardError(f"{file} is {problem}: {error}. Copy or write it again.", file=file)


def _why_unopened(error: Exception) -> str:
    if "already open for" in str(error):
        return (
            "is being written, or its writer stopped without closing it. "
            "Wait for the writer; if there is none, run `h5clear -s` on the file."
        )
    cause = "cut short" if "truncated" in str(error) else "damaged or cut short"
    return f"is {cause} ({_reason(error)}). Copy it again."


def _reason(error: Exception) -> str:
    """Return the cause in HDF5's "Unable to ... (cause)"."""
    text = str(error).strip("'\"")
    return text.partition("(")[2].removesuffix(")") or text
