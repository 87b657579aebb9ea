"""Arrow's nested, nullable columns as fields."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from daskshard.core.batch import Array, Column, Masked, Ragged, offsets_of, unmasked
from daskshard.core.schema import TEXT, Field, blank
from daskshard.errors import DaskshardError
from daskshard.sources.convert import filler_of, in_finer_unit

_TEXTS = ("string", "binary", "fixed_size_binary")


def scalar_field(type: Any) -> Field | None:
    """Return the field for an Arrow type that holds one value a row, or None for any other."""
    if types.is_dictionary(type):
        return scalar_field(type.value_type)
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
class FlatColumn:
    """A column, or one member of a struct, with its lists taken apart.

    Attributes
    ----------
    values
        The innermost values of all rows, as one Arrow array.
    lengths
        Those of each level of lists around the values, the outermost first.
    """

    name: str
    values: Any
    null_rows: Array
    lengths: tuple[Array, ...] = ()

    def field(self) -> Field | None:
        """Return the field that these rows make, or None if no field can hold them."""
        scalar = scalar_field(self.values.type)
        shape = [_only_length(lengths) for lengths in self.lengths]
        if scalar is None or None in shape[1:]:
            return None
        if shape[:1] == [0]:
            shape[0] = None
        has_inner_lists = any(lengths.size for lengths in self.lengths[1:])
        return replace(
            scalar,
            shape=tuple(shape),
            null_rows=bool(self.null_rows.any()),
            null_items=bool(shape and self.values.null_count),
            all_null=self.values.null_count == len(self.values) and not has_inner_lists,
        )

    def column(self, field: Field) -> Column:
        """Return these rows as a column of `field`, which was unified over all files."""
        nan_stands_for_null = not field.shape and field.numpy_dtype.kind == "f"
        if not (field.null_rows or nan_stands_for_null) and self.null_rows.any():
            raise DaskshardError(f"{self.name!r} has nulls, though its footer counts none.")
        if not self.lengths and field.shape:  # a column of nulls, where other files have lists
            return Masked(unmasked(blank(field, len(self.values))), self.null_rows)
        data = self._shaped(_numpy(self.name, self.values, field), field)
        if not (field.null_rows or field.null_items):
            return data
        null_items = self._shaped(_nulls(self.values), field) if field.null_items else None
        return Masked(data, self.null_rows, null_items)

    def _shaped(self, values: Array, field: Field) -> Array | Ragged:
        if not field.ragged:
            return values.reshape(len(self.null_rows), *field.item_shape)
        offsets = offsets_of(self.lengths[0])
        return Ragged(values.reshape(offsets[-1], *field.item_shape), offsets)


def flat_columns(name: str, column: Any) -> Iterator[FlatColumn]:
    """Yield an Arrow column taken apart, once for each member of its structs."""
    array = column
    if isinstance(column, pa.ChunkedArray):
        if types.is_dictionary(column.type):  # row groups' categories together may outgrow int8
            column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return _flatten(name, array, None, ())


def _flatten(
    name: str, array: Any, null_rows: Array | None, lengths: tuple[Array, ...]
) -> Iterator[FlatColumn]:
    """Go down through `array`. Above the first level of lists, `null_rows` is still None."""
    type = array.type
    is_tensor = isinstance(type, pa.FixedShapeTensorType)
    if isinstance(type, pa.BaseExtensionType) and not is_tensor:
        yield from _flatten(name, array.storage, null_rows, lengths)
        return
    if types.is_struct(type):
        for member, values in zip(type, array.flatten(), strict=True):
            yield from _flatten(f"{name}.{member.name}", values, null_rows, lengths)
        return
    if null_rows is None:
        null_rows = _nulls(array)
    if is_tensor:
        values, own_lengths = _flatten_tensors(array)
        yield FlatColumn(name, values, null_rows, (*lengths, *own_lengths))
    elif not types.is_map(type) and hasattr(array, "value_lengths"):
        counts = array.value_lengths().fill_null(0).to_numpy().astype(np.int64)
        yield from _flatten(name, array.flatten(), null_rows, (*lengths, counts))
    else:
        yield FlatColumn(name, array, null_rows, lengths)


def _flatten_tensors(array: Any) -> tuple[Any, list[Array]]:
    """Return fixed-shape tensors' values in C order, and their lengths as if they were lists."""
    shape, permutation = list(array.type.shape), array.type.permutation
    present = len(array) - array.null_count
    values = array.storage.flatten()
    if permutation:
        stored = np.arange(len(values)).reshape(present, *shape)
        values = values.take(stored.transpose(0, *(axis + 1 for axis in permutation)).ravel())
        shape = [shape[axis] for axis in permutation]
    outer = np.where(_nulls(array), 0, shape[0])
    inner = [np.full(present * math.prod(shape[:i]), shape[i]) for i in range(1, len(shape))]
    return values, [outer, *inner]


def _only_length(lengths: Array) -> int | None:
    """Return the length that all lists have, or None if they differ."""
    if not lengths.size:
        return 1
    return int(lengths[0]) if lengths.min() == lengths.max() else None


def _nulls(array: Any) -> Array:
    if not array.null_count:
        return np.zeros(len(array), bool)
    return np.asarray(array.is_null().to_numpy(zero_copy_only=False))


def _numpy(name: str, array: Any, field: Field) -> Array:
    """Return flat values, with NaN, 0 or empty text for nulls."""
    floats = field.numpy_dtype.kind == "f"
    if array.null_count == len(array):
        return np.full(len(array), filler_of(field.numpy_dtype))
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
    own = getattr(scalar_field(array.type), "unit", unit)
    ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    counts = np.asarray(ticks.fill_null(0).to_numpy(), np.int64)
    return in_finer_unit(name, counts, own, unit)
