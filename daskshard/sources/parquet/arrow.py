"""Arrow's nested, nullable columns as plain fields."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from daskshard.core.batch import Array, Batch, Column, Ragged, offsets_of
from daskshard.core.schema import ITEM_MARK, ROW_MARK, TEXT, Field, Schema, blank, mark_of
from daskshard.errors import DaskshardError

_TEXTS = ("string", "binary", "fixed_size_binary")


def plain_type(type: Any) -> Field | None:
    """The field for an Arrow type that holds one value a row; None for any other."""
    if types.is_dictionary(type):
        return plain_type(type.value_type)
    if types.is_null(type):
        return Field("float64", all_null=True)
    if types.is_boolean(type) or types.is_integer(type) or types.is_floating(type):
        return Field(np.dtype(type.to_pandas_dtype()).name)
    if types.is_decimal(type):
        return Field("float64")
    if types.is_date(type):
        return Field("int64", unit="datetime64[D]" if types.is_date32(type) else "datetime64[ms]")
    if types.is_timestamp(type):
        return Field("int64", unit=f"datetime64[{type.unit}]")
    if types.is_time(type) or types.is_duration(type):
        return Field("int64", unit=f"timedelta64[{type.unit}]")
    return Field(TEXT) if str(type).removeprefix("large_").startswith(_TEXTS) else None


@dataclass(frozen=True)
class Leaf:
    """The innermost values of a column, or of one member of a struct.

    `lengths` has those of each level of lists around the values, the outermost first.
    """

    name: str
    values: Any
    missing_rows: Array
    lengths: tuple[Array, ...] = ()

    def fields(self) -> Schema | None:
        """The field that these rows make, and its marks; None if no field can hold them."""
        plain = plain_type(self.values.type)
        shape = [_only_length(lengths) for lengths in self.lengths]
        if plain is None or None in shape[1:]:
            return None
        if shape[:1] == [0]:
            shape[0] = None
        has_inner_lists = any(lengths.size for lengths in self.lengths[1:])
        all_null = self.values.null_count == len(self.values) and not has_inner_lists
        schema = {self.name: Field(plain.dtype, tuple(shape), plain.unit, all_null=all_null)}
        if self.missing_rows.any():
            schema.update([mark_of(self.name)])
        if shape and self.values.null_count:
            schema.update([mark_of(self.name, tuple(shape))])
        return schema

    def columns(self, schema: Schema) -> Batch:
        """These rows as their field of `schema`, and its marks."""
        field = schema[self.name]
        if not self.lengths and field.shape:  # a column of nulls, where other files have lists
            batch = {self.name: blank(field, len(self.values))}
        else:
            batch = {self.name: self._shaped(_numpy(self.name, self.values, field), field)}
        rows, items = self.name + ROW_MARK, self.name + ITEM_MARK
        if rows in schema and schema[rows].mask_of:
            batch[rows] = self.missing_rows
        elif self.missing_rows.any() and (field.shape or field.numpy_dtype.kind != "f"):
            raise DaskshardError(f"{self.name!r} has nulls, though its footer counts none.")
        if items in schema and schema[items].mask_of and self.lengths:
            batch[items] = self._shaped(_nulls(self.values), field)
        return batch

    def _shaped(self, values: Array, field: Field) -> Column:
        if not field.ragged:
            return values.reshape(len(self.missing_rows), *field.item_shape)
        offsets = offsets_of(self.lengths[0])
        return Ragged(values.reshape(offsets[-1], *field.item_shape), offsets)


def leaves(name: str, column: Any) -> Iterator[Leaf]:
    array = column
    if isinstance(column, pa.ChunkedArray):
        if types.is_dictionary(column.type):  # row groups' categories together may outgrow int8
            column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return _leaves(name, array, None, ())


def _leaves(
    name: str, array: Any, missing: Array | None, lengths: tuple[Array, ...]
) -> Iterator[Leaf]:
    type = array.type
    if isinstance(type, pa.FixedShapeTensorType):
        missing = _nulls(array) if missing is None else missing
        shape, present = list(type.shape), len(array) - array.null_count
        outer = np.where(_nulls(array), 0, shape[0])
        values = array.storage.flatten()
        if type.permutation:
            stored = np.arange(len(values)).reshape(present, *shape)
            values = values.take(stored.transpose(0, *(n + 1 for n in type.permutation)).ravel())
            shape = [shape[axis] for axis in type.permutation]
            outer = np.where(outer, shape[0], 0)
        inner = [np.full(present * math.prod(shape[:i]), shape[i]) for i in range(1, len(shape))]
        yield Leaf(name, values, missing, (*lengths, outer, *inner))
    elif isinstance(type, pa.BaseExtensionType):
        yield from _leaves(name, array.storage, missing, lengths)
    elif types.is_struct(type):
        for member, values in zip(type, array.flatten(), strict=True):
            yield from _leaves(f"{name}.{member.name}", values, missing, lengths)
    elif not types.is_map(type) and hasattr(array, "value_lengths"):
        counts = array.value_lengths().fill_null(0).to_numpy().astype(np.int64)
        missing = _nulls(array) if missing is None else missing
        yield from _leaves(name, array.flatten(), missing, (*lengths, counts))
    else:
        yield Leaf(name, array, _nulls(array) if missing is None else missing, lengths)


def _only_length(lengths: Array) -> int | None:
    if not lengths.size:
        return 1
    return int(lengths[0]) if lengths.min() == lengths.max() else None


def _nulls(array: Any) -> Array:
    if not array.null_count:
        return np.zeros(len(array), bool)
    return np.asarray(array.is_null().to_numpy(zero_copy_only=False))


def _numpy(name: str, array: Any, field: Field) -> Array:
    """Flat values, with NaN, 0 or empty text for nulls."""
    floats = field.numpy_dtype.kind == "f"
    if array.null_count == len(array):
        filler = b"" if field.dtype == TEXT else np.nan if floats else 0
        return np.full(len(array), filler, field.numpy_dtype)
    if types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if field.dtype == TEXT:
        array = array.cast(pa.large_binary()).fill_null(b"")
    elif types.is_decimal(array.type):
        # Through text, since Arrow's own cast doesn't give the nearest float.
        array = array.cast(pa.string()).cast(pa.float64())
    elif field.unit:
        return _times(name, array, field.unit)
    elif floats and types.is_integer(array.type) and array.null_count:
        array = array.cast(pa.float64())  # checked, unlike the conversion below
    elif not floats and array.null_count:
        array = array.fill_null(False if field.dtype == "bool" else 0)
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _times(name: str, array: Any, unit: str) -> Array:
    own = getattr(plain_type(array.type), "unit", unit)
    ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    counts = np.asarray(ticks.fill_null(0).to_numpy(), np.int64)
    factor = int(np.ones((), np.int64).view(own).astype(unit).view(np.int64))
    if max(-int(counts.min()), int(counts.max())) * factor >= 2**63:
        raise DaskshardError(f"{name!r} holds a time that {unit}, its finest unit, can't reach.")
    return counts * factor
