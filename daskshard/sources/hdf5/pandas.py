"""The frames and series that pandas' `to_hdf` writes, read without PyTables."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import h5py
import numpy as np
from h5py import h5s, h5t

from daskshard.core.batch import Array
from daskshard.core.schema import TEXT, Field, field_of
from daskshard.errors import DaskshardError
from daskshard.sources.hdf5.file import read_rows
from daskshard.sources.hdf5.literals import Opaque, literal
from daskshard.sources.hdf5.values import Leaf, Unfit, is_no_time, members, plain

Columns = list[tuple[str, Leaf | Unfit]]

_PICKLED = Unfit(
    "is pickled, and pickles aren't run",
    'Save the frame with to_hdf(format="table") or to_parquet, or name the other fields.',
    fatal=True,
)
_EPOCH_ORDINAL = 719_163


class _Table(h5py.Dataset):  # type: ignore[misc]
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
    return isinstance(item, h5py.Group) and "pandas_type" in item.attrs


def frame_leaves(group: Any) -> dict[str, Leaf | Unfit]:
    """The named levels of the index, and then the columns."""
    kind = _attribute(group, "pandas_type")
    if kind in ("frame_table", "series_table"):
        columns = _table(group)
    elif kind == "frame":
        columns = _joined(_fixed_index(group, "axis1"), _fixed_columns(group))
    elif kind == "series":
        name = _name(group, _attribute(group, "name"), "values")
        columns = _joined(_fixed_index(group, "index"), [(name, _block(group, group["values"]))])
    else:
        raise DaskshardError(f"{group.name!r} is a pandas {kind}. Save it as a frame.")
    found = dict(columns)
    if len(found) < len(columns):
        names = [name for name, _ in columns]
        twice = next(name for name in found if names.count(name) > 1)
        raise DaskshardError(f"{group.name!r} has two columns named {twice!r}. Rename one.")
    # An empty frame is stored as arrays of one value, with the true shape beside them.
    datasets = {leaf.dataset for leaf in found.values() if isinstance(leaf, Leaf)}
    return {} if any("shape" in dataset.attrs for dataset in datasets) else found


def _joined(index: Columns, columns: Columns) -> Columns:
    """An index may have a column's name, as after `set_index(drop=False)`."""
    taken = dict(columns)
    return [(f"{name}_index" if name in taken else name, leaf) for name, leaf in index] + columns


def _attribute(item: Any, name: str, default: Any = None) -> Any:
    """PyTables stores text as UTF-8 and numbers as they are, and pickles all else."""
    value = item.attrs.get(name, default)
    if isinstance(value, h5py.Empty):
        return ""
    if not isinstance(value, bytes):
        return value
    if value.endswith(b".") and item.attrs.get_id(name).get_type().get_cset() == h5t.CSET_ASCII:
        return literal(value)
    return value.decode(errors="replace")


def _name(group: Any, label: Any, unnamed: str = "None") -> str:
    """A label as a field's name. The levels of a label are joined like the members of a struct."""
    parts = label if isinstance(label, tuple) else (label,)
    if not all(isinstance(part, str | bytes | int | float | np.generic | None) for part in parts):
        raise DaskshardError(
            f"{group.name!r} has labels that are pickled objects. Save it with text or numbers."
        )
    texts = (part.decode(errors="replace") if isinstance(part, bytes) else part for part in parts)
    return unnamed if label is None else ".".join(str(text) for text in texts if text != "")


def _typed(group: Any, leaf: Leaf, kind: Any, absent: Any = None) -> Leaf:
    """The leaf as the pandas type `kind`; `absent` is the text that stands for a missing one."""
    kind = str(kind)
    if kind.startswith(("datetime64", "timedelta64", "period")):
        unit = kind.partition(",")[0].removesuffix("]") + "]" if "[" in kind else f"{kind}[ns]"
        return replace(leaf, field=Field("int64", unit=unit), missing=is_no_time)
    if kind == "date":
        field = Field("int64", unit="datetime64[D]")
        return replace(leaf, field=field, decode=lambda days: days.astype("i8") - _EPOCH_ORDINAL)
    if kind == "bool":
        return replace(leaf, field=Field("bool"), decode=lambda flags: flags != 0)
    if leaf.field.dtype != TEXT:
        return leaf
    encoding = str(_attribute(group, "encoding") or "UTF-8")
    if encoding.upper().replace("-", "") not in ("UTF8", "ASCII"):
        leaf = replace(leaf, decode=lambda texts: np.char.decode(texts, encoding))
    if not absent:
        return leaf
    return replace(leaf, missing=lambda texts: texts == str(absent).encode(encoding))


def _all_of(leaf: Leaf) -> tuple[Array, Array | None]:
    values, missing = leaf.column(read_rows(leaf.dataset.name, leaf.dataset, slice(0, leaf.rows)))
    return np.asarray(values), missing


def _coded(codes: Leaf, categories: Leaf | Unfit | None) -> Leaf | Unfit:
    """Codes as the values that they number. Code -1 stands for a missing one."""
    if isinstance(categories, Unfit):
        return categories
    values, absent = _all_of(categories) if categories else (np.zeros(0), None)
    field = replace(field_of(values), unit=categories.field.unit if categories else None)
    # One more entry, which -1 picks.
    absent = np.append(np.zeros(len(values), bool) if absent is None else absent, True)
    values = np.concatenate([values, np.zeros(1, values.dtype)])
    return replace(codes, field=field, decode=values.take, missing=absent.take)


def _stored(dataset: Any, *keys: str) -> Leaf | Unfit:
    dtype = dataset.dtype[keys[0]] if keys else dataset.dtype
    _, field = next(members(dtype.base))
    if dtype.hasobject:
        return _PICKLED
    return field if isinstance(field, Unfit) else Leaf(dataset, field, keys)


def _table(group: Any) -> Columns:
    table, info = _Table(group["table"].id, readonly=True), _attribute(group, "info", {})
    found: dict[str, Leaf | Unfit] = {}
    for block in _attribute(group, "values_cols"):
        leaf = _table_block(group, table, block)
        for place, label in enumerate(_attribute(table, f"{block}_kind")):
            own = _column(leaf, place) if table.dtype[block].shape else leaf
            found[_name(group, label, "values")] = own
    order = [_name(group, label, "values") for label in _attribute(group, "non_index_axes")[0][1]]
    levels = _attribute(group, "levels")
    levels = levels if isinstance(levels, list) else []
    unnamed = {name for number, name in enumerate(levels) if name == f"level_{number}"}
    columns = [(name, found[name]) for name in order if name not in unnamed]
    label = info.get("index", {}).get("index_name") if isinstance(info, dict) else None
    if label is None or levels:
        return columns
    return _joined([(_name(group, label), _table_block(group, table, "index"))], columns)


def _column(block: Leaf | Unfit, place: int) -> Leaf | Unfit:
    return replace(block, keys=(*block.keys, place)) if isinstance(block, Leaf) else block


def _table_block(group: Any, table: Any, block: str) -> Leaf | Unfit:
    if isinstance(leaf := _stored(table, block), Unfit):
        return leaf
    if _attribute(table, f"{block}_meta") == "category":
        series = group.get(f"meta/{block}/meta")
        return _coded(leaf, None if series is None else _table(series)[-1][1])
    if block == "index":
        absent = _attribute(table, "index_nan_rep", "nan")
        return _typed(group, leaf, _attribute(table, "index_kind"), absent)
    # Newer pandas gives each column a text of its own for missing values, and only if it has any.
    level = block in (levels if isinstance(levels := _attribute(group, "levels"), list) else ())
    if _attribute(group, "data_col_nan_rep") or (level and _attribute(group, "mi_level_nan_rep")):
        absent = _attribute(table, f"{block}_nan_rep")
    else:
        absent = _attribute(group, "nan_rep") or "nan"
    return _typed(group, leaf, _attribute(table, f"{block}_dtype"), absent)


def _block(group: Any, dataset: Any) -> Leaf | Unfit:
    if isinstance(leaf := _stored(dataset), Unfit):
        return leaf
    flags = dataset.id.get_type().get_class() == h5t.BITFIELD
    leaf = replace(leaf, flipped=dataset.ndim == 2 and not _attribute(dataset, "transposed"))
    return _typed(group, leaf, "bool" if flags else _attribute(dataset, "value_type"))


def _fixed_columns(group: Any) -> Columns:
    columns: Columns = []
    for number in range(_attribute(group, "nblocks")):
        dataset = group[f"block{number}_values"]
        leaf = _block(group, dataset)
        for place, name in enumerate(_labels(group, f"block{number}_items")):
            columns.append((name, _column(leaf, place) if dataset.ndim == 2 else leaf))
    order = {name: place for place, name in enumerate(_labels(group, "axis0"))}
    return sorted(columns, key=lambda column: order.get(column[0], len(order)))


def _axis(group: Any, key: str) -> Leaf | Unfit:
    if isinstance(leaf := _stored(dataset := group[key]), Unfit):
        return leaf
    if (kind := _attribute(dataset, "kind")) == "category":
        return _coded(leaf, _axis(group, f"{key}_categories"))
    return _typed(group, leaf, kind, _attribute(dataset, "nan_rep", "nan"))


def _levels(group: Any, key: str) -> list[tuple[str, str | None]]:
    """Each level's array of values, and its array of codes if it has one."""
    if _attribute(group, f"{key}_variety") != "multi":
        return [(key, None)]
    count = _attribute(group, f"{key}_nlevels")
    return [(f"{key}_level{number}", f"{key}_label{number}") for number in range(count)]


def _fixed_index(group: Any, key: str) -> Columns:
    columns: Columns = []
    for values, codes in _levels(group, key):
        if (label := _attribute(group[values], "name")) is not None:
            leaf = _axis(group, values)
            coded = _coded(Leaf(group[codes], Field("int64")), leaf) if codes else leaf
            columns.append((_name(group, label), coded))
    return columns


def _labels(group: Any, key: str) -> list[str]:
    levels = []
    for values, codes in _levels(group, key):
        labels = _level_labels(group, values)
        levels.append([(*labels, "")[code] for code in _whole(group[codes])] if codes else labels)
    flat = (parts[0] if len(parts) == 1 else parts for parts in zip(*levels, strict=True))
    return list(map(partial(_name, group), flat))


def _whole(dataset: Any) -> Array:
    return read_rows(dataset.name, dataset, slice(0, len(dataset)))


def _level_labels(group: Any, key: str) -> list[Any]:
    if "shape" in group[key].attrs:
        return []
    if isinstance(leaf := _axis(group, key), Unfit):
        # Labels of mixed types are a pickled array, whose state ends with the list of them.
        state = getattr(literal(_whole(group[key])[0].tobytes()), "state", None)
        labels = state[-1] if isinstance(state, tuple) and state else None
        return labels if isinstance(labels, list) else [Opaque()]
    values = plain(_all_of(replace(leaf, missing=None))[0])
    return list(values.view(unit) if "64[" in (unit := leaf.field.unit or "") else values)
