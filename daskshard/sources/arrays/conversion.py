"""The values of named columns as fields.

NumPy's arrays are taken as they are. All else goes through Arrow, as a parquet file's columns do.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from daskshard.core.batch import (
    Array,
    Column,
    Masked,
    Ragged,
    null_items_of,
    null_rows_of,
    offsets_of,
    unmasked,
    values_of,
    with_masks,
)
from daskshard.core.meaning.meaning import UNKNOWN, Meaning
from daskshard.core.schema import DTYPES, Field, cast_exactly, conform, field_of, widen
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.arrays.columns import Columns, loaded, no_such_field
from daskshard.sources.arrays.objects import Unfit, as_array, is_missing, sorts_of
from daskshard.sources.arrays.table import Table
from daskshard.sources.arrow.flat import flat_columns
from daskshard.sources.arrow.meanings import meanings_within
from daskshard.sources.arrow.scan import Scan
from daskshard.sources.convert import NOT_A_TIME, filler_of, mask_of, text_as_bytes, with_mask

_TIME_UNITS = ("s", "ms", "us", "ns")


class _Converted(NamedTuple):
    """A field's rows. Without a `field`, `column` says what it holds that no field can."""

    name: str
    column: Any
    field: Field | None = None
    meaning: Meaning = UNKNOWN
    rounded: bool = False


def table_of(
    columns: Columns, fields: Sequence[str] | None = None, *, if_there: bool = False
) -> Table:
    """Return all rows of `fields`, or else of all that the columns make.

    With `if_there`, a field that they don't make is no error.
    """
    if columns.dataset is not None:
        from daskshard.sources.netcdf.xarray import dataset_table

        dataset, axis = columns.dataset
        return dataset_table(dataset.compute(scheduler="synchronous"), fields, axis)
    found: dict[str, _Converted] = {}
    for name, array in columns.arrays.items():
        for one in _convert(name, array, columns.rows):
            if found.setdefault(one.name, one) is not one:
                raise DaskshardError(f"Two columns are named {one.name!r}. Rename one.")
    if if_there:
        fields = [name for name in fields or found if name in found]
    batch, schema = {}, {}
    for name in _chosen(list(found), fields):
        _, column, field, _, _ = found[name]
        if field is None:
            raise DaskshardError(
                f"{name!r} holds {column}, which a field can't hold. Convert it, or choose the "
                "other fields."
            )
        batch[name], schema[name] = conform(name, column, field), field
    meanings = {name: found[name].meaning for name in schema if found[name].meaning != UNKNOWN}
    rounded = (
        f"{name!r} holds decimals with more digits than float64 keeps, so they are rounded. If "
        "every digit counts, make them text."
        for name in schema
        if found[name].rounded
    )
    return Table(batch, schema, meanings, (*columns.warnings, *rounded))


def _chosen(names: list[str], fields: Sequence[str] | None) -> list[str]:
    """Return the names that were asked for, in that order. A struct's stands for its members."""
    if fields is None:
        return names
    chosen, known = [], set(names)
    for field in fields:
        own = [field] if field in known else [n for n in names if n.startswith(f"{field}.")]
        if not own:
            raise no_such_field(field, names)
        chosen += own
    return list(dict.fromkeys(chosen))


def _convert(name: str, array: Any, rows: int) -> Iterator[_Converted]:
    if isinstance(array, (pa.Array, pa.ChunkedArray)):
        yield from _from_arrow(name, array)
    elif hasattr(type(array), "toarray"):
        yield _Converted(name, "a sparse matrix (toarray() gives its values)")
    elif isinstance(array, (list, tuple, range)):
        yield from _from_objects(name, array)
    elif not isinstance(array, (pd.Series, pd.Index, pd.api.extensions.ExtensionArray)):
        yield from _from_numpy(name, loaded(array[0:rows]))
    elif isinstance(array.dtype, (np.dtype, pd.SparseDtype)):
        yield from _from_series(name, np.asarray(array))
    else:
        yield from _from_arrow(name, pa.array(array))


def _from_series(name: str, values: Array) -> Iterator[_Converted]:
    for one in _from_numpy(name, values):
        if values.dtype == np.float64 and len(values) and _are_all_nan(values):
            # So pandas gives a column without values, whatever its type is in other files.
            column = with_mask(values, np.ones(len(values), bool))
            yield one._replace(column=column, field=replace(field_of(column), all_null=True))
        else:
            yield _dense_if_even(one)  # as in parquet


def _are_all_nan(values: Array) -> bool:
    return bool(np.isnan(values[0]) and np.isnan(values).all())


def _dense_if_even(one: _Converted) -> _Converted:
    """Make a dense field of a ragged one whose rows all have one length."""
    if not (one.field and isinstance(rows := unmasked(one.column), Ragged) and len(rows.values)):
        return one
    if (rows.lengths != rows.lengths[0]).any():
        return one
    shape = (len(rows), -1, *rows.values.shape[1:])
    column: Column = rows.values.reshape(shape)
    if (missing := null_items_of(one.column)) is not None:
        column = with_mask(values_of(column), values_of(missing).reshape(shape))
    return one._replace(column=column, field=replace(one.field, shape=values_of(column).shape[1:]))


def _from_numpy(name: str, array: Array) -> Iterator[_Converted]:
    values, missing = np.asarray(np.ma.getdata(array)), np.ma.getmask(array)
    if values.dtype == object or values.dtype.kind == "T":
        objects = values.astype(object).reshape(-1)
        if missing is not np.ma.nomask:
            objects[np.reshape(missing, -1)] = None
        for one in _from_objects(name, objects):
            yield _reshaped(one, values.shape)
        return
    values, unit = values.astype(values.dtype.newbyteorder("="), copy=False), None
    if values.dtype.kind in "SU":
        values = text_as_bytes(values)
    elif values.dtype.kind in "Mm" and (unit := _time_unit(values.dtype)):
        values = values.astype(unit, copy=False).view(np.int64)
        missing = missing | (values == NOT_A_TIME)
    elif values.dtype.name not in DTYPES:
        yield _Converted(name, f"values of the type {values.dtype}")
        return
    column: Column = values
    if missing.any():
        values = np.where(missing, filler_of(values.dtype), values)
        column = with_mask(values, np.asarray(missing))
    yield _Converted(name, column, replace(field_of(column), unit=unit))


def _time_unit(dtype: np.dtype[Any]) -> str | None:
    """Return the coarsest of Arrow's types that holds such times exactly, if any does."""
    if np.datetime_data(dtype)[0] == "generic":
        return None
    is_date = dtype.kind == "M"
    names = (
        f"{'datetime' if is_date else 'timedelta'}64[{unit}]"
        for unit in (("D", *_TIME_UNITS) if is_date else _TIME_UNITS)
    )
    return next((name for name in names if np.can_cast(dtype, name, "safe")), None)


def _reshaped(one: _Converted, shape: tuple[int, ...]) -> _Converted:
    """Give single values the shape of the array that they were in."""
    if len(shape) == 1 or one.field is None:
        return one
    if one.field.shape:
        return _Converted(one.name, "lists along several axes")
    column: Column = values_of(one.column).reshape(shape)
    if (missing := null_rows_of(one.column)) is not None:
        column = with_mask(values_of(column), missing.reshape(shape))
    field = replace(field_of(column), unit=one.field.unit, all_null=one.field.all_null)
    return one._replace(column=column, field=field)


def _from_objects(name: str, objects: Any) -> Iterator[_Converted]:
    """Convert Python's objects. Arrow alone would cut or retype some of a mixture in silence."""
    sorts = sorts_of(objects)
    if "array" in sorts:
        yield from _from_rows(name, objects)
    elif sorts == {"list"}:
        yield from _from_lists(name, objects)
    elif sorts == {"dict"}:
        rows: list[Any] = [{} if is_missing(row) else row for row in objects]
        for key in dict.fromkeys(itertools.chain.from_iterable(rows)):
            yield from _from_objects(f"{name}.{key}", [row.get(key) for row in rows])
    else:
        try:
            array = as_array(objects, sorts)
        except Unfit as unfit:
            yield _Converted(name, str(unfit))
        else:
            yield from (_from_numpy if isinstance(array, np.ndarray) else _from_arrow)(name, array)


def _from_lists(name: str, objects: Any) -> Iterator[_Converted]:
    absent = np.fromiter(map(is_missing, objects), bool, len(objects))
    rows: list[Any] = [() if none else row for row, none in zip(objects, absent, strict=True)]
    offsets = offsets_of(list(map(len, rows)))
    for items in _from_objects(name, list(itertools.chain.from_iterable(rows))):
        yield _dense_if_even(_in_rows(_dense_if_even(items), offsets, absent))


def _from_rows(name: str, objects: Any) -> Iterator[_Converted]:
    """Make a ragged field of an array for each row."""
    absent = np.fromiter(map(is_missing, objects), bool, len(objects))
    rows = [np.asanyarray(row) for row, none in zip(objects, absent, strict=True) if not none]
    if not any(row.ndim for row in rows):  # single values, each as an array without axes
        values = [row[()] if isinstance(row, np.ndarray) else row for row in objects]
        yield from _from_objects(name, values)
        return
    # The type of an empty row means nothing: `np.array([])` is float64.
    filled = [row for row in rows if not row.ndim or len(row)] or rows[:1]
    dtype = _common_dtype({row.dtype for row in filled})
    if len({row.shape[1:] if row.ndim else None for row in filled}) > 1:
        yield _Converted(name, "arrays that differ in more than their first axis")
        return
    if dtype is None:
        yield _Converted(name, f"arrays of {listing(sorted({str(row.dtype) for row in filled}))}")
        return
    if dtype.name in DTYPES:
        filled = [cast_exactly(name, row, Field(dtype.name)) for row in filled]
    join = np.ma.concatenate if any(map(np.ma.isMaskedArray, filled)) else np.concatenate
    lengths = np.zeros(len(objects), np.int64)
    lengths[~absent] = [len(row) for row in rows]
    for one in _from_numpy(name, join(filled)):
        yield _in_rows(_dense_if_even(one), offsets_of(lengths), absent)


def _common_dtype(dtypes: set[np.dtype[Any]]) -> np.dtype[Any] | None:
    """Return the type that the rows share, by the rule for files that differ."""
    if len({dtype.kind for dtype in dtypes}) == 1:
        return np.result_type(*dtypes)
    if any(dtype.name not in DTYPES for dtype in dtypes):
        return None
    first, *others = sorted(dtype.name for dtype in dtypes)
    field: Field | None = Field(first)
    for name in others:
        field = field and widen(field, Field(name))
    return field.numpy_dtype if field else None


def _in_rows(items: _Converted, offsets: Array, absent: Array) -> _Converted:
    """Share the items of all rows among those rows."""
    if items.field is None:
        return items
    if items.field.ragged or (items.field.shape and items.field.null_rows):
        return _Converted(items.name, "lists within lists of unequal length")
    values = values_of(items.column)
    masked = isinstance(items.column, Masked)
    missing = Ragged(mask_of(items.column), offsets) if masked else None
    column = with_masks(Ragged(values, offsets), absent if absent.any() else None, missing)
    all_null = items.field.all_null or not len(values)
    field = replace(field_of(column), unit=items.field.unit, all_null=all_null)
    return items._replace(column=column, field=field)


def _from_arrow(name: str, array: Any) -> Iterator[_Converted]:
    if pa.types.is_dictionary(array.type) and hasattr(array.type.value_type, "storage_type"):
        yield _Converted(name, f"categories of {array.type.value_type.extension_name}")
        return
    declared = pa.field(name, array.type)
    meanings = dict(meanings_within(name, declared, UNKNOWN))
    for flat in flat_columns(declared, array):
        if flat.with_members:
            continue  # its members follow
        scan = Scan()
        scan.add(flat)
        if (field := scan.fields[flat.name]) is None:
            yield _Converted(flat.name, "maps, or lists within lists of unequal length")
        else:
            column, meaning = flat.column(field), meanings.get(flat.name, UNKNOWN)
            field = replace(field, decimal=False)  # they are numbers of this dtype now
            yield _Converted(flat.name, column, field, meaning, bool(scan.rounded))
