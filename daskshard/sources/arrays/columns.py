"""A dataframe or a dict of arrays as named columns, none of which is read yet."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskshard.core.wording import counted, listing, suggestion
from daskshard.errors import DaskshardError
from daskshard.sources.base import TEXT_OVERHEAD

_SOLE_FIELD = "x"
_SAMPLED_ROWS = 256


@dataclass(frozen=True)
class Columns:
    """Arrays, series or lists of one length, by name. `warnings` follow the input's name."""

    arrays: dict[str, Any]
    rows: int
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, data: Any, fields: Sequence[str] | None = None) -> Columns:
        """Take the columns that hold `fields`, or all. Other lengths or names are an error."""
        arrays = named_arrays(data, fields)
        warnings = tuple(_index_warnings(data)) if fields is None else ()
        return cls(arrays, common_length(arrays), warnings)

    def between(self, start: int, stop: int) -> Columns:
        """Return some rows. What is lazy is read now."""
        arrays = {name: rows_between(one, start, stop) for name, one in self.arrays.items()}
        return replace(self, arrays=arrays, rows=len(range(self.rows)[start:stop]))

    @property
    def row_bytes(self) -> int:
        """About the memory that a row takes, from types and a sample."""
        return sum(map(guessed_row_bytes, self.arrays.values()))


def rows_between(array: Any, start: int, stop: int) -> Any:
    return (array.iloc if isinstance(array, pd.Series) else array)[start:stop]


def named_arrays(data: Any, fields: Sequence[str] | None) -> dict[str, Any]:
    """Return the arrays that hold `fields`, or all. Members of a struct are told apart later."""
    members = _members(data)
    if members is None:
        if not getattr(data, "shape", ()):
            raise DaskshardError(
                f"Expected a dataframe or a dict of arrays with the rows first, not {_kind(data)}."
            )
        name = data.name if isinstance(data, pd.Series) else None
        members = _members({_SOLE_FIELD if name is None else name: data})
    assert members is not None
    found: dict[str, Any] = {}
    seen: list[str] = []
    for name, array in _leaves("", members, fields, seen):
        if found.setdefault(name, array) is not array:
            raise DaskshardError(f"Two columns are named {name!r}. Rename one.")
    for field in fields or ():
        if not any(overlap(field, name) for name in found):
            raise DaskshardError(f"There is no field {field!r}. {suggestion(field, seen)}")
    if not found:
        raise DaskshardError("There are no columns. Give at least one.")
    return found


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
                yield name, array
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
    if isinstance(data, pd.DataFrame):
        # A named index is a field, as in parquet, unless a column stands for it.
        index = [
            (name, data.index.get_level_values(level).to_series())
            for level, name in enumerate(data.index.names)
            if name is not None and name not in data.columns
        ]
        return _Members.listed([*data.items(), *index])
    if isinstance(data, Mapping):
        return _Members([(key, key) for key in data], data)
    if names := getattr(getattr(data, "dtype", None), "names", None):
        is_dask = hasattr(data, "dask")  # whose members must stay Dask's
        return _Members.listed([(n, data[n] if is_dask else _Member(data, n)) for n in names])
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):  # Arrow's, or Polars'
        table = pa.table(data)
        return _Members.listed(list(zip(table.column_names, table.columns, strict=True)))
    return None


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
                    "the index has no name, so it is no field. To keep it, name it, as with "
                    'rename_axis("time").'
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
