"""The variables of NetCDF 4 files, which are HDF5.

They are read through h5py, which is safe under threads as the netCDF4 library isn't.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, BinaryIO

import h5netcdf
import hdf5plugin  # noqa: F401 (registers Blosc, zstd and other filters)
import numpy as np

from daskshard.core.batch import Array
from daskshard.errors import DaskshardError
from daskshard.sources.conventions.attributes import attribute_text
from daskshard.sources.hdf5.datasets import is_filtered, lies_elsewhere, read_rows
from daskshard.sources.hdf5.opening import open_local, open_stream
from daskshard.sources.hdf5.virtual import is_all_mapped
from daskshard.sources.netcdf.stored import StoredArray, StoredArrays

# NetCDF 4 puts this before a variable that has a dimension's name, but isn't its coordinate.
_NOT_A_COORDINATE = "_nc4_non_coord_"
_MOST_BYTES = 16 * 2**20  # of whole rows at a time, where only a part of each is wanted


@contextlib.contextmanager
def netcdf4_arrays(stream: BinaryIO, only: Collection[str] | None) -> Iterator[StoredArrays]:
    """Open a file's variables: all, or those whose paths are in `only`."""
    # Only by its path does a file reach the others that hold its values.
    path = getattr(stream, "name", None) if isinstance(stream, io.BufferedReader) else None
    with (
        open_local(path) if isinstance(path, str) else open_stream(stream) as hdf5,
        h5netcdf.File(hdf5, "r", phony_dims="access", decode_vlen_strings=False) as root,
    ):
        yield dict(_arrays_in(root, hdf5, {}, only))


def _arrays_in(
    group: Any, hdf5: Any, outer: dict[str, str], only: Collection[str] | None
) -> Iterator[tuple[str, StoredArray]]:
    """Yield the variables in and below a group. `outer` has the paths of the dimensions above."""
    prefix = f"{group.name}/".lstrip("/")
    paths = outer | {name: prefix + name for name in group.dimensions}
    for name in group.variables:
        if only is not None and prefix + name not in only:
            continue
        variable = group.variables[name]
        # h5netcdf tells of some filters only, so HDF5 is asked.
        renamed = prefix + _NOT_A_COORDINATE + name
        dataset = hdf5[renamed if renamed in hdf5 else prefix + name]
        elsewhere = partial(_read_elsewhere, prefix + name, dataset)
        array = StoredArray(
            dimensions=tuple(paths.get(axis, axis) for axis in variable.dimensions),
            shape=variable.shape,
            dtype=variable.dtype,
            attributes={key: _as_text(value) for key, value in variable.attrs.items()},
            read=elsewhere if dataset.shape and lies_elsewhere(dataset) else variable.__getitem__,
            chunks=dataset.chunks if is_filtered(dataset) else (),
        )
        yield prefix + name, array
    for name in group.groups:
        if only is None or any(path.startswith(f"{prefix}{name}/") for path in only):
            yield from _arrays_in(group.groups[name], hdf5, paths, only)


def _read_elsewhere(name: str, dataset: Any, key: tuple[slice, ...]) -> Array:
    """Read a part of a variable whose values lie in other files, and raise if any is absent."""
    if dataset.is_virtual and not (_fills_as_missing(dataset) or is_all_mapped(dataset)):
        raise DaskshardError(
            f"{name!r} is a virtual variable of which parts have no source. "
            "Give it its _FillValue as HDF5's fill value, or name the other fields."
        )
    start, stop = key[0].start, key[0].stop
    step = max(_MOST_BYTES * len(dataset) // max(dataset.nbytes, 1), 1)
    runs = (slice(first, min(first + step, stop)) for first in range(start, stop, step) or [stop])
    within = (slice(None), *key[1:])
    return np.concatenate([read_rows(name, dataset, rows)[within].copy() for rows in runs])


def _fills_as_missing(dataset: Any) -> bool:
    """Tell whether what HDF5 gives for absent values is taken for missing."""
    fill = dataset.fillvalue
    declared = (dataset.attrs.get(key, ()) for key in ("_FillValue", "missing_value"))
    return bool(fill != fill) or any(fill in np.ravel(numbers) for numbers in declared)


def _as_text(value: Any) -> Any:
    """Return a text attribute as `str`, and anything else as it is."""
    if isinstance(value, str):  # h5netcdf takes characters for ASCII, and escapes all other bytes
        value = value.encode(errors="surrogateescape")
    return attribute_text(value) if isinstance(value, bytes) else value
