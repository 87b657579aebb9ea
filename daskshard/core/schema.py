"""What a field's rows look like, and how files that differ come to one schema."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Masked,
    Ragged,
    Sparse,
    Unmasked,
    unmasked,
    values_of,
    with_values,
    with_zeros,
)
from daskshard.core.units import finer_unit
from daskshard.errors import DaskshardError

TEXT = "bytes"
ROW_MASK_ENDING, ITEM_MASK_ENDING = "_missing", "_item_missing"
DTYPES = frozenset(
    {TEXT, "bool", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


@dataclass(frozen=True)
class Field:
    """The type of one field.

    Attributes
    ----------
    dtype
        A NumPy dtype's name, or ``bytes`` for text.
    shape
        The shape of one row. A ragged field's first length is None.
    unit
        What the numbers count; for times, a NumPy type such as ``datetime64[ns]``.
    sparse
        Whether only the non-zero values are held in memory.
    null_rows, null_items
        Whether its columns are `Masked`, with a mask of whole rows, or of the values within them.
    mask_of
        Only in what is written: the field whose null mask this one is.
    all_null
        Whether the file holds no value here, so that other files decide the type.
    decimal
        Whether it is float64 unless some file's values need integers, as decimals are.
    """

    dtype: str
    shape: tuple[int | None, ...] = ()
    unit: str | None = None
    sparse: bool = False
    null_rows: bool = False
    null_items: bool = False
    mask_of: str | None = dataclasses.field(default=None, metadata={"alias": "marks"})
    all_null: bool = False
    decimal: bool = False

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return np.dtype(object if self.dtype == TEXT else self.dtype)

    @property
    def ragged(self) -> bool:
        return self.shape[:1] == (None,)

    @property
    def item_shape(self) -> tuple[int, ...]:
        """The shape of a row, or of one step along a ragged row."""
        return tuple(length for length in self.shape if length is not None)

    @property
    def item_bytes(self) -> int:
        return self.numpy_dtype.itemsize * math.prod(self.item_shape)

    @property
    def fixed_size(self) -> bool:
        return not self.ragged and self.dtype != TEXT

    def __str__(self) -> str:
        lengths = ", ".join("ragged" if n is None else str(n) for n in self.shape)
        unit = f" in {self.unit}" if self.unit else ""
        return self.dtype + (f" ({lengths})" if lengths else "") + unit


Schema: TypeAlias = "dict[str, Field]"


def field_of(column: Column) -> Field:
    """Return the type that a column's rows have. A column knows no unit."""
    if isinstance(column, Masked):
        rows, items = column.null_rows is not None, column.null_items is not None
        return replace(field_of(column.data), null_rows=rows, null_items=items)
    values = values_of(column)
    if isinstance(column, Sparse):
        return _field(values.dtype, tuple(column.shape), sparse=True)
    if isinstance(column, Ragged):
        return _field(values.dtype, (None, *values.shape[1:]))
    return _field(values.dtype, values.shape[1:])


@functools.lru_cache(maxsize=256)  # thousands of columns mostly have a few types
def _field(dtype: np.dtype[Any], shape: tuple[int | None, ...], sparse: bool = False) -> Field:
    return Field(TEXT if dtype.kind == "O" else dtype.name, shape, sparse=sparse)


def row_width(schema: Schema) -> int:
    """Return the bytes of a dense row, in which a ragged field counts as one item."""
    return sum(field.item_bytes for field in schema.values())


def schema_of(batch: Batch) -> Schema:
    return {name: field_of(column) for name, column in batch.items()}


def blank(field: Field, rows: int = 0) -> Column:
    """Return rows of zeros, of empty text, or of length 0, of which none is missing."""
    data = _blank_data(field, rows)
    if not (field.null_rows or field.null_items):
        return data
    items = with_zeros(_blank_data(Field("bool", field.shape), rows)) if field.null_items else None
    return Masked(data, np.zeros(rows, bool) if field.null_rows else None, items)


def _blank_data(field: Field, rows: int) -> Unmasked:
    offsets = np.zeros(rows + 1, np.int64)
    if field.sparse:
        cells = np.zeros(0, Sparse.cell_dtype(field.item_shape))
        return Sparse(np.zeros(0, field.numpy_dtype), cells, offsets, field.item_shape)
    shape = (0 if field.ragged else rows, *field.item_shape)
    values = np.full(shape, b"", object) if field.dtype == TEXT else np.zeros(shape, field.dtype)
    return Ragged(values, offsets) if field.ragged else values


def empty_batch(schema: Schema) -> Batch:
    return {name: blank(field) for name, field in schema.items()}


def widen(one: Field, other: Field) -> Field | None:
    """Return the narrowest type that holds the rows and the masks of both, if there is one."""
    if one == other:
        return one
    wide = _widen_values(one, other)
    if wide is None:
        return None
    return replace(
        wide,
        null_rows=one.null_rows or other.null_rows,
        null_items=one.null_items or other.null_items,
    )


def _widen_values(one: Field, other: Field) -> Field | None:
    if one.all_null or other.all_null:
        all_null, filled = (one, other) if one.all_null else (other, one)
        if all_null.shape in ((), filled.shape):
            return filled
        return replace(filled, shape=(None, *filled.shape[1:])) if filled.shape else None
    if len(one.shape) != len(other.shape) or one.shape[1:] != other.shape[1:]:
        return None
    shape = one.shape if one.shape == other.shape else (None, *one.shape[1:])
    unit = one.unit
    if one.unit != other.unit and (unit := finer_unit(one.unit, other.unit)) is None:
        return None
    dtype = _widen_dtype(one, other)
    decimal = one.decimal and other.decimal
    return replace(one, dtype=dtype, shape=shape, unit=unit, decimal=decimal) if dtype else None


def _widen_dtype(one: Field, other: Field) -> str | None:
    if one.dtype == other.dtype:
        return one.dtype
    if one.decimal and other.decimal:
        return max(one.dtype, other.dtype, key=("float64", "int64", "uint64").index)
    kinds = {one.numpy_dtype.kind, other.numpy_dtype.kind}
    if kinds & set("Ob"):
        return None
    wide = np.promote_types(one.dtype, other.dtype)
    # NumPy joins int64 and uint64 as float64, which holds neither.
    return None if kinds <= set("iu") and wide.kind == "f" else wide.name


def unify(schemas: Iterable[tuple[str, Schema]], parts: str = "files") -> Schema:
    """Return the one schema that holds those of several `parts`, each given with its name."""
    (first_file, first), *others = schemas
    unified = dict(first)
    decided_by = dict.fromkeys(first, first_file)
    for file, schema in others:
        if schema == unified:
            continue
        if unshared := unified.keys() ^ schema.keys():
            name = min(unshared)
            has, lacks = (file, first_file) if name in schema else (first_file, file)
            fix = f"Name the fields that all {parts} share, or leave one of the {parts} out."
            if parts == "files" and unified.keys().isdisjoint(schema):
                fix = (
                    "They share none, so leave one out. Parquet files that hold other columns of "
                    "the same rows need the source's `partner`, or a recipe for such pairs."
                )
            raise DaskshardError(f"{lacks} has no field {name!r}, but {has} has. {fix}", file=lacks)
        for name, field in schema.items():
            known = unified[name]
            wide = widen(known, field)
            if wide is None:
                raise DaskshardError(
                    f"Field {name!r} is {known} in {decided_by[name]}, but {field} in {file}, "
                    f"and no type holds both. Leave out the field, or one of the {parts}.",
                    file=file,
                )
            if wide is not known and _without_masks(wide) != _without_masks(known):
                decided_by[name] = file
            unified[name] = wide
    return {name: _settled(field) for name, field in unified.items()}


def _without_masks(field: Field) -> Field:
    return replace(field, null_rows=False, null_items=False)


def _settled(field: Field) -> Field:
    """Return a field's final type. Among floats, NaN stands for a missing value, with no mask."""
    if field.all_null or field.decimal:
        field = replace(field, all_null=False, decimal=False)
    if (field.null_rows or field.null_items) and field.numpy_dtype.kind == "f":
        return replace(field, null_rows=field.null_rows and bool(field.shape), null_items=False)
    return field


class TypeConflict(DaskshardError):
    """A good file's value doesn't fit the type that other parts of the input have led to."""


def conform(name: str, column: Column, field: Field) -> Column:
    """Bring one file's column to the unified type, which must hold its values exactly.

    The result has just the masks that `field` has. One that the column lacks is all False.
    """
    data = _conform_data(name, unmasked(column), field)
    if not (field.null_rows or field.null_items):
        return data
    given = column if isinstance(column, Masked) else Masked(data)
    rows = items = None
    if field.null_rows:
        rows = np.zeros(len(data), bool) if given.null_rows is None else given.null_rows
    if field.null_items:
        items = _item_mask(data, given.null_items, field)
    return Masked(data, rows, items)


def _conform_data(name: str, data: Unmasked, field: Field) -> Unmasked:
    if isinstance(data, np.ndarray):
        if field.ragged:
            data = Ragged.from_dense(data)
        elif field.sparse:
            data = Sparse.from_dense(data)
    values = values_of(data)
    if values.dtype != field.numpy_dtype:
        data = unmasked(with_values(data, cast_exactly(name, values, field)))
    found = field_of(data)
    if found.shape != field.shape:
        raise DaskshardError(f"field {name!r} is {found}, where {field} was expected.")
    return data


def _item_mask(data: Unmasked, given: Array | Ragged | None, field: Field) -> Array | Ragged:
    """Return the given mask, or else one of False, laid out like conformed `data`."""
    if given is None:
        if isinstance(data, Ragged):
            return Ragged(np.zeros(data.values.shape, bool), data.offsets)
        return np.zeros((len(data), *field.item_shape), bool)
    return Ragged.from_dense(given) if field.ragged and isinstance(given, np.ndarray) else given


def cast_exactly(name: str, values: Array, field: Field) -> Array:
    """Return the values in the field's dtype, and raise if that would round an integer."""
    if values.dtype == field.numpy_dtype:
        return values
    cast = values.astype(field.numpy_dtype)
    if values.dtype.kind in "iu" and cast.dtype.kind in "fc":
        with np.errstate(invalid="ignore"):
            lost = cast.real.astype(values.dtype) != values
        if lost.any():
            raise TypeConflict(
                f"field {name!r} holds the integer {values[lost][0]}, which {field.dtype}, its "
                "type elsewhere in the input, can't hold exactly. Save it as one type everywhere."
            )
    return cast
