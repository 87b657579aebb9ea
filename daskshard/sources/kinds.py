"""What kind of file this is, told by its content."""

from __future__ import annotations

import itertools
import posixpath
from typing import Literal

from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import File, open_file
from daskshard.core.storage.urls import redact
from daskshard.errors import DaskshardError

Kind = Literal["parquet", "HDF5", "NetCDF"]
KINDS: tuple[Kind, ...] = ("parquet", "HDF5", "NetCDF")

ENDINGS: dict[str, Kind] = {
    **dict.fromkeys((".parquet", ".pq", ".parq", ".pqt"), "parquet"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), "HDF5"),
    **dict.fromkeys((".nc", ".nc4", ".nc3", ".netcdf"), "NetCDF"),
}
_HDF5 = b"\x89HDF\r\n\x1a\n"
_LFS = b"version https://git-lfs"
_HEAD_BYTES = 4096
_OTHERS = {
    b"\x0e\x03\x13\x01": "an HDF4 file. Convert it with `h4toh5`",
    b"\xcd\xf3\x00\x01": "a NASA CDF file, which isn't NetCDF. Convert it with `cdf_to_netcdf`",
    b"GRIB": "a GRIB file. Convert it with `grib_to_netcdf`",
    b"MATLAB 7.3": "cut short. Copy it again",
    b"MATLAB": "a MATLAB file older than v7.3. Save it again with -v7.3",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
    b"PK\x03\x04": "a zip archive. Unpack it first",
    b"PARE": "an encrypted parquet file. Save it again without encryption",
}


def kind_by_ending(path: str) -> Kind | None:
    return ENDINGS.get(posixpath.splitext(redact(path))[1].lower())


def kind_by_content(file: File) -> Kind | None:
    """The file's kind; None if it is no data file. A Git LFS pointer is an error."""
    with explained(file.path, "read"), open_file(file.path) as stream:
        head = stream.read(_HEAD_BYTES)
        if head.startswith(_LFS):
            raise DaskshardError(f"{file} is a Git LFS pointer, not the data. Run `git lfs pull`.")
        if head.startswith(b"PAR1"):
            return "parquet"
        if head[:4] in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
            return "NetCDF"
        place = 0
        while place < file.size:  # HDF5 may follow a user block of 512 * 2**n bytes
            stream.seek(place)
            if stream.read(len(_HDF5)) == _HDF5:
                return "NetCDF" if _is_netcdf4(file) else "HDF5"
            place = place * 2 or 512
    return None


def _is_netcdf4(file: File) -> bool:
    """NetCDF 4 is HDF5 with some marks, which old writers left on the variables only."""
    if (ending := kind_by_ending(file.path)) == "NetCDF":
        return True
    import h5py

    try:
        with open_file(file.path) as stream, h5py.File(stream, "r") as content:
            marks = ("_NCProperties", "_Netcdf4Dimid", "_nc3_strict")
            items = [content, *map(content.get, itertools.islice(content, 16))]
            return any(mark in getattr(item, "attrs", ()) for item in items for mark in marks)
    except (OSError, KeyError, RuntimeError) as error:
        if ending == "HDF5":
            return False  # the HDF5 source says what is wrong with it
        problem = "cut short" if "truncated file" in str(error) else "damaged"
        raise DaskshardError(f"{file} is {problem}: {error}. Copy or write it again.") from error


def require_kind(file: File, kinds: tuple[Kind, ...]) -> Kind:
    """The file's kind; if it is none of `kinds`, an error that says what it is instead."""
    kind = kind_by_content(file)
    if kind in kinds:
        return kind
    if kind:
        raise DaskshardError(
            f"{file} is {kind}, and {kinds[0]} was expected. Choose another recipe or source."
        )
    with explained(file.path, "read"), open_file(file.path) as stream:
        head = stream.read(_HEAD_BYTES)
    raise DaskshardError(f"{file} is {_what_else(head, ' or '.join(kinds))}.")


def _what_else(head: bytes, expected: str) -> str:
    if len(head) < len(_HDF5):
        return f"{'cut short' if head else 'empty'}, where {expected} was expected. Copy it again"
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return f"a web page, not {expected}. Download it again, and check that no login is needed"
    for start, what in _OTHERS.items():
        if head.startswith(start):
            return what
    text = head.decode("utf-16" if head[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8", "replace")
    if "\0" not in text and any(separator in text for separator in ",;\t\n"):
        return (
            f"text, such as CSV, not {expected}. "
            "Convert a table with pandas.read_csv(FILE).to_parquet(NEW_FILE)"
        )
    return f"not {expected}. Check that it is the file that you meant"
