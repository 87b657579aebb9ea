"""The `rows` layout: one Example for each row, encoded and decoded for many rows at once."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from itertools import pairwise

import numpy as np

from daskshard.core.batch import (
    Array,
    Batch,
    Ragged,
    offsets_of,
    row_bytes,
    take,
    values_of,
    with_zeros,
)
from daskshard.core.cuts import Cuts
from daskshard.core.schema import TEXT, field_of
from daskshard.errors import DaskshardError
from daskshard.format import example, frames
from daskshard.format.frames import FOOTER_BYTES, HEADER_BYTES, EncodedFrames
from daskshard.format.layout import RECORD_LIMIT, Columns, Encoding, Feature, RecordFormat
from daskshard.format.protobuf import LONGEST_VARINT, parts
from daskshard.format.protobuf_rows import Cursors, Messages, read_varints, require, varints
from daskshard.format.spans import Allocate

_GROUP_BYTES = 8 * 2**20  # of rows that are encoded together
_FEATURE_BYTES = 32  # about, around a field's values
_LIST_FLOAT = np.dtype("<f4")


class RowCodec:
    """Encodes and decodes records that hold a row each."""

    record_holds = "row"

    def __init__(self, format: RecordFormat, only: Collection[str] | None = None) -> None:
        self.format = format
        self._features = [
            (feature, example.feature_path(feature.name, feature.encoding))
            for feature in format.features()
        ]
        self._decoded = {
            feature.name
            for feature, _ in self._features
            if only is None or feature.name in only or feature.lengths_of in only
        }
        # At worst, each byte of a row is a number of its own, with the longest varint.
        self._largest_frame = frames.largest_frame(format, LONGEST_VARINT)

    def records(self, batches: Cuts) -> Cuts:
        """Return the rows of each record of a split that has these planned batches."""
        return Cuts.of([(batches.rows, 1)])

    def encode(self, batch: Batch, records: Cuts) -> Iterator[EncodedFrames]:
        """Yield the frames of a batch's rows: many at a time, or singly if each is compressed."""
        sizes = row_bytes(batch) + _FEATURE_BYTES * len(batch)
        groups = offsets_of(sizes)[:-1] // _GROUP_BYTES
        starts = np.flatnonzero(np.diff(groups, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(sizes)]):
            content, offsets = self._encode_group(take(batch, slice(start, stop)))
            if self.format.compression == "none":
                yield EncodedFrames([content], np.diff(offsets))
                continue
            for first, end in pairwise(offsets.tolist()):
                yield EncodedFrames([content[first:end]], [end - first])

    def _encode_group(self, batch: Batch) -> tuple[memoryview, Array]:
        features = Messages.chain(
            _encode_feature(with_zeros(feature.column(batch)), feature.encoding).nested(path)
            for feature, path in self._features
        )
        examples = features.nested(example.FEATURES_PATH)
        if np.max(examples.sizes) > RECORD_LIMIT:
            raise DaskshardError(
                "A row takes over 2 GiB, the limit of a record. Make rows smaller."
            )
        header, footer = Messages.shared(bytes(HEADER_BYTES)), Messages.shared(bytes(FOOTER_BYTES))
        content, offsets = (header + examples + footer).joined()
        frames.fill_frames(content, offsets)
        return content.data, offsets

    def check(self, stored: Array, offsets: Array, records: Cuts, allocate: Allocate) -> None:
        """Raise `BadRecord` unless sound records of these rows lie between `offsets`."""
        self.decode(*self.unpack(stored, offsets, allocate), allocate)

    def unpack(self, stored: Array, offsets: Array, allocate: Allocate) -> tuple[Array, Array]:
        """Return the checked frames of the records between `offsets`, and the frames' offsets."""
        if self.format.compression == "gzip":
            members = (stored.data[start:stop] for start, stop in pairwise(offsets.tolist()))
            unpacked = [frames.inflate(member, self._largest_frame, _scratch) for member in members]
            offsets = offsets_of(list(map(len, unpacked)))
            stored = np.concatenate(unpacked, out=allocate(int(offsets[-1])))
        frames.check_frames(stored, offsets)
        return stored, offsets

    def decode(self, data: Array, offsets: Array, allocate: Allocate) -> Columns:
        """Return the rows in the checked frames between `offsets`, in memory of their own."""
        cursors = Cursors(data, offsets[:-1] + HEADER_BYTES, offsets[1:] - FOOTER_BYTES, allocate)
        cursors.follow(example.FEATURES_PATH)
        columns: Columns = {}
        awaiting_lengths = {}
        for feature, path in self._features:
            if feature.name not in self._decoded:
                cursors.skip(cursors.follow(path[:1]))
                continue
            values, counts = _decode_feature(cursors, cursors.follow(path), feature)
            if feature.field.ragged:
                awaiting_lengths[feature.name] = values, counts, feature.field.item_shape
                continue
            require(counts == math.prod(feature.field.item_shape))
            rows = values.reshape(len(counts), *feature.field.item_shape)
            if (ragged := feature.lengths_of) is None or ragged not in awaiting_lengths:
                columns[feature.name] = rows
            else:
                columns[ragged] = _ragged(*awaiting_lengths.pop(ragged), lengths=rows)
        require(cursors.at == cursors.stops)
        return columns


def _encode_feature(column: Array | Ragged, encoding: Encoding) -> Messages:
    """Return each row's content of a feature, which lies at the end of `example.feature_path`."""
    values = values_of(column)
    items = column.offsets if isinstance(column, Ragged) else np.arange(len(column) + 1)
    offsets = items * math.prod(values.shape[1:])  # of each row among the flat values
    if encoding == "float":
        return Messages.cut(values.astype(_LIST_FLOAT, copy=False), offsets * _LIST_FLOAT.itemsize)
    if encoding == "int64":
        content, ends = varints(values)
        return Messages.cut(content, ends[offsets])
    if encoding == "bytes":
        return _encode_texts(values, offsets, example.LIST_VALUE)

    field = field_of(column)
    shape = Messages.shared(example.dimensions(field.item_shape))
    if isinstance(column, Ragged):
        first_axis = Messages.shared(example.DIM_START) + Messages.cut(*varints(column.lengths))
        shape = first_axis.inside(example.SHAPE_DIM) + shape
    head = shape.nested(example.shape_path(field.dtype))
    if field.dtype == TEXT:
        return head + _encode_texts(values, offsets, example.TENSOR_STRINGS)
    return head + Messages.cut(values, offsets * values.itemsize).inside(example.TENSOR_CONTENT)


def _decode_feature(cursors: Cursors, sizes: Array, feature: Feature) -> tuple[Array, Array]:
    """Read a feature's content of these sizes. Return its flat values, and each row's count."""
    field, encoding = feature.field, feature.encoding
    if encoding == "bytes" and field.shape:
        return _decode_texts(cursors, sizes, example.LIST_VALUE)
    if encoding == "bytes":
        text_sizes = cursors.enter(example.LIST_VALUE)
        return example.texts(cursors.slices(text_sizes)), np.ones_like(sizes)
    if encoding == "int64":
        numbers, counts = read_varints(cursors.content(sizes), sizes)
        return numbers.astype(field.dtype, copy=False), counts

    stored = _LIST_FLOAT if encoding == "float" else field.numpy_dtype
    if encoding == "tensor":
        stops = cursors.at + sizes
        cursors.skip(cursors.follow(example.shape_path(field.dtype)))
        if field.dtype == TEXT:
            require(cursors.at <= stops)
            return _decode_texts(cursors, stops - cursors.at, example.TENSOR_STRINGS)
        sizes = cursors.enter(example.TENSOR_CONTENT)
    require(sizes % stored.itemsize == 0)
    values = cursors.content(sizes).view(stored)
    return values.astype(field.dtype, copy=False), sizes // stored.itemsize


def _encode_texts(values: Array, offsets: Array, field: int) -> Messages:
    """Return each row's texts as a repeated field."""
    texts = values.reshape(-1).tolist()
    content = np.frombuffer(b"".join(texts), np.uint8)
    content, ends = Messages.cut(content, offsets_of(list(map(len, texts)))).inside(field).joined()
    return Messages.cut(content, ends[offsets])


def _decode_texts(cursors: Cursors, sizes: Array, field: int) -> tuple[Array, Array]:
    rows = [list(parts(message, field)) for message in cursors.slices(sizes)]
    return example.texts(text for row in rows for text in row), np.array(list(map(len, rows)))


def _ragged(values: Array, counts: Array, item_shape: tuple[int, ...], lengths: Array) -> Ragged:
    """Cut flat values, of which the rows have `counts`, into rows of `lengths` items."""
    item_size = float(math.prod(item_shape))  # as a float, the product can't wrap around
    lengths = lengths.astype(np.int64)
    require((lengths >= 0) & (counts == lengths * item_size))
    offsets = offsets_of(lengths)
    return Ragged(values.reshape(offsets[-1], *item_shape), offsets)


def _scratch(size: int) -> Array:
    return np.empty(size, np.uint8)
