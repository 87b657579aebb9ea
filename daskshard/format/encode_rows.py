"""The `rows` layout: one Example a row, encoded for many rows at once.

A message is a list of parts, each either bytes that all rows share or an Arrow array of each
row's own bytes. Arrow joins them in one copy.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskshard.core.batch import Array, Batch, Ragged, offsets_of, row_count, values_of, with_zeros
from daskshard.core.schema import field_of
from daskshard.errors import DaskshardError
from daskshard.format import wire
from daskshard.format.layout import RECORD_LIMIT, Encoding, RecordFormat


@dataclass(frozen=True)
class _Message:
    parts: tuple[Any, ...]
    sizes: Any  # an int where all rows have one size, else an array

    @classmethod
    def shared(cls, content: bytes) -> _Message:
        return cls((content,), len(content))

    @classmethod
    def cut(cls, content: Array, offsets: Array) -> _Message:
        """Row `i` is the bytes of `content` from `offsets[i]` to `offsets[i + 1]`."""
        flat = np.ascontiguousarray(content).reshape(-1).view(np.uint8)
        buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets)), pa.py_buffer(flat)]
        array = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
        sizes = np.diff(offsets)
        same = sizes.size and sizes.min() == sizes.max()
        return cls((array,), int(sizes[0]) if same else sizes)

    def __add__(self, other: _Message) -> _Message:
        left, right = self.parts[-1], other.parts[0]
        both_shared = isinstance(left, bytes) and isinstance(right, bytes)
        middle = (left + right,) if both_shared else (left, right)
        return _Message(self.parts[:-1] + middle + other.parts[1:], self.sizes + other.sizes)

    def inside(self, field: int) -> _Message:
        """This message as a length-delimited field of another."""
        if isinstance(self.sizes, int):
            return _Message.shared(wire.delimited(field, b"", self.sizes)) + self
        return _Message.shared(wire.key(field)) + _Message.cut(*_varints(self.sizes)) + self

    def joined(self) -> tuple[Array, Array]:
        """All rows' bytes, and their offsets."""
        parts = [
            pa.scalar(part, pa.large_binary()) if isinstance(part, bytes) else part
            for part in (*self.parts, b"")  # the last is the separator
        ]
        array = pc.binary_join_element_wise(*parts)
        _, offsets, content = array.buffers()
        ends = np.frombuffer(offsets, np.int64, len(array) + 1)
        return np.frombuffer(content, np.uint8, ends[-1]), ends


def encode_rows(batch: Batch, format: RecordFormat) -> tuple[memoryview, Array]:
    """The framed records of some rows, back to back, and their offsets."""
    rows = row_count(batch)
    features = _Message.shared(b"")
    for name in format.fields:
        column = with_zeros(batch[name])
        features += _entry(name, _feature(column, format.encoding(name)))
        if isinstance(column, Ragged):
            features += _entry(format.length_name(name), _feature(column.lengths, "int64"))
    example = features.inside(1)
    sizes = np.broadcast_to(example.sizes, rows)
    if sizes.max() > RECORD_LIMIT:
        raise DaskshardError("A row takes over 2 GiB, the limit of a record. Make rows smaller.")
    distinct, which = np.unique(sizes, return_inverse=True)
    headers = np.frombuffer(b"".join(map(wire.record_header, distinct.tolist())), np.uint8)
    header = _Message.cut(headers.reshape(-1, wire.HEADER_BYTES)[which], np.arange(rows + 1) * 12)
    content, offsets = (header + example + _Message.shared(bytes(wire.FOOTER_BYTES))).joined()

    view = content.data
    crcs = [
        wire.crc32c(view[start + wire.HEADER_BYTES : stop - wire.FOOTER_BYTES])
        for start, stop in pairwise(offsets.tolist())
    ]
    footers = wire.mask(np.array(crcs, np.int64)).astype("<u4").view(np.uint8).reshape(rows, 4)
    content[offsets[1:, None] + np.arange(-wire.FOOTER_BYTES, 0)] = footers
    return view, offsets


def _entry(name: str, feature: _Message) -> _Message:
    return (_Message.shared(wire.delimited(1, name.encode())) + feature.inside(2)).inside(1)


def _feature(column: Array | Ragged, encoding: Encoding) -> _Message:
    values = values_of(column)
    items = column.offsets if isinstance(column, Ragged) else np.arange(len(column) + 1)
    offsets = items * math.prod(values.shape[1:])  # of each row among the flat values
    if encoding == "float":
        floats = _Message.cut(values.astype("<f4", copy=False), offsets * 4)
        return floats.inside(1).inside(wire.FLOAT_LIST)
    if encoding == "int64":
        content, ends = _varints(values)
        return _Message.cut(content, ends[offsets]).inside(1).inside(wire.INT64_LIST)
    if encoding == "bytes":
        return _texts(values, offsets, 1).inside(wire.BYTES_LIST)

    field = field_of(column)
    shape = _Message.shared(wire.tensor_dimensions(field.item_shape))
    if isinstance(column, Ragged):
        shape = (_Message.shared(b"\x08") + _Message.cut(*_varints(column.lengths))).inside(
            2
        ) + shape
    tensor = _Message.shared(wire.tensor_dtype(field.dtype)) + shape.inside(wire.TENSOR_SHAPE)
    if values.dtype == object:
        tensor += _texts(values, offsets, wire.TENSOR_STRINGS)
    else:
        tensor += _Message.cut(values, offsets * values.itemsize).inside(wire.TENSOR_CONTENT)
    return tensor.inside(1).inside(wire.BYTES_LIST)


def _texts(values: Array, offsets: Array, field: int) -> _Message:
    """Each row's texts as a repeated field."""
    texts = values.reshape(-1).tolist()
    content = np.frombuffer(b"".join(texts), np.uint8)
    content, ends = _Message.cut(content, offsets_of(list(map(len, texts)))).inside(field).joined()
    return _Message.cut(content, ends[offsets])


def _varints(numbers: Array) -> tuple[Array, Array]:
    """The varints of int64 numbers, back to back, and their offsets."""
    unsigned = numbers.reshape(-1).astype(np.int64).view(np.uint64)
    width = max(1, -(-int(unsigned.max(initial=0)).bit_length() // 7))
    digits = np.empty((len(unsigned), width), np.uint8)
    used = np.ones((len(unsigned), width + 1), bool)
    for place in range(width):
        low, unsigned = unsigned.astype(np.uint8) & 0x7F, unsigned >> np.uint64(7)
        used[:, place + 1] = more = unsigned > 0
        digits[:, place] = low | more.view(np.uint8) << 7
    return digits[used[:, :-1]], offsets_of(used[:, :-1].sum(axis=1))
