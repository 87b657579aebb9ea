"""One NetCDF file, local or remote: its variables, and their values."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np

from daskshard.core.batch import Array, Column, Ragged, offsets_of
from daskshard.core.schema import TEXT, Field, Schema, mark_of
from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import File, open_file
from daskshard.errors import DaskshardError
from daskshard.sources.kinds import require_kind
from daskshard.sources.netcdf.values import Coding, coding_of

_SCAN_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Variable:
    """A variable, or a member of a compound one, and how to read it. It holds no handle.

    Attributes
    ----------
    dimensions, shape
        Those of the values: without the length of a text, and with a member's own axes.
    coding
        None if no field can hold the values.
    chunks
        The shape of the blocks that are decompressed whole, if any.
    whole
        Whether the first axis is one that the file lacks, of one step.
    """

    path: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    coding: Coding | None
    member: tuple[str, ...] = ()
    characters: bool = False
    ragged: bool = False
    chunks: tuple[int, ...] = ()
    whole: bool = False

    @property
    def name(self) -> str:
        return ".".join((self.path, *self.member))

    def as_step(self, axis: str) -> Variable:
        shape, coding = (1, *self.shape), None if self.ragged else self.coding
        dimensions = (axis, *self.dimensions)
        return replace(
            self, dimensions=dimensions, shape=shape, coding=coding, chunks=(), whole=True
        )

    def raw(self, arrays: dict[str, Any], axis: int = 0, steps: slice = slice(None)) -> Array:
        """The stored values of a range along one axis, with that axis first."""
        if self.whole:
            values = np.asarray(arrays[self.path].data)[None]
        else:
            values = np.asarray(arrays[self.path][(*[slice(None)] * axis, steps)].data)
        for member in self.member:
            values = values[member]
        if self.characters:
            padded = values if values.shape[-1] else np.zeros((*values.shape[:-1], 1), "S1")
            values = np.ascontiguousarray(padded).view(f"S{padded.shape[-1]}")[..., 0]
        return np.moveaxis(values, axis, 0)

    def decode(self, raw: Array, field: Field) -> Column:
        assert self.coding is not None
        if not self.ragged:
            return self.coding.decode(self.name, raw, field)
        values = self.coding.decode(self.name, np.concatenate(list(raw)), field)
        return Ragged(values, offsets_of([len(row) for row in raw]))

    def settle(self, arrays: dict[str, Any], exact: bool) -> tuple[Field, bool]:
        """The type of a value, and whether missing ones need a mark, as integers do."""
        coding = self.coding
        assert coding is not None
        if not exact or self.ragged or not (coding.clock or coding.wide):
            return coding.field, False
        gaps = large = False
        count = max(1, _SCAN_BYTES // (8 * math.prod(self.shape[1:]) or 1))
        for start in range(0, self.shape[0], count):
            raw = self.raw(arrays, 0, slice(start, start + count)).astype(coding.stored)
            missing = coding.missing(raw)
            present = raw[~missing]
            gaps |= bool(missing.any())
            large |= max(int(present.max(initial=0)), -int(present.min(initial=0))) > 2**53
        if coding.clock:
            return coding.field, gaps
        return (Field(coding.stored.name), gaps) if large else (coding.field, False)


@contextlib.contextmanager
def open_netcdf(file: File, only: Collection[str] | None = None) -> Iterator[dict[str, Any]]:
    """The undecoded, lazy xarray variables by path: all, or at least those of `only`."""
    if only is None:
        require_kind(file, ("NetCDF", "HDF5"))
    with explained(file.path, "read"), open_file(file.path) as stream:
        try:
            if stream.read(3) == b"CDF":
                from daskshard.sources.netcdf.classic import classic_variables

                yield classic_variables(stream)
            else:
                with _open_hdf5(stream) as root:
                    yield dict(_hdf5_variables(root, {}, only))
        except DaskshardError as error:
            if str(file) in str(error):
                raise
            raise DaskshardError(f"{file}: {error}") from error
        except (EOFError, OSError, ValueError, LookupError, RuntimeError, TypeError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            short = isinstance(error, EOFError) or "truncated file" in str(error)
            raise DaskshardError(
                f"{file} is {'cut short' if short else 'damaged'}: {error}. Copy or write it again."
            ) from error


def _open_hdf5(stream: BinaryIO) -> Any:
    """Through h5py, which is safe under threads as netCDF4 isn't. A stream takes no file lock."""
    import h5netcdf
    import hdf5plugin  # noqa: F401 (registers Blosc, zstd and other filters)

    return h5netcdf.File(stream, "r", phony_dims="access", decode_vlen_strings=False)


def _hdf5_variables(
    group: Any, outer: dict[str, str], only: Collection[str] | None
) -> Iterator[tuple[str, Any]]:
    from xarray.backends import H5NetCDFStore

    prefix = f"{group.name}/".lstrip("/")
    dimensions = outer | {name: prefix + name for name in group.dimensions}
    store = H5NetCDFStore(group, mode="r")
    for name in group.variables:
        if only is None or prefix + name in only:
            array = store.open_store_variable(name, group.variables[name])
            if prefix:
                array.dims = [dimensions.get(dimension, dimension) for dimension in array.dims]
            stored = group.variables[name]._h5ds
            array.encoding = {
                "chunks": stored.id.get_create_plist().get_nfilters() and stored.chunks
            }
            yield prefix + name, array
    for name in group.groups:
        if only is None or any(path.startswith(f"{prefix}{name}/") for path in only):
            yield from _hdf5_variables(group.groups[name], dimensions, only)


def related(arrays: dict[str, Any], path: str, *keys: str) -> list[str]:
    """The variables that some of one's attributes name, in its group or above."""
    words = [word for key in keys for word in str(arrays[path].attrs.get(key, "")).split()]
    groups = path.split("/")[:-1]
    prefixes = ["".join(f"{group}/" for group in groups[:n]) for n in range(len(groups), -1, -1)]
    options = ([p + word.lstrip("/") for p in prefixes] for word in words)
    return list(filter(None, (next((n for n in names if n in arrays), "") for names in options)))


def variables_of(arrays: dict[str, Any]) -> dict[str, Variable]:
    attributes = {path: dict(array.attrs) for path, array in arrays.items()}
    for path, array in arrays.items():
        inherited = {key: array.attrs[key] for key in ("units", "calendar") if key in array.attrs}
        for bounds in related(arrays, path, "bounds", "climatology"):
            attributes[bounds] = inherited | attributes[bounds]
    # A text's characters lie along a last axis that only texts have.
    axes = {name for a in arrays.values() for name in a.dims[: -1 if a.dtype == "S1" else None]}
    found = {}
    for path, array in arrays.items():
        characters = array.dtype == "S1" and bool(array.dims) and array.dims[-1] not in axes
        rank = array.ndim - characters
        chunks = tuple(array.encoding.get("chunks") or ())
        whole = Variable(path, array.dims[:rank], array.shape[:rank], None, (), characters)
        for variable in _members(replace(whole, chunks=chunks), array.dtype, attributes[path]):
            found[variable.name] = variable
    return found


def _members(
    whole: Variable, dtype: np.dtype[Any], attributes: dict[str, Any]
) -> Iterator[Variable]:
    for name in dtype.names or ():
        base, shape = dtype[name].base, dtype[name].shape
        characters = base == "S1" and bool(shape)
        shape = shape[: len(shape) - characters]
        axes = tuple(f"{whole.name}.{name}[{number}]" for number in range(len(shape)))
        member = replace(whole, member=(*whole.member, name), characters=characters)
        member = replace(member, dimensions=whole.dimensions + axes, shape=whole.shape + shape)
        yield from _members(member, base, {})
    if isinstance(items := dict(dtype.metadata or {}).get("vlen"), np.dtype):
        coding = coding_of(items, attributes) if len(whole.shape) == 1 else None
        plain = coding and coding.field.dtype != TEXT
        yield replace(whole, coding=coding if plain else None, ragged=True)
    elif not dtype.names:
        yield replace(whole, coding=coding_of(dtype, attributes))


def fields_of(name: str, field: Field, marked: bool, shape: tuple[int | None, ...]) -> Schema:
    marks = dict([mark_of(name, shape)]) if marked else {}
    return {name: replace(field, shape=shape), **marks}
