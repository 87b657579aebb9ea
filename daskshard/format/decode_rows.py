"""The `rows` layout: many Examples back to their rows, at once.

All of a dataset's records have the same features in the same order, and differ only in lengths
and values. So one walk, with a place in each record, parses them all.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from daskshard.core.batch import Array, Ragged, offsets_of
from daskshard.core.schema import TEXT, Field
from daskshard.format import wire
from daskshard.format.example import texts
from daskshard.format.layout import Encoding, RecordFormat
from daskshard.format.protobuf import BadRecord, parts, read_varints

_LISTS = {"float": wire.FLOAT_LIST, "int64": wire.INT64_LIST}
_LONG_RUN = 128  # bytes, from which a copy for each row beats an index for each byte


def _require(holds: object) -> None:
    if not np.all(holds):  # type: ignore[call-overload]
        raise BadRecord("a record doesn't hold the dataset's fields")


class _Walk:
    """A place in each record."""

    def __init__(
        self, data: Array, starts: Array, stops: Array, allocate: Callable[[int], Array]
    ) -> None:
        self.data, self.at, self.stops, self.allocate = data, starts, stops, allocate

    def expect(self, content: bytes) -> None:
        found = self.data.take(self.at[:, None] + np.arange(len(content)), mode="clip")
        _require(found.tobytes() == content * len(self.at))
        self.at = self.at + len(content)

    def number(self) -> Array:
        byte = self.data.take(self.at, mode="clip").astype(np.int64)
        number, more, shift = byte & 0x7F, byte >> 7, 7
        self.at = self.at + 1
        while more.any():
            _require(shift < 35)
            byte = self.data.take(self.at, mode="clip") * more
            number |= (byte & 0x7F) << shift
            self.at, more, shift = self.at + more, byte >> 7, shift + 7
        return number

    def enter(self, field: int, before: bytes = b"") -> Array:
        """Step into a length-delimited field. Gives its size."""
        self.expect(before + wire.key(field))
        return self.number()

    def skip(self, sizes: Array) -> tuple[Array, Array]:
        starts, self.at = self.at, self.at + sizes
        _require(self.at <= self.stops)
        return starts, self.at

    def slices(self, sizes: Array) -> list[memoryview]:
        view, (starts, stops) = self.data.data, self.skip(sizes)
        return [view[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]

    def content(self, sizes: Array) -> Array:
        """The next bytes of every record, back to back."""
        total = int(sizes.sum())
        if total < _LONG_RUN * len(sizes):
            starts = self.skip(sizes)[0] - (sizes.cumsum() - sizes)
            return np.asarray(self.data.take(np.repeat(starts, sizes) + np.arange(total)))
        runs, at = self.slices(sizes), 0
        joined = self.allocate(total)
        view = joined.data
        for run in runs:
            view[at : at + len(run)] = run
            at += len(run)
        return joined


def decode_rows(
    data: Array,
    offsets: Array,
    format: RecordFormat,
    allocate: Callable[[int], Array] = lambda size: np.empty(size, np.uint8),
) -> dict[str, Array | Ragged]:
    """The rows of the frames that lie between `offsets` in `data`, in memory of their own."""
    stops = offsets[1:] - wire.FOOTER_BYTES
    walk = _Walk(data, offsets[:-1] + wire.HEADER_BYTES, stops, allocate)
    walk.enter(1)
    batch: dict[str, Array | Ragged] = {}
    for name, field in format.fields.items():
        values, counts = _feature(walk, name, field, format.encoding(name))
        size = math.prod(field.item_shape)
        if not field.ragged:
            _require(counts == size)
            batch[name] = values.reshape(len(stops), *field.item_shape)
            continue
        lengths, ones = _feature(walk, format.length_name(name), Field("int64"), "int64")
        _require(ones == 1)
        _require((lengths >= 0) & (lengths < 2**31) & (counts == lengths * float(size)))
        items = offsets_of(lengths)
        batch[name] = Ragged(values.reshape(items[-1], *field.item_shape), items)
    _require(walk.at == stops)
    return batch


def _feature(walk: _Walk, name: str, field: Field, encoding: Encoding) -> tuple[Array, Array]:
    """The flat values of the next feature, and how many of them each row has."""
    walk.enter(1)
    walk.enter(2, before=wire.delimited(1, name.encode()))
    sizes = walk.enter(_LISTS.get(encoding, wire.BYTES_LIST))
    if encoding == "bytes" and field.shape:
        return _repeated_texts(walk, sizes, 1)
    sizes = walk.enter(1)
    if encoding == "bytes":
        return texts(walk.slices(sizes)), np.ones_like(sizes)
    if encoding == "int64":
        numbers, ends = read_varints(walk.content(sizes))
        counts = np.diff(ends.searchsorted(offsets_of(sizes)))
        return numbers.astype(field.dtype, copy=False), counts
    stored = np.dtype("<f4") if encoding == "float" else field.numpy_dtype
    if encoding == "tensor":
        stops = walk.at + sizes
        walk.skip(walk.enter(wire.TENSOR_SHAPE, before=wire.tensor_dtype(field.dtype)))
        if field.dtype == TEXT:
            _require(walk.at <= stops)
            return _repeated_texts(walk, stops - walk.at, wire.TENSOR_STRINGS)
        sizes = walk.enter(wire.TENSOR_CONTENT)
    _require(sizes % stored.itemsize == 0)
    values = walk.content(sizes).view(stored)
    return values.astype(field.dtype, copy=False), sizes // stored.itemsize


def _repeated_texts(walk: _Walk, sizes: Array, field: int) -> tuple[Array, Array]:
    rows = [list(parts(message, field)) for message in walk.slices(sizes)]
    return texts(text for row in rows for text in row), np.array(list(map(len, rows)))
