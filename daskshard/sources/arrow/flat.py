"""Arrow's nested, nullable columns as fields."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from daskshard.core.batch import Array, Column, Masked, Ragged, offsets_of
from daskshard.core.schema import TEXT, Field, cast_exactly
from daskshard.core.units import is_duration, time_dtype
from daskshard.errors import DaskshardError
from daskshard.sources.arrow import decimals, extensions
from daskshard.sources.convert import NOT_A_TIME, filler_of, in_finer_unit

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
        return Field("float64", decimal=True)
    if types.is_date(type):
        return Field("int64", unit="datetime64[D]" if types.is_date32(type) else "datetime64[ms]")
    if types.is_timestamp(type):
        return Field("int64", unit=f"datetime64[{type.unit}]")
    if types.is_time(type) or types.is_duration(type):
        return Field("int64", unit=f"timedelta64[{type.unit}]")
    return Field(TEXT) if str(type).removeprefix("large_").startswith(_TEXTS) else None


def may_hold_nat(field: Any) -> bool:
    """Tell whether an Arrow field holds times in which the least int64 stands for none."""
    type = field.type
    if types.is_temporal(type):
        return bool(type.bit_width == 64 and not types.is_interval(type))
    is_int64 = types.is_int64(extensions.storage_type(type))
    if not is_int64 or (unit := extensions.unit_of(field)) is None:
        return False
    is_time = is_duration(unit.partition(" since ")[0]) or time_dtype(unit) is not None
    return is_time or extensions.period_unit(field) is not None


def _within(outer: Any, inner: Any) -> Any:
    """Return the field of a list's items or a struct's member, with the unit that holds for it."""
    if outer.metadata and (unit := extensions.unit_of(outer)) and not extensions.unit_of(inner):
        return inner.with_metadata((inner.metadata or {}) | {b"units": unit.encode()})
    return inner


class Level(NamedTuple):
    """One level of lists: the length of each, and the length that their type fixes, if it does."""

    lengths: Array
    fixed: int | None = None

    @property
    def length(self) -> int | None:
        """The length that all the lists have, or None if they differ."""
        if self.fixed is not None:
            return self.fixed
        if not self.lengths.size:
            return 1
        return int(self.lengths[0]) if self.lengths.min() == self.lengths.max() else None


@dataclass(frozen=True)
class FlatColumn:
    """A column, or one member of a struct, with its lists taken apart.

    Attributes
    ----------
    values
        The innermost values of all rows, as one Arrow array. A null list has none.
    levels
        The lists around the values, the outermost first.
    with_members
        Whether it is made of a struct's `data` and `shape`, which are flat columns too.
    """

    name: str
    values: Any
    null_rows: Array
    levels: tuple[Level, ...] = ()
    with_members: bool = False

    def field(self) -> Field | None:
        """Return the field that these rows make, or None if no field can hold them."""
        scalar = scalar_field(self.values.type)
        shape = [level.length for level in self.levels]
        if scalar is None or None in shape[1:]:
            return None
        if shape[:1] == [0]:
            shape[0] = None
        if (
            shape
            and shape[0]
            and self.null_rows.all()
            and any(v.fixed is None for v in self.levels)
        ):
            shape = []  # other rows must tell the inner lengths
        has_inner_lists = any(level.lengths.size for level in self.levels[1:])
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
            raise DaskshardError(
                f"{self.name!r} has nulls, though its footer counts none. Write the file again."
            )
        if not self.levels and field.shape:  # a column of nulls, where other files have lists
            empty = Level(np.zeros(len(self.values), np.int64))
            return replace(self, values=self.values[:0], levels=(empty,)).column(field)
        values = _numpy(self.name, self.values, field)
        if self.levels and self.null_rows.any():  # their filler is that of the field's dtype
            values = cast_exactly(self.name, values, field)
        data = self._shaped(values, field, filler_of(values.dtype))
        if not (field.null_rows or field.null_items):
            return data
        null_items = self._shaped(_nulls(self.values), field, False) if field.null_items else None
        return Masked(data, self.null_rows, null_items)

    def _shaped(self, values: Array, field: Field, filler: Any) -> Array | Ragged:
        if field.ragged:
            offsets = offsets_of(self.levels[0].lengths)
            return Ragged(values.reshape(offsets[-1], *field.item_shape), offsets)
        if not (self.levels and self.null_rows.any()):
            return values.reshape(len(self.null_rows), *field.item_shape)
        rows = np.full((len(self.null_rows), *field.item_shape), filler, values.dtype)
        present = ~self.null_rows
        rows[present] = values.reshape(np.count_nonzero(present), *field.item_shape)
        return rows


def flat_columns(field: Any, column: Any) -> Iterator[FlatColumn]:
    """Yield the column of an Arrow field taken apart, once for each member of its structs."""
    array = column
    if isinstance(column, pa.ChunkedArray):
        if types.is_dictionary(column.type):  # row groups' categories together may outgrow int8
            column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return _flatten(field.name, field, array, None, ())


def _flatten(
    name: str,
    field: Any,
    array: Any,
    null_rows: Array | None,
    levels: tuple[Level, ...],
    declared: tuple[int | None, ...] = (),
) -> Iterator[FlatColumn]:
    """Go down through `array`. Above the first level of lists, `null_rows` is still None.

    `declared` holds the lengths that an extension type further up gives the lists from here on.
    """
    if isinstance(array.type, pa.BaseExtensionType):
        array = array.storage
    type = array.type
    if types.is_struct(type):
        if null_rows is None and extensions.has_shape_in_each_row(field):
            for flat in _tensors_of_own_shapes(name, array):
                yield replace(flat, with_members=True)
        for member, values in zip(type, array.flatten(), strict=True):
            inner = _within(field, member)
            yield from _flatten(f"{name}.{member.name}", inner, values, null_rows, levels)
        return
    is_list = not types.is_map(type) and hasattr(array, "value_lengths")
    if may_hold_nat(field):
        array = _nat_as_null(array)
    if null_rows is None:
        null_rows = _nulls(array)
    if not is_list:
        yield FlatColumn(name, array, null_rows, levels)
        return
    declared = declared or extensions.nested_tensor_shape(field)
    shape = extensions.flat_tensor_shape(field)
    size = math.prod(shape) if shape else getattr(type, "list_size", next(iter(declared), None))
    level, values = _unpacked(array, size, outermost=not levels)
    own = [level]
    if shape:
        if level.fixed is None:
            raise DaskshardError(
                f"{name!r} has rows that don't fill its shape {shape}. Write the file again."
            )
        own, values = _as_tensors(level, values, shape, getattr(field.type, "permutation", None))
    inner = _within(field, type.value_field)
    yield from _flatten(name, inner, values, null_rows, (*levels, *own), declared[1:])


def _unpacked(lists: Any, size: int | None, outermost: bool) -> tuple[Level, Any]:
    """Return some lists' level and their items. `size` is the length that all of them should have.

    Within a row, a null list of a fixed size counts as so many null items.
    """
    lengths, values, null = _lengths(lists), lists.flatten(), _nulls(lists)
    if size is None or (lengths[~null] != size).any():
        return Level(lengths), values
    if null.any() and not outermost:
        absent = null.repeat(size)
        values = values.take(pa.array(np.cumsum(~absent) - 1, mask=absent))
        lengths = np.full(len(lists), size)
    return Level(lengths, size), values


def _as_tensors(
    flat: Level, values: Any, shape: Sequence[int], permutation: Sequence[int] | None
) -> tuple[list[Level], Any]:
    """Return the levels that flat tensors would have as lists, and their values in C order."""
    count = np.count_nonzero(flat.lengths)
    if permutation:
        stored = np.arange(len(values)).reshape(count, *shape)
        values = values.take(stored.transpose(0, *(axis + 1 for axis in permutation)).ravel())
        shape = [shape[axis] for axis in permutation]
    lengths = [np.where(flat.lengths, shape[0], 0)]
    lengths += [np.full(count * math.prod(shape[:i]), shape[i]) for i in range(1, len(shape))]
    return list(map(Level, lengths, shape)), values


def _tensors_of_own_shapes(name: str, array: Any) -> Iterator[FlatColumn]:
    """Yield a struct of `data` and `shape` as one column, as if its tensors were nested lists."""
    members = dict(zip((member.name for member in array.type), array.flatten(), strict=True))
    data, null_rows = members["data"], _nulls(array)
    ranks = _lengths(members["shape"])[~null_rows]
    rank = Level(ranks).length
    shapes = members["shape"].flatten().fill_null(0).to_numpy().astype(np.int64)
    if not rank or (shapes.reshape(-1, rank).prod(1) != _lengths(data)[~null_rows]).any():
        yield FlatColumn(name, array, null_rows)  # which no field can hold
        return
    shapes = shapes.reshape(-1, rank)
    outer = np.zeros(len(array), np.int64)
    outer[~null_rows] = shapes[:, 0]
    inner = [shapes[:, axis].repeat(shapes[:, :axis].prod(1)) for axis in range(1, rank)]
    levels = tuple(map(Level, [outer, *inner]))
    yield from _flatten(name, data.type.value_field, data.flatten(), null_rows, levels)


def _lengths(lists: Any) -> Array:
    return np.asarray(lists.value_lengths().fill_null(0).to_numpy(), np.int64)


def _nat_as_null(times: Any) -> Any:
    ticks = times.view(pa.int64()).fill_null(NOT_A_TIME).to_numpy()
    missing = ticks == NOT_A_TIME
    if np.count_nonzero(missing) == times.null_count:
        return times
    return pa.array(ticks, mask=missing).view(times.type)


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
    if types.is_decimal(array.type):
        array = decimals.as_numbers(name, array, field)
    if field.dtype == TEXT:
        array = array.cast(pa.large_binary()).fill_null(b"")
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
