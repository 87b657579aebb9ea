"""A dataframe or a dict of arrays as named columns, none of which is read yet."""

from __future__ import annotations

import math
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskshard.core.batch import Array
from daskshard.core.wording import counted, listing, suggestion
from daskshard.errors import DaskshardError
from daskshard.sources.base import TEXT_OVERHEAD

SOLE_FIELD = "x"
_SAMPLED_ROWS = 256


@dataclass(frozen=True)
class Columns:
    """Arrays, series or lists of one length, by name.

    Attributes
    ----------
    warnings
        Sentences to follow the input's name.
    dataset
        The xarray Dataset that they are of, if any, and its row axis. It gives their values.
    """

    arrays: dict[str, Any]
    rows: int
    warnings: tuple[str, ...] = ()
    dataset: tuple[Any, str] | None = None

    @classmethod
    def of(cls, data: Any, fields: Sequence[str] | None = None) -> Columns:
        """Take the columns that hold `fields`, or all. Other lengths or names are an error."""
        if is_xarray(data):
            from daskshard.sources.netcdf.xarray import narrowed

            dataset, axis = narrowed(data, fields, None)
            along = {name: one for name, one in dataset.variables.items() if axis in one.dims}
            arrays = {name: one.transpose(axis, ...) for name, one in along.items()}
            return cls(arrays, dataset.sizes[axis], dataset=(dataset, axis))
        if isinstance(data, pd.Series):
            data = data.to_frame(SOLE_FIELD if data.name is None else data.name)
        arrays = named_arrays(data, fields)
        warnings = tuple(_index_warnings(data)) if fields is None else ()
        rows = common_length(arrays)
        _require_one_index(arrays)
        return cls(arrays, rows, warnings)

    def between(self, start: int, stop: int) -> Columns:
        """Return some rows. What is lazy is read now."""
        arrays = {name: rows_between(one, start, stop) for name, one in self.arrays.items()}
        part = replace(self, arrays=arrays, rows=len(range(self.rows)[start:stop]))
        if self.dataset is None:
            return part
        dataset, axis = self.dataset
        return replace(part, dataset=(dataset.isel({axis: slice(start, stop)}), axis))

    @property
    def row_bytes(self) -> int:
        """About the memory that a row takes, from types and a sample."""
        return sum(map(guessed_row_bytes, self.arrays.values()))


def is_xarray(data: Any) -> bool:
    """Tell a Dataset or a DataArray, without importing xarray."""
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(data, (xarray.Dataset, xarray.DataArray))


def loaded(array: Any) -> Array:
    """Return an array's values. Dask's are computed right here: a task can't wait for others."""
    if getattr(array, "chunks", None) is not None and hasattr(array, "compute"):
        array = array.compute(scheduler="synchronous")
    return np.asanyarray(array)


def no_such_field(field: str, known: Collection[str]) -> DaskshardError:
    return DaskshardError(f"There is no field {field!r}. {suggestion(field, known)}")


def rows_between(array: Any, start: int, stop: int) -> Any:
    if not isinstance(array, pd.Series):
        return array[start:stop]
    return array if start == 0 and stop >= len(array) else array.iloc[start:stop]


def named_arrays(data: Any, fields: Sequence[str] | None) -> dict[str, Any]:
    """Return the arrays that hold `fields`, or all. Members of a struct are told apart later."""
    members = _members(data)
    if members is None:
        if not (getattr(data, "shape", ()) or _is_awkward(data)):
            raise DaskshardError(
                f"Expected a dataframe or a dict of arrays with the rows first, not {_kind(data)}."
            )
        members = _Members.listed([(SOLE_FIELD, data)])
    found: dict[str, Any] = {}
    seen: list[str] = []
    for name, array in _leaves("", members, fields, seen):
        if found.setdefault(name, array) is not array:
            raise DaskshardError(f"Two columns are named {name!r}. Rename one.")
    for field in fields or ():
        if not any(overlap(field, name) for name in found):
            raise no_such_field(field, seen)
    if not found:
        raise DaskshardError("There are no columns. Give at least one.")
    return found


def every_array(data: Any) -> Iterator[tuple[str, Any]] | None:
    """Return all arrays with their names, which may repeat; None if the data has no names."""
    members = _members(data)
    return None if members is None else _leaves("", members, None, [])


def overlap(one: str, other: str) -> bool:
    """Tell whether two names are the same, or one is a member of the other."""
    return f"{one}.".startswith(f"{other}.") or other.startswith(f"{one}.")


def _leaves(
    prefix: str, members: _Members, fields: Sequence[str] | None, seen: list[str]
) -> Iterator[tuple[str, Any]]:
    for key, place in members.places:
        name = prefix + _name(key)
        seen.append(name)
        if fields is None or any(overlap(field, name) for field in fields):
            array = members.holder[place]  # only now: an archive unpacks what it is asked for
            if (inner := _members(array)) is None:
                yield name, _from_awkward(array) if _is_awkward(array) else array
            else:
                yield from _leaves(f"{name}.", inner, fields, seen)


def _name(key: Any) -> str:
    """Return a label as text. Those of several levels are joined by dots."""
    if isinstance(key, tuple):
        return ".".join(str(part) for part in key if part != "")
    return str(key)


@dataclass(frozen=True)
class _Members:
    """Labels, each with the place of its array in `holder`."""

    places: list[tuple[Any, Any]]
    holder: Any

    @classmethod
    def listed(cls, pairs: Sequence[tuple[Any, Any]]) -> _Members:
        return cls([(key, n) for n, (key, _) in enumerate(pairs)], [array for _, array in pairs])


def _members(data: Any) -> _Members | None:
    """Return what a table, a mapping or an array of records holds; None for anything else."""
    if isinstance(data, pd.Series):  # at once, since it seeks unknown attributes in its index
        return None
    if isinstance(data, pd.DataFrame):
        # A named index is a field, as in parquet, unless a column stands for it.
        index = [
            (name, pd.Series(data.index.get_level_values(level).array, data.index))
            for level, name in enumerate(data.index.names)
            if name is not None and name not in data.columns
        ]
        return _Members.listed([*data.items(), *index])
    if _is_awkward(data):
        return _Members([(key, key) for key in data.fields], data) if data.fields else None
    if isinstance(data, Mapping):
        return _Members([(key, key) for key in data], data)
    if names := getattr(getattr(data, "dtype", None), "names", None):
        is_dask = hasattr(data, "dask")  # whose members must stay Dask's
        return _Members.listed([(n, data[n] if is_dask else _Member(data, n)) for n in names])
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):  # Arrow's, or Polars'
        table = pa.table(data)
        return _Members.listed(list(zip(table.column_names, table.columns, strict=True)))
    return None


def _is_awkward(data: Any) -> bool:
    return "awkward" in sys.modules and isinstance(data, sys.modules["awkward"].Array)


def _from_awkward(array: Any) -> Any:
    return sys.modules["awkward"].to_arrow(array, extensionarray=False)


@dataclass(frozen=True)
class _Member:
    """One member of an array of records, which is as lazy as that."""

    records: Any
    name: str

    @property
    def dtype(self) -> Any:
        return self.records.dtype[self.name].base

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.records.shape, *self.records.dtype[self.name].shape)

    def __getitem__(self, rows: slice) -> Any:
        return self.records[rows][self.name]


def _index_warnings(data: Any) -> Iterator[str]:
    if isinstance(data, pd.DataFrame) and len(data):
        for level, name in enumerate(data.index.names):
            if name is None and data.index.get_level_values(level).dtype.kind not in "iu":
                yield (
                    "the index has no name, so it isn't read. To keep it, name it, as with "
                    'rename_axis("time").'
                )


def _require_one_index(arrays: Mapping[str, Any]) -> None:
    """Refuse series that pandas would pair by their labels otherwise than by their places."""
    indexes = [(name, one.index) for name, one in arrays.items() if isinstance(one, pd.Series)]
    for (name, index), (other, theirs) in pairwise(indexes):
        if not index.equals(theirs):
            raise DaskshardError(
                f"{name!r} and {other!r} have different indexes, so their rows may not belong "
                "together. Join them in one dataframe, or give each as .to_numpy()."
            )


def common_length(arrays: Mapping[str, Any]) -> int:
    """Return the rows that all the arrays have."""
    by_length: dict[int, list[str]] = {}
    for name, array in arrays.items():
        by_length.setdefault(_length(name, array), []).append(repr(name))
    if len(by_length) > 1:
        counts = (f"{counted(n, 'row')} in {listing(names, 4)}" for n, names in by_length.items())
        raise DaskshardError(
            f"The fields differ in length: {listing(counts, 4)}. Put the rows first in each, or "
            "choose the fields that belong together."
        )
    return next(iter(by_length))


def _length(name: str, array: Any) -> int:
    if shape := getattr(array, "shape", ()):
        return int(shape[0])
    if isinstance(array, (list, tuple, range, pa.Array, pa.ChunkedArray)):
        return len(array)
    raise DaskshardError(
        f"{name!r} is {_kind(array)}, where an array or a list with an entry for each row was "
        "expected. Repeat it for each row, or leave it out."
    )


def _kind(value: Any) -> str:
    if getattr(value, "shape", None) == ():
        return "a single value"
    return "None" if value is None else f"of the type {type(value).__name__}"


def guessed_row_bytes(array: Any) -> int:
    """Return about the memory of one of an array's rows. Only what is in memory is sampled."""
    if isinstance(array, (pa.Array, pa.ChunkedArray)):
        return int(array.nbytes // max(1, len(array))) + 1
    dtype = getattr(array, "dtype", None)
    values = math.prod(getattr(array, "shape", ())[1:])
    if getattr(dtype, "kind", None) != "O" and dtype is not None:
        return int(getattr(dtype, "itemsize", 8) * values)
    if not isinstance(array, (list, tuple, range, np.ndarray, pd.Series)) or values > 1:
        return TEXT_OVERHEAD * values
    rows = array.iloc if isinstance(array, pd.Series) else array
    sample = list(rows[:: len(array) // _SAMPLED_ROWS + 1])
    return sum(map(_object_bytes, sample)) // max(1, len(sample))


def _object_bytes(value: Any) -> int:
    if isinstance(value, (str, bytes)):
        return len(value) + TEXT_OVERHEAD
    if isinstance(value, (list, tuple)):
        return 8 + (len(value) * _object_bytes(value[0]) if value else 0)
    return int(getattr(value, "nbytes", 8))
