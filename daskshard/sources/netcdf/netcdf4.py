"""The variables of NetCDF 4 files, which are HDF5.

They are read through h5py, which is safe under threads as the netCDF4 library isn't.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from typing import Any, BinaryIO

import h5netcdf
import hdf5plugin  # noqa: F401 (registers Blosc, zstd and other filters)

from daskshard.sources.hdf5.datasets import is_filtered
from daskshard.sources.hdf5.opening import open_stream
from daskshard.sources.netcdf.stored import StoredArray, StoredArrays

# NetCDF 4 puts this before a variable that has a dimension's name, but isn't its coordinate.
_NOT_A_COORDINATE = "_nc4_non_coord_"


@contextlib.contextmanager
def netcdf4_arrays(stream: BinaryIO, only: Collection[str] | None) -> Iterator[StoredArrays]:
    """Open a file's variables: all, or those whose paths are in `only`."""
    with (
        open_stream(stream) as hdf5,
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
        array = StoredArray(
            dimensions=tuple(paths.get(axis, axis) for axis in variable.dimensions),
            shape=variable.shape,
            dtype=variable.dtype,
            attributes={key: _as_text(value) for key, value in variable.attrs.items()},
            read=variable.__getitem__,
            chunks=dataset.chunks if is_filtered(dataset) else (),
        )
        yield prefix + name, array
    for name in group.groups:
        if only is None or any(path.startswith(f"{prefix}{name}/") for path in only):
            yield from _arrays_in(group.groups[name], hdf5, paths, only)


def _as_text(value: Any) -> Any:
    """Return an attribute's bytes as text if they are UTF-8, and anything else as it is."""
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
    return value
