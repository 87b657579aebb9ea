"""The `batches` layout: one Example for many rows, each field a serialized tensor.

A record is streamed out without a copy of the whole, and read without a copy of its numbers.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Ragged,
    Sparse,
    offsets_of,
    row_count,
    take,
    values_of,
)
from daskshard.core.cuts import Cuts
from daskshard.core.schema import field_of
from daskshard.core.storage.remote import Buffer
from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError
from daskshard.format import example, frames
from daskshard.format.damage import BadRecord
from daskshard.format.frames import FOOTER_BYTES, FRAME_BYTES, HEADER_BYTES, Allocate, EncodedFrames
from daskshard.format.layout import RECORD_LIMIT, Columns, Feature, RecordFormat
from daskshard.format.protobuf import delimited, nested

_CHUNK_BYTES = 2**20  # stays in the cache from its filling, through the checksums, to its writing


class BatchCodec:
    """Encodes and decodes records that hold a batch each."""

    record_holds = "batch"

    def __init__(self, format: RecordFormat) -> None:
        self.format, self._features = format, format.features()

    def records(self, batches: Cuts) -> Cuts:
        """Return the rows of each record of a split that has these planned batches."""
        return batches

    def encode(self, batch: Batch, records: Cuts) -> Iterator[EncodedFrames]:
        """Yield the frames of these records, one at a time."""
        for start, stop in records:
            yield self._encode_record(take(batch, slice(start, stop)))

    def _encode_record(self, batch: Batch) -> EncodedFrames:
        parts: list[Iterable[Buffer]] = []
        total = 0
        for feature in self._features:
            head, size, content = _serialize(feature.column(batch))
            head = nested(example.feature_path(feature.name, feature.encoding), head, size)
            parts += [[head], content]
            total += len(head) + size
        start = nested(example.FEATURES_PATH, b"", total)
        length = len(start) + total
        if length > RECORD_LIMIT:
            rows = row_count(batch)
            fitting_rows = rows * RECORD_LIMIT // (total + FRAME_BYTES)
            raise DaskshardError(
                f"A batch of {rows:,} rows takes {size_text(total)}, and a record must stay under "
                f"2 GiB. Choose a batch size of at most {fitting_rows:,}."
            )
        return EncodedFrames(frames.framed(length, chain([start], *parts)), [length + FRAME_BYTES])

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
        found = example.byte_strings(frame.data[HEADER_BYTES:-FOOTER_BYTES])
        columns: Columns = {}
        for feature in self._features:
            tensor = _parse(feature, found.get(feature.name, []), rows)
            if (ragged := feature.lengths_of) is None:
                columns[feature.name] = tensor
            else:
                columns[ragged] = _ragged(ragged, values_of(columns[ragged]), lengths=tensor)
        return columns


def _serialize(column: Column) -> tuple[bytes, int, Iterable[Buffer]]:
    """Return a serialized tensor's first bytes, then the size and the chunks of the rest."""
    if isinstance(column, Ragged):
        column = column.values
    field, values = field_of(column), values_of(column)
    shape = example.dimensions((len(column), *field.item_shape))
    head = nested(example.shape_path(field.dtype), shape)
    if values.dtype == object:
        texts = b"".join(delimited(example.TENSOR_STRINGS, text) for text in values.flat)
        return head, len(texts), [texts]
    size = len(column) * field.item_bytes
    if not size:
        return head, 0, []
    head += delimited(example.TENSOR_CONTENT, b"", size)
    if isinstance(column, Sparse):
        return head, size, _with_zeros(column)
    content = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
    return head, size, (content[at : at + _CHUNK_BYTES] for at in range(0, size, _CHUNK_BYTES))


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


def _parse(feature: Feature, strings: list[memoryview], rows: int) -> Array:
    """Return the one tensor among a feature's byte strings, which must have the field's type."""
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
