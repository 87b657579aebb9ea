"""The `batches` layout: one Example for many rows, each field a serialized tensor.

A record is streamed out without a copy of the whole, and read without a copy of its numbers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, pairwise, zip_longest
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Ragged,
    Sparse,
    offsets_of,
    values_of,
)
from daskshard.core.cuts import Cuts
from daskshard.core.schema import TEXT, Field, field_of
from daskshard.core.storage.remote import Buffer
from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError
from daskshard.format import example, frames
from daskshard.format.damage import BadRecord
from daskshard.format.frames import FOOTER_BYTES, FRAME_BYTES, HEADER_BYTES, EncodedFrames
from daskshard.format.layout import RECORD_LIMIT, Columns, Feature, RecordFormat
from daskshard.format.protobuf import Level, delimited, nested
from daskshard.format.spans import Allocate

_CHUNK_BYTES = 2**20  # stays in the cache from its filling, through the checksums, to its writing
_KEPT_SIZES = 4  # of records, whose expected entries are kept


class BatchCodec:
    """Encodes and decodes records that hold a batch each."""

    record_holds = "batch"

    def __init__(self, format: RecordFormat, only: Collection[str] | None = None) -> None:
        self.format, self._features = format, format.features()
        self._decoded = [
            feature
            for feature in self._features
            if only is None or feature.name in only or feature.lengths_of in only
        ]
        self._expected = functools.lru_cache(_KEPT_SIZES)(
            functools.partial(_expected_entries, self._features)
        )

    def records(self, batches: Cuts) -> Cuts:
        """Return the rows of each record of a split that has these planned batches."""
        return batches

    def encode(self, batch: Batch, records: Cuts) -> Iterator[EncodedFrames]:
        """Yield the frames of these records, one at a time."""
        writers = [_TensorWriter(feature, feature.column(batch)) for feature in self._features]
        for start, stop in records:
            yield _record([writer.feature(start, stop) for writer in writers], stop - start)

    def check(self, stored: Array, offsets: Array, records: Cuts, allocate: Allocate) -> None:
        """Raise `BadRecord` unless sound records of these rows lie between `offsets`."""
        for (start, stop), (first, end) in zip(pairwise(offsets.tolist()), records, strict=True):
            rows = end - first
            self.decode(self.unpack(stored[start:stop], rows, allocate), rows)

    def unpack(self, stored: Array, rows: int, allocate: Allocate) -> Array:
        """Return the checked frame of a record of `rows` rows, from its bytes in a shard."""
        frame = stored
        if self.format.compression == "gzip":
            frame = frames.inflate(stored.data, frames.largest_frame(self.format, rows), allocate)
        frames.check_frame(frame.data)
        return frame

    def decode(self, frame: Array, rows: int) -> Columns:
        """Return the rows in a checked frame. Numbers stay in its memory, and may be unaligned."""
        found: dict[str, Array | list[memoryview]] = {}
        entries = example.entries(frame.data[HEADER_BYTES:-FOOTER_BYTES])
        for entry, known in zip_longest(entries, self._expected(rows)):
            if entry is None:
                break
            if known and len(entry) == known.size and entry[: len(known.head)] == known.head:
                found[known.name] = np.ndarray(known.shape, known.dtype, entry, len(known.head))
            else:
                name, strings = example.named_strings(entry)
                found[name] = strings
        columns: Columns = {}
        for feature in self._decoded:
            tensor = _tensor(feature, found.get(feature.name, []), rows)
            if (ragged := feature.lengths_of) is None or ragged not in columns:
                columns[feature.name] = tensor
            else:
                columns[ragged] = _ragged(ragged, values_of(columns[ragged]), lengths=tensor)
        return columns

    def decode_alike(
        self, stored: Array, offsets: Array, rows: int, allocate: Allocate
    ) -> Columns | None:
        """Check and decode several stored records of `rows` rows each, all at once.

        Return None unless they are sound, and differ only in their values. They must then be taken
        singly.
        """
        entries, count = self._expected(rows), len(offsets) - 1
        known = [entry for entry in entries if entry]
        if len(known) < len(entries) or self.format.compression == "gzip":
            return None
        starts = [delimited(example.FEATURES_ENTRY, b"", entry.size) for entry in known]
        total = sum(map(len, starts)) + sum(entry.size for entry in known)
        before = nested(example.FEATURES_PATH, b"", total)
        size = len(before) + total + FRAME_BYTES
        if (offsets != np.arange(count + 1) * size).any() or not frames.are_sound(stored, offsets):
            return None
        records, at, contents = stored.reshape(count, size), HEADER_BYTES, {}
        for start, entry in zip(starts, known, strict=True):
            head, before = before + start + entry.head, b""
            if records[:, at : at + len(head)].tobytes() != head * count:
                return None
            at += len(head)
            contents[entry.name] = records[:, at : (at := at + entry.size - len(entry.head))]
        columns: Columns = {}
        for name, field, *_ in self._decoded:
            values = allocate(contents[name].size)
            values.reshape(count, -1)[...] = contents[name]
            columns[name] = values.view(field.numpy_dtype).reshape(count * rows, *field.item_shape)
        return columns


class _Entry(NamedTuple):
    """A feature as we write it: `size` bytes, of which all but the values are its `head`."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    head: bytes
    size: int


def _expected_entries(features: list[Feature], rows: int) -> list[_Entry | None]:
    """Return the entries of a record of so many rows, which then need no parsing.

    That of a ragged field or of text depends on the values, and is None.
    """
    expected: list[_Entry | None] = []
    for name, field, encoding, _ in features:
        size = rows * field.item_bytes if field.fixed_size else 0
        if not size:
            expected.append(None)
            continue
        head = _head(example.feature_path(name, encoding)[1:], field, rows, size)
        shape = rows, *field.item_shape
        expected.append(_Entry(name, field.numpy_dtype, shape, head, len(head) + size))
    return expected


def _head(path: tuple[Level, ...], field: Field, count: int, size: int) -> bytes:
    """Return the bytes along a path up to a tensor's values: `count` items, in `size` bytes."""
    start = nested(example.shape_path(field.dtype), example.dimensions((count, *field.item_shape)))
    if size and field.dtype != TEXT:
        start += delimited(example.TENSOR_CONTENT, b"", size)
    return nested(path, start, size)


_Encoded: TypeAlias = "tuple[bytes, int, Iterable[Buffer]]"
"""A feature's first bytes, then the size and the chunks of the rest."""


def _record(features: list[_Encoded], rows: int) -> EncodedFrames:
    parts: list[Iterable[Buffer]] = []
    total = 0
    for head, size, content in features:
        parts += [(head,), content]
        total += len(head) + size
    start = nested(example.FEATURES_PATH, b"", total)
    length = len(start) + total
    if length > RECORD_LIMIT:
        fitting_rows = rows * RECORD_LIMIT // (total + FRAME_BYTES)
        raise DaskshardError(
            f"A batch of {rows:,} rows takes {size_text(total)}, and a record must stay under "
            f"2 GiB. Choose a batch size of at most {fitting_rows:,}."
        )
    chunks: Iterable[Buffer] = chain([start], *parts)
    if length <= _CHUNK_BYTES:  # one copy costs less than checksums and a write for each part
        chunks = [b"".join(chunks)]
    return EncodedFrames(frames.framed(length, chunks), [length + FRAME_BYTES])


class _TensorWriter:
    """Encodes ranges of a column's rows as one feature. What they share is worked out once."""

    def __init__(self, feature: Feature, column: Column) -> None:
        self._offsets = column.offsets if isinstance(column, Ragged) else None
        self._items = column.values if isinstance(column, Ragged) else column
        self._field = field = field_of(self._items)
        self._is_text, self._item_bytes = field.dtype == TEXT, field.item_bytes
        self._path = example.feature_path(feature.name, feature.encoding)
        self._heads: dict[int, bytes] = {}  # by the number of items
        self._content = None
        if isinstance(self._items, np.ndarray) and self._items.flags.c_contiguous:
            self._content = None if self._is_text else _bytes_of(self._items)

    def feature(self, start: int, stop: int) -> _Encoded:
        if self._offsets is not None:
            start, stop = self._offsets.item(start), self._offsets.item(stop)
        count = stop - start
        if self._is_text:
            values = values_of(self._items)[start:stop]
            texts = b"".join(delimited(example.TENSOR_STRINGS, text) for text in values.flat)
            return _head(self._path, self._field, count, len(texts)), len(texts), [texts]
        size = count * self._item_bytes
        if (head := self._heads.get(count)) is None:
            head = self._heads[count] = _head(self._path, self._field, count, size)
        return head, size, self._chunks(start, stop) if size else ()

    def _chunks(self, start: int, stop: int) -> Iterable[Buffer]:
        if self._content is not None:
            content = self._content[start * self._item_bytes : stop * self._item_bytes]
        elif isinstance(self._items, Sparse):
            return _with_zeros(self._items[start:stop])
        else:
            content = _bytes_of(values_of(self._items)[start:stop])
        if len(content) <= _CHUNK_BYTES:
            return (content,)
        return (content[at : at + _CHUNK_BYTES] for at in range(0, len(content), _CHUNK_BYTES))


def _bytes_of(values: Array) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def _with_zeros(column: Sparse) -> Iterator[Buffer]:
    """Yield sparse rows as dense ones, a few at a time in one buffer."""
    size = math.prod(column.shape)
    step = max(1, _CHUNK_BYTES // (size * column.values.itemsize))
    buffer = np.empty(step * size, column.values.dtype)
    for start in range(0, len(column), step):
        rows = column[start : start + step]
        buffer.view(np.uint8).fill(0)
        buffer[rows.places()] = rows.values
        yield buffer[: len(rows) * size].view(np.uint8).data


def _tensor(feature: Feature, strings: Array | list[memoryview], rows: int) -> Array:
    """Return the one tensor among a feature's byte strings, which must have the field's type."""
    if not isinstance(strings, list):  # it was as expected
        return strings
    if len(strings) != 1:
        raise BadRecord(f"a record has no tensor {feature.name!r}")
    tensor, field = example.parse_tensor(strings[0]), feature.field
    count = len(tensor) if field.ragged and tensor.ndim else rows  # `_ragged` checks the former
    shape = (count, *field.item_shape)
    if (tensor.dtype, tensor.shape) != (field.numpy_dtype, shape):
        raise BadRecord(
            f"{feature.name!r} is {tensor.dtype} {tensor.shape} in a record, "
            f"where {field.dtype} {shape} was expected"
        )
    return tensor


def _ragged(name: str, values: Array, lengths: Array) -> Ragged:
    if lengths.min(initial=0) < 0:
        raise BadRecord(f"a row of {name!r} has a negative length")
    offsets = offsets_of(lengths.astype(np.int64))
    if offsets[-1] != len(values):
        raise BadRecord(
            f"{name!r} has {len(values):,} items in a record, where {offsets[-1]:,} were expected"
        )
    return Ragged(values, offsets)
