"""Finding the input fields among a user's columns, each in the type that it comes in.

NumPy's arrays of numbers and text take a short way, which needs neither pandas nor Arrow. All else
is converted as `sources.Data` converts it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daskshard.core.batch import Array, Column, Ragged, values_of
from daskshard.core.calls import WrongCall, shown
from daskshard.core.dates import date_as_text, period_of
from daskshard.core.missing import with_nans
from daskshard.core.schema import TEXT, Field, field_of
from daskshard.core.units import calendar_of
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, warn
from daskshard.inference.saved import Folded
from daskshard.steps.columns import beyond_floats

_REPEATED = object()
_TEXTS = {str, bytes, np.str_}


class Given(NamedTuple):
    """A field's rows as the user has them. Only times have a `unit`."""

    column: Column
    unit: str | None = None


class Raw:
    """A dataframe or a dict of arrays. Only the columns that are asked for are converted."""

    def __init__(self, data: Any, tensors: Mapping[str, Folded]) -> None:
        pandas = sys.modules.get("pandas")
        self._is_frame = pandas is not None and isinstance(data, pandas.DataFrame)
        self._data, self._tensors = data, tensors
        self._index: tuple[str, Any] | None = None
        self._direct: Any = data if self._is_frame or isinstance(data, Mapping) else self._named

    @cached_property
    def _named(self) -> dict[str, Any]:
        """All arrays, with a named index, nested members and labels that aren't text."""
        from daskshard.sources.arrays.columns import every_array

        if (arrays := every_array(self._data)) is None:
            hint = " For one row, take frame.iloc[[i]]." if hasattr(self._data, "iloc") else ""
            raise WrongCall(
                "Expected a dataframe or a dict of arrays with the rows first, not "
                f"{shown(self._data)}.{hint}"
            )
        named: dict[str, Any] = {}
        for name, array in arrays:
            named[name] = _REPEATED if name in named else array
        return named

    @property
    def names(self) -> list[str]:
        return list(self._named)

    @property
    def rows(self) -> int:
        """The number of rows, for when no field is needed."""
        if self._is_frame:
            return len(self._data)
        from daskshard.sources.arrays.columns import common_length

        return common_length(self._named) if self._named else 0

    def field(self, name: str, field: Field) -> Given | None:
        """Return an input field, or None if it isn't there. A tensor may come as its columns."""
        array = self._array(name)
        if name in self._tensors and not _has_rows_of_several(array):
            if not self.lacking_columns(name):
                return Given(self._folded(name).reshape(-1, *field.item_shape))
            if name in self._tensors[name].columns:
                return None
        if array is not None:
            return self._converted(name, array, field)
        for struct in _outer_names(name):
            members = self._array(struct)
            if members is not None and (given := self._converted(name, members, field, struct)):
                return given
        return None

    def direct(self, name: str, field: Field) -> Given | None:
        """Return a field that is seldom there, without searching for it."""
        return self._converted(name, self._direct[name], field) if name in self._direct else None

    def lacking_columns(self, name: str) -> list[str]:
        """Return those of a tensor's columns that aren't there."""
        labels = set(self._data.columns.tolist()) if self._is_frame else self._direct
        absent = [column for column in self._tensors[name].columns if column not in labels]
        return [column for column in absent if column not in self._named]

    def _array(self, name: str) -> Any:
        if name in self._direct:
            array = self._direct[name]
            if self._is_frame and array.ndim > 1:  # the label is repeated, or has several levels
                array = self._named.get(name)
        elif name in self._tensors and self._tensors[name].columns[0] in self._direct:
            return None  # which spares a search among thousands of columns
        else:
            array = self._named.get(name)
        if array is _REPEATED:
            raise DaskshardError(f"Two columns are named {name!r}. Rename one.")
        return array

    def _converted(self, name: str, array: Any, field: Field, struct: str = "") -> Given | None:
        self._require_one_index(name, array)
        if struct and field.ragged and _are_all_empty(array):  # which show no member
            none = np.zeros((0, *field.item_shape), field.numpy_dtype)
            return Given(Ragged(none, np.zeros(len(array) + 1, np.int64)))
        if not struct and (values := _plain(array, field)) is not None:
            return Given(values)
        from daskshard.sources.arrays.columns import Columns
        from daskshard.sources.arrays.conversion import table_of

        if not struct and calendar_of(field.unit):
            array = _counted(array, str(field.unit))
        columns = Columns.of({struct or name: array})
        table = table_of(columns, [name, *_outer_names(name)], if_there=True)
        for warning in table.warnings:
            warn(warning)
        for found, own in table.schema.items():
            if own.all_null and not own.shape:  # also a struct that is null in every row
                return Given(table.in_schema({found: field})[found])
            if found == name:
                return Given(table.batch[name], own.unit)
        return None

    def _require_one_index(self, name: str, array: Any) -> None:
        """Refuse series that pandas would pair by their labels otherwise than by their places."""
        if self._is_frame or not hasattr(array, "iloc"):
            return
        other, index = self._index = self._index or (name, array.index)
        if not index.equals(array.index):
            raise DaskshardError(
                f"{other!r} and {name!r} have different indexes, so their rows may not belong "
                "together. Join them in one dataframe, or give each as .to_numpy()."
            )

    def _folded(self, name: str) -> Array:
        """Return a tensor's columns side by side, as floats with NaN for nulls."""
        names = self._tensors[name].columns
        self._check_numbered(name)
        if self._is_frame and self._data.columns.is_unique and names[0] in self._data:
            places = self._data.columns.get_indexer(list(names))
            block = self._data.take(places, axis=1)
            are_floats = all(isinstance(d, np.dtype) and d.kind == "f" for d in set(block.dtypes))
            if are_floats and places.min() >= 0:
                return np.asarray(block.to_numpy())
        columns = [self._floats(column, name) for column in names]
        if len(lengths := set(map(len, columns))) > 1:
            raise DaskshardError(
                f"The columns of {name!r} differ in length: {listing(sorted(lengths))} rows."
            )
        return np.stack(columns, axis=1)

    def _floats(self, name: str, tensor: str) -> Array:
        given = self._converted(name, self._array(name), Field("float64"))
        found = field_of(given.column) if given else Field(TEXT)
        if not given or given.unit or found.shape or found.numpy_dtype.kind not in "biuf":
            raise DaskshardError(f"{name!r}, a column of {tensor!r}, must have one number a row.")
        if (lost := beyond_floats(values_of(given.column))).size:
            raise DaskshardError(
                f"{name!r} holds the integer {lost[0]}, which the floats of {tensor!r} would round."
            )
        return values_of(with_nans(given.column)).astype(np.float64, copy=False)

    def _check_numbered(self, name: str) -> None:
        """Refuse rows of another shape, whose columns have the same names and other places."""
        if (expected := self._tensors[name].numbered) is None:
            return
        labels = self._data.columns.tolist() if self._is_frame else self._direct
        numbered = set(filter(str.isdigit, map(str, labels)))
        if len(numbered) != expected and numbered.difference(
            *(tensor.columns for tensor in self._tensors.values())
        ):
            raise DaskshardError(
                f"The rows have {len(numbered):,} numbered columns, where {expected:,} were "
                f"expected. Give rows of the input's shape, or just the columns of {name!r}."
            )


def _has_rows_of_several(array: Any) -> bool:
    """Tell a tensor from a plain column that happens to have its name."""
    if array is None or not hasattr(array, "__len__") or getattr(array, "ndim", 1) > 1:
        return array is not None
    return any(hasattr(row, "__len__") and not isinstance(row, str) for row in _first(array))


def _are_all_empty(rows: Any) -> bool:
    is_listed = isinstance(rows, (list, tuple)) or getattr(rows, "dtype", None) == np.dtype(object)
    return is_listed and all(isinstance(row, (list, np.ndarray)) and not len(row) for row in rows)


def _first(array: Any) -> list[Any]:
    return list(getattr(array, "iloc", array)[:1]) if getattr(array, "ndim", 1) else []


def _outer_names(name: str) -> Iterator[str]:
    """Yield the names of the structs that a field may be a member of."""
    while name := name.rpartition(".")[0]:
        yield name


def _plain(array: Any, field: Field) -> Array | None:
    """Return an array of numbers or of text without nulls; None if it may be anything else."""
    if field.dtype == TEXT:
        if type(array) is list:
            array = np.fromiter(array, object, len(array))
        elif hasattr(array, "iloc"):
            array = np.asarray(array)
        if type(array) is not np.ndarray or not array.ndim or array.dtype.kind not in "OU":
            return None
        texts = array.reshape(-1).tolist()
        if not _TEXTS.issuperset(map(type, texts)):
            return None
        encoded = [t if type(t) is bytes else t.encode(errors="surrogateescape") for t in texts]
        return np.fromiter(encoded, object, len(texts)).reshape(array.shape)
    if type(array) is list and array and all(type(one) is float for one in array):
        array = np.array(array)
    elif hasattr(array, "iloc") and not field.shape and isinstance(array.dtype, np.dtype):
        array = array.to_numpy()
    is_plain = type(array) is np.ndarray and array.ndim and array.dtype.isnative
    return array if is_plain and array.dtype.char in "?bBhHiIlLqQefdFD" else None


def _counted(array: Any, unit: str) -> Any:
    """Return cftime's dates as counts of a unit in their calendar. Anything else stays."""
    dates = np.asarray(array)
    if dates.dtype != object or not all(hasattr(date, "calendar") for date in dates.flat):
        return array
    if other := {date.calendar for date in dates.flat} - {calendar_of(unit)}:
        raise DaskshardError(f"Dates in the {min(other)} calendar can't count {unit}.")
    counts = [int(period_of(str(date_as_text(date)), unit).start) for date in dates.flat]
    return np.array(counts, np.int64).reshape(dates.shape)
