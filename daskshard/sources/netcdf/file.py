"""One NetCDF file, local or remote: its variables, and their values."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskshard.core.batch import Array, Column, Ragged, offsets_of, with_masks
from daskshard.core.meaning.meaning import Numbering
from daskshard.core.schema import TEXT, Field
from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import File, open_file
from daskshard.core.units import counts_dates, time_dtype
from daskshard.errors import DaskshardError, naming
from daskshard.sources.conventions.coding import Coding
from daskshard.sources.convert import with_mask
from daskshard.sources.hdf5.opening import FAILURES, HDF5_KIND, NETCDF_KIND, damaged
from daskshard.sources.kinds import require_kind
from daskshard.sources.netcdf.classic import classic_arrays
from daskshard.sources.netcdf.stored import StoredArrays
from daskshard.sources.netcdf.values import netcdf_coding


@dataclass(frozen=True)
class Variable:
    """A variable, or a member of a compound one, and how to read it. It holds no handle.

    Attributes
    ----------
    dimensions, shape
        Those of the values: without the length of a text, and with a member's own axes.
    coding
        None if no field can hold the values.
    member
        The names that lead from a compound variable to this member.
    characters
        Whether it is text that is stored as single characters, along a further axis.
    chunks
        The shape of the blocks that are decompressed whole, if any.
    repeated
        Whether the first axis is one that the file lacks, so that each step has all the values.
    classes
        The names in its type, if that is an enum.
    """

    path: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    coding: Coding | None
    member: tuple[str, ...] = ()
    characters: bool = False
    ragged: bool = False
    chunks: tuple[int, ...] = ()
    repeated: bool = False
    classes: Numbering = ()

    @property
    def name(self) -> str:
        return ".".join((self.path, *self.member))

    @property
    def dated(self) -> bool:
        """Whether it holds dates, one a value, which may be in a unit that can't be decoded."""
        unit = self.coding.field.unit if self.coding and not self.ragged else None
        return bool(unit) and (time_dtype(unit) is None or counts_dates(unit))

    def as_step(self, axis: str, steps: int = 1) -> Variable:
        """Return the variable as each step of a new first axis."""
        shape, coding = (steps, *self.shape), None if self.ragged else self.coding
        dimensions = (axis, *self.dimensions)
        return replace(
            self, dimensions=dimensions, shape=shape, coding=coding, chunks=(), repeated=True
        )

    def raw(self, arrays: StoredArrays, axis: int = 0, steps: slice = slice(None)) -> Array:
        """Return the stored values of a range along one axis, with that axis first."""
        if self.repeated:
            values = arrays[self.path].values()
            values = np.broadcast_to(values, (len(range(self.shape[0])[steps]), *values.shape))
        else:
            values = arrays[self.path].values(axis, steps)
        for member in self.member:
            values = values[member]
        if values.dtype.kind in "mM":
            values = values.astype(np.int64)
        if self.characters:
            padded = values if values.shape[-1] else np.zeros((*values.shape[:-1], 1), "S1")
            values = np.ascontiguousarray(padded).view(f"S{padded.shape[-1]}")[..., 0]
        return np.moveaxis(values, axis, 0) if values.ndim else values

    def decode(self, raw: Array, field: Field) -> Column:
        """Return stored values as a column of the field's dtype and unit, with its mask."""
        assert self.coding is not None
        flat = np.concatenate(list(raw)) if self.ragged else raw
        values = self.coding.decode(self.name, flat, field)
        missing = self.coding.missing(flat) if field.null_rows or field.null_items else None
        if not self.ragged:
            return values if missing is None else with_mask(values, missing)
        offsets = offsets_of([len(row) for row in raw])
        null_items = None if missing is None else Ragged(missing, offsets)
        return with_masks(Ragged(values, offsets), null_items=null_items)


@contextlib.contextmanager
def open_netcdf(file: File, only: Collection[str] | None = None) -> Iterator[StoredArrays]:
    """Open a file's variables: all, or at least those of `only`. Errors come to name the file."""
    if only is None:
        require_kind(file, [NETCDF_KIND, HDF5_KIND])
    with explained(file.path, "read"), open_file(file.path, file.size) as stream, naming(file):
        try:
            if stream.read(3) == b"CDF":
                yield classic_arrays(stream)
            else:
                from daskshard.sources.netcdf.netcdf4 import netcdf4_arrays

                with netcdf4_arrays(stream, only) as arrays:
                    yield arrays
        except DaskshardError:
            raise
        except (EOFError, *FAILURES) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise damaged(file, error) from error


def related(arrays: StoredArrays, path: str, *keys: str) -> list[str]:
    """Return the variables that some of one's attributes name, each from the nearest group."""
    words = [word for key in keys for word in str(arrays[path].attributes.get(key, "")).split()]
    groups = path.split("/")[:-1]
    prefixes = ["".join(f"{group}/" for group in groups[:n]) for n in range(len(groups), -1, -1)]
    found = []
    for word in words:
        candidates = [prefix + word.lstrip("/") for prefix in prefixes]
        found += [name for name in candidates if name in arrays][:1]
    return found


def variables_of(arrays: StoredArrays) -> dict[str, Variable]:
    """Return every variable by name, and each member of a compound one in its place."""
    attributes = {path: array.attributes for path, array in arrays.items()}
    for path, array in arrays.items():
        inherited = {k: v for k, v in array.attributes.items() if k in ("units", "calendar")}
        for bounds in related(arrays, path, "bounds", "climatology"):
            attributes[bounds] = inherited | attributes[bounds]
    # A text's characters lie along a last axis that only texts have.
    value_axes: set[str] = set()
    for array in arrays.values():
        value_axes.update(array.dimensions[:-1] if array.dtype == "S1" else array.dimensions)
    found = {}
    for path, array in arrays.items():
        dimensions, shape = array.dimensions, array.shape
        characters = array.dtype == "S1" and bool(shape) and dimensions[-1] not in value_axes
        if characters:
            dimensions, shape = dimensions[:-1], shape[:-1]
        whole = Variable(path, dimensions, shape, None, characters=characters, chunks=array.chunks)
        for variable in _members(whole, array.dtype, attributes[path], array.default_fills):
            found[variable.name] = variable
    return found


def _members(
    whole: Variable, dtype: np.dtype[Any], attributes: dict[str, Any], default_fills: bool
) -> Iterator[Variable]:
    """Yield a variable with its coding or, if it is compound, its members with theirs."""
    for name in dtype.names or ():
        base, shape = dtype[name].base, dtype[name].shape
        characters = base == "S1" and bool(shape)
        if characters:
            shape = shape[:-1]
        axes = tuple(f"{whole.name}.{name}[{number}]" for number in range(len(shape)))
        member = replace(whole, member=(*whole.member, name), characters=characters)
        member = replace(member, dimensions=whole.dimensions + axes, shape=whole.shape + shape)
        yield from _members(member, base, {}, default_fills)
    if isinstance(items := dict(dtype.metadata or {}).get("vlen"), np.dtype):
        coding = (
            netcdf_coding(items, attributes, False, default_fills)
            if len(whole.shape) == 1
            else None
        )
        numbers = coding and coding.field.dtype != TEXT
        yield replace(whole, coding=coding if numbers else None, ragged=True)
    elif not dtype.names:
        names = dict(dtype.metadata or {}).get("enum", {})
        classes = tuple(sorted(((n, int(v)) for n, v in names.items()), key=lambda pair: pair[1]))
        coding = netcdf_coding(dtype, attributes, not whole.member, default_fills)
        yield replace(whole, coding=coding, classes=classes)
