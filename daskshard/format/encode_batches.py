"""The `batches` layout: one Example for many rows, streamed without a copy of the whole."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Iterator

import numpy as np

from daskshard.core.batch import Batch, Column, Ragged, Sparse, row_count, values_of
from daskshard.core.schema import field_of
from daskshard.core.storage.remote import Buffer
from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError
from daskshard.format import wire
from daskshard.format.layout import RECORD_LIMIT, RecordFormat

_CHUNK_BYTES = 2**20  # stays in the cache from its filling, through the checksums, to its writing


def encode_batch(batch: Batch, format: RecordFormat) -> Iterator[Buffer]:
    """The chunks of one framed record. Each is valid only until the next is asked for."""
    features: list[tuple[bytes, Iterable[Buffer]]] = []
    total = 0
    for name, column in _features(batch, format):
        head, size, content = _tensor(column)
        feature = wire.delimited(wire.BYTES_LIST, wire.delimited(1, head, size), size)
        entry = wire.delimited(1, name.encode()) + wire.delimited(2, feature, size)
        features.append((wire.delimited(1, entry, size), content))
        total += len(features[-1][0]) + size
    start = wire.delimited(1, b"", total)
    if len(start) + total > RECORD_LIMIT:
        rows = row_count(batch)
        raise DaskshardError(
            f"A batch of {rows:,} rows takes {size_text(total)}, and a record must stay under "
            f"2 GiB. Choose a batch size of at most {rows * RECORD_LIMIT // (total + 16):,}."
        )
    yield wire.record_header(len(start) + total) + start
    crc = wire.crc32c(start)
    for head, content in features:
        crc = wire.crc32c(head, crc)
        yield head
        for chunk in content:
            crc = wire.crc32c(chunk, crc)
            yield chunk
    yield struct.pack("<I", wire.mask(crc))


def _features(batch: Batch, format: RecordFormat) -> Iterator[tuple[str, Column]]:
    for name in format.fields:
        column = batch[name]
        if isinstance(column, Ragged):
            yield name, column.values
            yield format.length_name(name), column.lengths.astype(np.int32)
        else:
            yield name, column


def _tensor(column: Column) -> tuple[bytes, int, Iterable[Buffer]]:
    """A serialized tensor: its first bytes, then the size and the chunks of the rest."""
    field, values = field_of(column), values_of(column)
    shape = wire.tensor_dimensions((len(column), *field.item_shape))
    head = wire.tensor_dtype(field.dtype) + wire.delimited(wire.TENSOR_SHAPE, shape)
    if values.dtype == object:
        texts = b"".join(wire.delimited(wire.TENSOR_STRINGS, text) for text in values.flat)
        return head, len(texts), [texts]
    size = len(column) * field.item_bytes
    if not size:
        return head, 0, []
    head += wire.delimited(wire.TENSOR_CONTENT, b"", size)
    if isinstance(column, Sparse):
        return head, size, _expanded(column)
    content = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
    return head, size, (content[at : at + _CHUNK_BYTES] for at in range(0, size, _CHUNK_BYTES))


def _expanded(column: Sparse) -> Iterator[Buffer]:
    """Sparse rows with their zeros, a few at a time in one buffer."""
    size = math.prod(column.shape)
    step = max(1, _CHUNK_BYTES // (size * column.values.itemsize))
    buffer = np.empty(step * size, column.values.dtype)
    for start in range(0, len(column), step):
        rows = column[start : start + step]
        buffer.view(np.uint8).fill(0)
        buffer[rows.places()] = rows.values
        yield buffer[: len(rows) * size].view(np.uint8).data
