"""The frames and series that pandas' `to_hdf` writes, read without PyTables.

pandas doesn't document this layout, and only this module knows it. Its own reader would unpickle
parts of the file, and takes no URL.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import h5py
import numpy as np
from h5py import h5s, h5t

from daskshard.core.batch import Array, Masked, values_of
from daskshard.core.schema import TEXT, Field, field_of
from daskshard.core.units import counts_dates, time_dtype
from daskshard.errors import DaskshardError
from daskshard.sources.convert import mask_of
from daskshard.sources.hdf5.datasets import read_rows
from daskshard.sources.hdf5.literals import Opaque, literal
from daskshard.sources.hdf5.periods import period_type
from daskshard.sources.hdf5.stored_types import attribute_values, has_short_bitfields
from daskshard.sources.hdf5.values import (
    Candidate,
    StoredField,
    Unreadable,
    is_no_time,
    native,
    type_fields,
)

Columns = list[tuple[str, Candidate]]

_PICKLED = Unreadable(
    "is pickled, and pickles aren't run",
    'Save the frame with to_hdf(format="table") or to_parquet, or name the other fields.',
    fatal=True,
)
_EPOCH_ORDINAL = 719_163


class _RawTable(h5py.Dataset):  # type: ignore[misc]
    """A table's rows, read as they are stored: h5py has no dtype for the type that dates get."""

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        row, names, formats, offsets = self.id.get_type(), [], [], []
        for number in range(row.get_nmembers()):
            member = row.get_member_type(number)
            names.append(row.get_member_name(number).decode())
            formats.append(
                f"<i{member.get_size()}" if member.get_class() == h5t.TIME else member.dtype
            )
            offsets.append(row.get_member_offset(number))
        layout: Any = {"names": names, "formats": formats, "offsets": offsets}
        dtype: np.dtype[Any] = np.dtype(layout | {"itemsize": row.get_size()})
        return dtype

    def __getitem__(self, rows: slice) -> Array:
        if self.dtype.hasobject:
            return np.asarray(super().__getitem__(rows))
        values, space = np.zeros(rows.stop - rows.start, self.dtype), self.id.get_space()
        space.select_hyperslab((rows.start,), values.shape)
        self.id.read(h5s.create_simple(values.shape), space, values, self.id.get_type())
        return values


def is_frame(item: Any) -> bool:
    """Tell whether pandas wrote this group, as a frame or a series."""
    return isinstance(item, h5py.Group) and "pandas_type" in item.attrs


def frame_fields(group: Any) -> dict[str, Candidate]:
    """Return the named levels of the index, and then the columns."""
    kind = _attribute(group, "pandas_type")
    if kind in ("frame_table", "series_table"):
        columns = _table(group)
    elif kind == "frame":
        columns = _index_and_columns(_fixed_index(group, "axis1"), _fixed_columns(group))
    elif kind == "series":
        name = _name(group, _attribute(group, "name"), "values")
        columns = _index_and_columns(
            _fixed_index(group, "index"), [(name, _block(group, group["values"]))]
        )
    else:
        raise DaskshardError(f"{group.name!r} is a pandas {kind}. Save it as a frame.")
    found = dict(columns)
    if len(found) < len(columns):
        names = [name for name, _ in columns]
        twice = next(name for name in found if names.count(name) > 1)
        raise DaskshardError(f"{group.name!r} has two columns named {twice!r}. Rename one.")
    # An empty frame is stored as arrays of one value, with the true shape beside them.
    datasets = {stored.dataset for stored in found.values() if isinstance(stored, StoredField)}
    return {} if any("shape" in dataset.attrs for dataset in datasets) else found


def time_index(group: Any) -> tuple[str, StoredField] | None:
    """Return the first level of a frame's index that holds dates, though it may have no name."""
    kind = _attribute(group, "pandas_type")
    if kind in ("frame", "series"):
        levels = _fixed_index(group, "axis1" if kind == "frame" else "index", unnamed=True)
    else:
        table = _RawTable(group["table"].id, readonly=True)
        levels = [(name, _table_block(group, table, name)) for name in _table_levels(group)]
        label = _name(group, _index_info(group).get("index_name"), "index")
        levels = levels or [(label, _table_block(group, table, "index"))]
    for name, stored in levels:
        if isinstance(stored, StoredField) and counts_dates(stored.field.unit):
            return name, stored
    return None


def _index_and_columns(index: Columns, columns: Columns) -> Columns:
    """Join both. An index may have a column's name, as after `set_index(drop=False)`."""
    taken = dict(columns)
    return [
        (f"{name}_index" if name in taken else name, stored) for name, stored in index
    ] + columns


def _attribute(item: Any, name: str, default: Any = None) -> Any:
    """Return an attribute. PyTables stores text and numbers as they are, and pickles the rest."""
    if name not in item.attrs:
        return default
    if has_short_bitfields((opened := item.attrs.get_id(name)).get_type()):
        return attribute_values(opened)[()]
    value = item.attrs[name]
    if isinstance(value, h5py.Empty):
        return ""
    if not isinstance(value, bytes):
        return value
    if value.endswith(b".") and opened.get_type().get_cset() == h5t.CSET_ASCII:
        return literal(value)
    return value.decode(errors="replace")


def _name(group: Any, label: Any, unnamed: str = "None") -> str:
    """Return a label as a field's name. Its levels are joined like the members of a struct."""
    parts = label if isinstance(label, tuple) else (label,)
    if not all(isinstance(part, str | bytes | int | float | np.generic | None) for part in parts):
        raise DaskshardError(
            f"{group.name!r} has labels that are pickled objects. Save it with text or numbers."
        )
    texts = (part.decode(errors="replace") if isinstance(part, bytes) else part for part in parts)
    return unnamed if label is None else ".".join(str(text) for text in texts if text != "")


def _typed(group: Any, stored: StoredField, kind: Any, absent: Any = None) -> StoredField:
    """Return the field as the pandas type `kind`. The text `absent` stands for a missing one."""
    kind = str(kind)
    if kind.startswith(("datetime64", "timedelta64", "period")):
        unit = kind.partition(",")[0].removesuffix("]") + "]" if "[" in kind else f"{kind}[ns]"
        return replace(stored, field=Field("int64", unit=unit), missing=is_no_time)
    if kind == "date":
        field = Field("int64", unit="datetime64[D]")
        return replace(stored, field=field, decode=lambda days: days.astype("i8") - _EPOCH_ORDINAL)
    if kind == "bool":
        return replace(stored, field=Field("bool"), decode=lambda flags: flags != 0)
    if stored.field.dtype != TEXT:
        return stored
    encoding = str(_attribute(group, "encoding") or "UTF-8")
    if encoding.upper().replace("-", "") not in ("UTF8", "ASCII"):
        stored = replace(stored, decode=lambda texts: np.char.decode(texts, encoding))
    if not absent:
        return stored
    return replace(stored, missing=lambda texts: texts == str(absent).encode(encoding))


def _all_of(stored: StoredField) -> tuple[Array, Array]:
    """Return all values of a field, and which of them are missing."""
    column = stored.column(read_rows(stored.dataset.name, stored.dataset, slice(0, stored.rows)))
    missing = mask_of(column) if isinstance(column, Masked) else np.zeros(len(column), bool)
    return values_of(column), missing


def _coded(codes: StoredField, categories: Candidate | None) -> Candidate:
    """Return codes as the values that they number. Code -1 stands for a missing one."""
    if isinstance(categories, Unreadable):
        return categories
    values, absent = _all_of(categories) if categories else (np.zeros(0), np.zeros(0, bool))
    field = replace(field_of(values), unit=categories.field.unit if categories else None)
    # One more entry, which -1 picks.
    absent = np.append(absent, True)
    values = np.concatenate([values, np.zeros(1, values.dtype)])
    return replace(codes, field=field, decode=values.take, missing=absent.take)


def _untyped(dataset: Any, *keys: str) -> Candidate:
    """Return a dataset, or a member of it, in the type that HDF5 gives it."""
    dtype = dataset.dtype[keys[0]] if keys else dataset.dtype
    _, field = next(type_fields(dtype.base))
    if dtype.hasobject:
        return _PICKLED
    return field if isinstance(field, Unreadable) else StoredField(dataset, field, keys)


def _table(group: Any) -> Columns:
    """Return the fields of a frame or series that was saved with `format="table"`."""
    table = _RawTable(group["table"].id, readonly=True)
    found: dict[str, Candidate] = {}
    for block in _attribute(group, "values_cols"):
        stored = _table_block(group, table, block)
        for place, label in enumerate(_attribute(table, f"{block}_kind")):
            own = _column(stored, place) if table.dtype[block].shape else stored
            found[_name(group, label, "values")] = own
    order = [_name(group, label, "values") for label in _attribute(group, "non_index_axes")[0][1]]
    levels = _table_levels(group)
    unnamed = {name for number, name in enumerate(levels) if name == f"level_{number}"}
    columns = [(name, found[name]) for name in order if name not in unnamed]
    label = _index_info(group).get("index_name")
    if label is None or levels:
        return columns
    return _index_and_columns([(_name(group, label), _table_block(group, table, "index"))], columns)


def _index_info(group: Any) -> dict[str, Any]:
    """Return the name and the frequency of a table's index, if it has them."""
    info = _attribute(group, "info", {})
    return dict(info.get("index", {})) if isinstance(info, dict) else {}


def _table_levels(group: Any) -> list[Any]:
    """Return the columns that hold the levels of a table's MultiIndex, if it has one."""
    levels = _attribute(group, "levels")
    return levels if isinstance(levels, list) else []


def _column(block: Candidate, place: int) -> Candidate:
    return replace(block, keys=(*block.keys, place)) if isinstance(block, StoredField) else block


def _table_block(group: Any, table: Any, block: str) -> Candidate:
    """Return one member of a table's rows, which holds one or more columns of one type."""
    if isinstance(stored := _untyped(table, block), Unreadable):
        return stored
    if _attribute(table, f"{block}_meta") == "category":
        series = group.get(f"meta/{block}/meta")
        return _coded(stored, None if series is None else _table(series)[-1][1])
    if block == "index":
        absent = _attribute(table, "index_nan_rep", "nan")
        kind = _index_kind(_attribute(table, "index_kind"), _index_info(group).get("freq"))
        return _typed(group, stored, kind, absent)
    # Newer pandas gives each column a text of its own for missing values, and only if it has any.
    level = block in _table_levels(group)
    if _attribute(group, "data_col_nan_rep") or (level and _attribute(group, "mi_level_nan_rep")):
        absent = _attribute(table, f"{block}_nan_rep")
    else:
        absent = _attribute(group, "nan_rep") or "nan"
    return _typed(group, stored, _attribute(table, f"{block}_dtype"), absent)


def _block(group: Any, dataset: Any) -> Candidate:
    """Return a dataset of the fixed format, which holds one or more columns of one type."""
    if isinstance(stored := _untyped(dataset), Unreadable):
        return stored
    flags = dataset.id.get_type().get_class() == h5t.BITFIELD
    stored = replace(stored, flipped=dataset.ndim == 2 and not _attribute(dataset, "transposed"))
    return _typed(group, stored, "bool" if flags else _attribute(dataset, "value_type"))


def _fixed_columns(group: Any) -> Columns:
    """Return the columns of a frame in the fixed format, in the frame's order."""
    columns: Columns = []
    for number in range(_attribute(group, "nblocks")):
        dataset = group[f"block{number}_values"]
        stored = _block(group, dataset)
        for place, name in enumerate(_labels(group, f"block{number}_items")):
            columns.append((name, _column(stored, place) if dataset.ndim == 2 else stored))
    order = {name: place for place, name in enumerate(_labels(group, "axis0"))}
    return sorted(columns, key=lambda column: order.get(column[0], len(order)))


def _axis(group: Any, key: str) -> Candidate:
    if isinstance(stored := _untyped(dataset := group[key]), Unreadable):
        return stored
    if (kind := _attribute(dataset, "kind")) == "category":
        return _coded(stored, _axis(group, f"{key}_categories"))
    kind = _index_kind(kind, _attribute(dataset, "freq"))
    return _typed(group, stored, kind, _attribute(dataset, "nan_rep", "nan"))


def _index_kind(kind: Any, frequency: Any) -> Any:
    """Return an index's type. Periods are saved as integers, with a frequency beside them."""
    return period_type(frequency) if kind == "integer" and frequency is not None else kind


def _levels(group: Any, key: str) -> list[tuple[str, str | None]]:
    """Return the names of each level's array of values, and of its codes if it has any."""
    if _attribute(group, f"{key}_variety") != "multi":
        return [(key, None)]
    count = _attribute(group, f"{key}_nlevels")
    return [(f"{key}_level{number}", f"{key}_label{number}") for number in range(count)]


def _fixed_index(group: Any, key: str, unnamed: bool = False) -> Columns:
    columns: Columns = []
    for values, codes in _levels(group, key):
        if (label := _attribute(group[values], "name")) is not None or unnamed:
            stored = _axis(group, values)
            coded = _coded(StoredField(group[codes], Field("int64")), stored) if codes else stored
            columns.append((_name(group, label, "index"), coded))
    return columns


def _labels(group: Any, key: str) -> list[str]:
    """Return the labels along an axis, as names of fields."""
    levels = []
    for values, codes in _levels(group, key):
        labels = _level_labels(group, values)
        levels.append(
            [(*labels, "")[code] for code in _read_whole(group[codes])] if codes else labels
        )
    flat = (parts[0] if len(parts) == 1 else parts for parts in zip(*levels, strict=True))
    return list(map(partial(_name, group), flat))


def _read_whole(dataset: Any) -> Array:
    return read_rows(dataset.name, dataset, slice(0, len(dataset)))


def _level_labels(group: Any, key: str) -> list[Any]:
    if "shape" in group[key].attrs:
        return []
    if isinstance(stored := _axis(group, key), Unreadable):
        # Labels of mixed types are a pickled array, whose state ends with the list of them.
        state = getattr(literal(_read_whole(group[key])[0].tobytes()), "state", None)
        labels = state[-1] if isinstance(state, tuple) and state else None
        return labels if isinstance(labels, list) else [Opaque()]
    values = native(_all_of(replace(stored, missing=None))[0])
    times = time_dtype(stored.field.unit)
    return list(values if times is None else values.view(times))
