"""Each field's `ap_fixed` integer bits, as a section of the page and as the command's lines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from daskshard.core.schema import Field, Schema
from daskshard.core.wording import one_line
from daskshard.display.markup import MOST_LINES, Markup, caption, table, tag, unbroken
from daskshard.report.extremes import Extremes, FieldExtremes
from daskshard.report.value_sections import MOST_LISTED

_WIDEST_NAME = 40
_LONGEST_INTEGER = 2**53


def bits_section(extremes: FieldExtremes, schema: Schema) -> Iterator[Markup]:
    """Yield a table of the first fields, and the names of all others by their type."""
    if not (fields := list(extremes.fields.items())):
        return
    yield tag("h2", "Integer bits for hls4ml")
    yield caption(
        "These types have the fewest integer bits, with the sign, that saturate no value of any "
        "split. That holds at any width W if values are truncated, as they are by default, and "
        "from the W shown if they are rounded."
    )
    if extremes.unknown:
        yield caption("Some are unknown, since the shards weren't read. ", extremes.unknown)
    lines = (
        [name, unbroken(_type(found)), _values(found, schema[name]), _width(found)]
        for name, found in fields[:MOST_LISTED]
    )
    head = ["field", "least type", "values in all splits", "with rounding"]
    listed = [table(head, lines, MOST_LISTED), *_by_type(fields[MOST_LISTED:])]
    if len(fields) > MOST_LINES:
        listed = [tag("details", tag("summary", f"All {len(fields):,} fields"), *listed)]
    yield from listed


def _by_type(fields: list[tuple[str, Extremes | None]]) -> Iterator[Markup]:
    names = defaultdict(list)
    for name, found in fields:
        note = " but for NaN or infinite values" if found and found.not_finite else ""
        names[_type(found) + note].append(name)
    for type, (first, *others) in names.items():
        yield caption(tag("b", type), ": ", first, *(f", {name}" for name in others))


def bits_lines(extremes: FieldExtremes, schema: Schema, left_out: Collection[str]) -> Iterator[str]:
    """Yield a heading, and a line for each of the first fields but those that are `left_out`."""
    fields = [(name, found) for name, found in extremes.fields.items() if name not in left_out]
    rows = [
        (one_line(name), _type(found), _values(found, schema[name]))
        for name, found in fields[:MOST_LINES]
    ]
    if not rows:
        return
    yield "For a model on an FPGA (hls4ml), these fixed-point types hold each field in all splits:"
    first, second = (min(_WIDEST_NAME, max(len(row[n]) for row in rows)) for n in (0, 1))
    for name, type, values in rows:
        yield f"  {name:<{first}}  {type:<{second}}  {values}".rstrip()
    if rest := len(fields) - len(rows):
        yield f"  and {rest:,} more on the page"
    if extremes.unknown:
        yield f"  Some are unknown, since the shards weren't read. {extremes.unknown}"


def _type(found: Extremes | None) -> str:
    if found is None:
        return "unknown"
    if bits := found.bits:
        return f"ap_fixed<W,{bits.integer}>"
    return "none" if found.empty and found.not_finite else "any"


def _width(found: Extremes | None) -> str:
    return f"W ≥ {bits.width}" if found and (bits := found.bits) else ""


def _values(found: Extremes | None, field: Field) -> str:
    if found is None:
        return ""
    parts = []
    if not found.empty:
        low, high = _number(found.minimum, field), _number(found.maximum, field)
        parts.append(f"always {low}" if found.minimum == found.maximum else f"{low} to {high}")
    if found.not_finite:
        parts.append(f"{found.not_finite:,} NaN or infinite, which no such type holds")
    return ", and ".join(parts) or "no values"


def _number(value: float, field: Field) -> str:
    """Spell a number with all its digits: 3.9999998 and 4 need different bits."""
    if not isinstance(value, float) or (value.is_integer() and abs(value) < _LONGEST_INTEGER):
        return str(int(value))
    return str(field.numpy_dtype.type(value) if field.numpy_dtype.kind == "f" else value)
