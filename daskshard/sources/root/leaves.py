"""Awkward Array's nested types as fields, and its arrays as columns. uproot reads into those."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskshard.core.batch import Array, Masked, Ragged, offsets_of, values_of
from daskshard.core.schema import DTYPES, TEXT, Field, cast_exactly
from daskshard.sources.convert import filler_of


class Leaf(NamedTuple):
    """A branch, or one member of its records.

    Attributes
    ----------
    branch
        The number of the TTree's branch, or of the RNTuple's top-level field, that holds it.
    members
        The way to it through the records there.
    field, flaw
        Its field, or else why none can hold it, in words to follow its name.
    form
        The Awkward form of its numbers or texts.
    """

    name: str
    branch: int
    members: tuple[str, ...] = ()
    field: Field | None = None
    flaw: str = "holds objects"
    form: Any = None


def leaves_of(leaf: Leaf, form: Any, outer: Field | None = None) -> Iterator[Leaf]:
    """Yield what a form holds. `outer` has the shape and the masks of what lies around it."""
    outer = outer or Field(TEXT)
    if _is_text(form):
        yield leaf._replace(field=outer, form=form)
    elif form.is_numpy and form.primitive in DTYPES:
        field = replace(outer, dtype=form.primitive, shape=outer.shape + form.inner_shape)
        yield leaf._replace(field=field, form=form)
    elif form.is_record and form.fields:
        for member, content in zip(form.fields, form.contents, strict=True):
            inner = leaf._replace(name=f"{leaf.name}.{member}", members=(*leaf.members, member))
            yield from leaves_of(inner, content, outer)
    elif form.is_option:
        masked = replace(outer, null_items=True) if outer.shape else replace(outer, null_rows=True)
        yield from leaves_of(leaf, form.content, masked)
    elif form.is_regular:
        yield from leaves_of(leaf, form.content, replace(outer, shape=(*outer.shape, form.size)))
    elif form.is_list and outer.shape:
        yield leaf._replace(flaw="is jagged below its first level")
    elif form.is_list:
        yield from leaves_of(leaf, form.content, replace(outer, shape=(None,)))
    else:
        yield leaf._replace(flaw="holds values of several types") if form.is_union else leaf


def _is_text(node: Any) -> bool:
    return node.parameter("__array__") in ("string", "bytestring")


def column_of(layout: Any, leaf: Leaf, field: Field) -> Masked:
    """Return a leaf's rows from the Awkward layout of its branch. `field` is that of all files."""
    return _column(layout, leaf.members, leaf.name, field)


def _column(node: Any, members: tuple[str, ...], name: str, field: Field) -> Masked:
    if node.is_record:
        return _column(node.content(members[0]), members[1:], name, field)
    if node.is_option:
        present = np.asarray(node.mask_as_bool(valid_when=True), bool)
        return _spread(_column(node.project(), members, name, field), present, name, field)
    if node.is_indexed:  # as the members of a projected record are
        return _column(node.project(), members, name, field)
    if node.is_numpy:
        return Masked(node.data)
    if _is_text(node):
        return Masked(_texts(node.to_ListOffsetArray64(True)))
    lists = node.to_ListOffsetArray64(True)
    offsets = lists.offsets.data
    inner = _column(lists.content[: offsets[-1]], members, name, field)

    def nested(values: Array) -> Array | Ragged:
        if node.is_regular:
            return values.reshape(len(node), node.size, *values.shape[1:])
        return Ragged(values, offsets)

    missing = _missing_values(inner)
    return Masked(nested(values_of(inner)), null_items=None if missing is None else nested(missing))


def _texts(lists: Any) -> Array:
    buffers = [None, pa.py_buffer(lists.offsets.data), pa.py_buffer(lists.content.data)]
    texts = pa.Array.from_buffers(pa.large_binary(), len(lists), buffers)
    texts.validate(full=True)  # with a damaged offset, Arrow would read beyond its buffer
    return texts.to_numpy(zero_copy_only=False)


def _missing_values(items: Masked) -> Array | None:
    """Return a flag for each value of dense items, or None if they have no mask."""
    if items.null_rows is None:
        return None if items.null_items is None else values_of(items.null_items)
    missing = np.zeros(values_of(items).shape, bool)
    if items.null_items is not None:
        missing |= values_of(items.null_items)
    missing[items.null_rows] = True
    return missing


def _spread(column: Masked, present: Array, name: str, field: Field) -> Masked:
    """Return rows that are those of `column` where `present`, and missing elsewhere."""

    def spread(data: Any, filler: Any) -> Any:
        if isinstance(data, Ragged):
            return Ragged(data.values, offsets_of(spread(data.lengths, 0)))
        rows = np.full((len(present), *data.shape[1:]), filler, data.dtype)
        rows[present] = data
        return rows

    data = column.data
    if isinstance(data, np.ndarray):  # its filler is NaN if other files make it floats
        data = cast_exactly(name, data, field)
    return Masked(
        spread(data, filler_of(field.numpy_dtype)),
        ~present if column.null_rows is None else spread(column.null_rows, True),
        None if column.null_items is None else spread(column.null_items, False),
    )
