"""A row's values as text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.dates import holds_dates
from daskshard.core.meaning.meaning import UNKNOWN
from daskshard.core.units import time_dtype, value_text
from daskshard.core.wording import one_line
from daskshard.report.field_table import Run, with_runs
from daskshard.report.tracing.result import Value, Values

_WHOLE, _FIRST = 12, 5  # the items of a tensor that is shown whole, and those shown of a longer one
_LONGEST_TEXT = 80
_LONG_TABLE = 24  # fields, from which several share a line
_WIDTH, _WIDEST_NAME = 96, 32


def value_lines(values: Values) -> list[str]:
    """Return a table of fields. A run of numbered ones is shown as one tensor."""
    rows = [(one_line(name), text_of(value)) for name, value in _with_runs_joined(values)]
    if len(rows) <= _LONG_TABLE:
        width = min(_WIDEST_NAME, max((len(name) for name, _ in rows), default=0))
        return [f"{name:<{width}}  {text}" for name, text in rows]
    lines: list[str] = []
    for entry in (f"{name} = {text}" for name, text in rows):
        if lines and len(lines[-1]) + len(entry) + 3 <= _WIDTH:
            lines[-1] += f"   {entry}"
        else:
            lines.append(entry)
    return lines


def _with_runs_joined(values: Values) -> Iterator[tuple[str, Value]]:
    # Only plain numbers are alike. Any other field gets a kind of its own.
    kinds = {
        name: own.array.dtype.name if _is_plain(own) else [name] for name, own in values.items()
    }
    for entry, _ in with_runs(kinds):
        if not isinstance(entry, Run):
            yield entry, values[entry]
            continue
        names = tuple(map(entry.name, entry.numbers))
        items = np.array([values[name].array for name in names])
        missing = np.array([values[name].missing for name in names])
        named = names if len(names) > _WHOLE else ()
        yield f"{names[0]} to {names[-1]}", Value(items, null_items=missing, channels=named)


def _is_plain(value: Value) -> bool:
    return value.array.ndim == 0 and value.unit is None and value.meaning == UNKNOWN


def text_of(value: Value) -> str:
    """Return a value on one line: whole if it is short, and otherwise summarized."""
    if value.null_row:
        return "missing" + (" (NaN)" if value.not_finite.any() else "")
    unit = (
        value.meaning.unit if not time_dtype(value.unit) and not holds_dates(value.unit) else None
    )
    in_unit = f" {unit}" if unit not in (None, "1") and not value.meaning.unapplied else ""
    array = value.array
    if array.size > _WHOLE or (array.ndim > 1 and not array.size):
        return one_line(_summary(value, in_unit))
    items = _items(value, array.size)
    if value.channels:
        names = value.channels * (array.size // len(value.channels))
        items = [f"{name} {item}" for name, item in zip(names, items, strict=True)]
    return one_line(_nested(np.array(items, object).reshape(array.shape)) + in_unit)


def _nested(texts: Any) -> str:
    if np.ndim(texts) == 0:
        return str(texts)
    return f"[{', '.join(map(_nested, texts))}]"


def _summary(value: Value, in_unit: str) -> str:
    array, missing = value.array, value.missing
    parts = [f"{array.shape} [{', '.join([*_items(value, _FIRST), '...'])}]"]
    if array.dtype.kind in "iuf" and (usual := array[~value.not_finite & ~missing]).size:
        ends = (_item(end, value) for end in (usual.min(), usual.max()))
        parts.append(f"from {' to '.join(ends)}{in_unit}")
        if 2 * (nonzero := np.count_nonzero(array)) < array.size:
            parts.append(f"{nonzero:,} nonzero")
    flags = {"true": array} if array.dtype == bool else {}
    flags["missing"] = missing
    if array.dtype.kind in "fc":
        flags |= {"NaN": np.isnan(array) & ~missing, "infinite": np.isinf(array)}
    for word, own in flags.items():
        if own.any():
            parts.append(f"{np.count_nonzero(own):,} {word} (first at {first_of(own, value)})")
    return ", ".join(parts)


def first_of(flags: Array, value: Value) -> str:
    """Return the index of the first item that is flagged, with its channel's name."""
    index = [int(own) for own in np.unravel_index(int(flags.argmax()), flags.shape)]
    return f"{index} {value.channels[index[-1]]}" if value.channels else str(index)


def _items(value: Value, count: int) -> list[str]:
    pairs = zip(value.array.flat[:count], value.missing.flat[:count], strict=True)
    return ["missing" if missing else _item(item, value) for item, missing in pairs]


def _item(item: Any, value: Value) -> str:
    if isinstance(item, bytes):
        text = item.decode(errors="backslashreplace")
        rest = f"... ({len(text):,} characters)" if len(text) > _LONGEST_TEXT else ""
        return f"{text[:_LONGEST_TEXT]!r}{rest}"
    if value.array.dtype.kind in "iu":
        if holds_dates(value.unit):
            return value_text(int(item), value.unit)
        if (dtype := time_dtype(value.unit)) is not None:
            return str(np.int64(item).view(dtype))
    names = [name for name, number in value.meaning.classes if number == item]
    if names and names[0] != str(item):
        return f"{names[0]} ({item!s})"
    rounded = value.array.size > _WHOLE and value.array.dtype.kind == "f"
    # NumPy's own text is the shortest that tells the value exactly.
    return str(float(f"{item:.6g}") if rounded else item).replace("nan", "NaN")
