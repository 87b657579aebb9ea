"""Any `tf.train.Example`, and any tensor that `tf.io.serialize_tensor` gives."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.schema import TEXT
from daskshard.core.storage.remote import Buffer
from daskshard.format import protobuf, wire
from daskshard.format.protobuf import BadRecord, fields, parts, read_varint

_DTYPES = {code: name for name, code in wire.DTYPE_CODES.items()}
_LISTS = (wire.BYTES_LIST, wire.FLOAT_LIST, wire.INT64_LIST)
_MOST_AXES = 32  # NumPy 1 has no more


def parse_example(record: Buffer) -> dict[str, Array]:
    """Each feature's values, as a flat array of float32, of int64 or of bytes objects."""
    return {name: _values(*feature) for name, feature in features(memoryview(record)).items()}


def features(record: memoryview) -> dict[str, tuple[int, list[memoryview]]]:
    """Each feature's kind of list, and the messages that make up that list."""
    found = {}
    for entry in (entry for entries in parts(record, 1) for entry in parts(entries, 1)):
        *_, name = b"", *parts(entry, 1)
        kind, lists = wire.BYTES_LIST, list[memoryview]()
        for feature in parts(entry, 2):
            for number, wire_type, content in fields(feature):
                if number in _LISTS and wire_type == protobuf.DELIMITED:
                    # Protobuf joins lists of one kind, and lets another kind replace them.
                    if number != kind:
                        kind, lists = number, []
                    lists.append(content)
        try:
            found[str(name, "utf-8")] = kind, lists
        except UnicodeDecodeError:
            raise BadRecord("a feature's name is not UTF-8") from None
    return found


def _values(kind: int, lists: list[memoryview]) -> Array:
    if kind == wire.BYTES_LIST:
        return texts(text for message in lists for text in parts(message, 1))
    # A packed list is the same bytes as its single values, back to back.
    single = protobuf.FIXED32 if kind == wire.FLOAT_LIST else protobuf.VARINT
    runs = [
        content
        for message in lists
        for number, wire_type, content in fields(message)
        if number == 1 and wire_type in (single, protobuf.DELIMITED) and content
    ]
    if any(len(run) % 4 if kind == wire.FLOAT_LIST else run[-1] >= 0x80 for run in runs):
        raise BadRecord("a list ends inside a number")
    joined = np.frombuffer(bytearray().join(runs), np.uint8)
    return joined.view("<f4") if kind == wire.FLOAT_LIST else protobuf.read_varints(joined)[0]


def texts(contents: Iterable[Buffer]) -> Array:
    return np.fromiter(map(bytes, contents), object)


def parse_tensor(serialized: Buffer) -> Array:
    """A tensor's values. Numbers stay in the memory of `serialized`, and may be unaligned."""
    dtype, shape, content, strings = None, tuple[int, ...](), memoryview(b""), []
    for number, kind, value in fields(memoryview(serialized)):
        if (number, kind) == (wire.TENSOR_DTYPE, protobuf.VARINT):
            dtype = _DTYPES.get(read_varint(value)[0])
        elif (number, kind) == (wire.TENSOR_SHAPE, protobuf.DELIMITED):
            shape = _shape(value)
        elif (number, kind) == (wire.TENSOR_CONTENT, protobuf.DELIMITED):
            content = value
        elif (number, kind) == (wire.TENSOR_STRINGS, protobuf.DELIMITED):
            strings.append(value)
    if dtype is None:
        raise BadRecord("a tensor has no known type")
    if dtype == TEXT and len(strings) == math.prod(shape):
        return texts(strings).reshape(shape)
    if dtype != TEXT and len(content) == math.prod(shape) * np.dtype(dtype).itemsize:
        return np.frombuffer(content, dtype).reshape(shape)
    raise BadRecord(f"a tensor's values don't fill its shape, {shape}")


def _shape(message: memoryview) -> tuple[int, ...]:
    shape = []
    for dimension in parts(message, 2):
        sizes = [size for *key, size in fields(dimension) if key == [1, protobuf.VARINT]]
        shape.append(read_varint(sizes[-1])[0] if sizes else 0)
    if len(shape) > _MOST_AXES or math.prod(filter(None, shape)) >= 2**56:
        raise BadRecord("a tensor has an impossible shape")
    return tuple(shape)


def leading_shape(start: Buffer) -> tuple[int, ...]:
    """The shape of the first tensor in an Example, from the Example's first bytes alone."""
    message = memoryview(start)
    for field in (1, 1, 2, wire.BYTES_LIST, 1, wire.TENSOR_SHAPE):
        inner = next(parts(message, field, whole=False), None)
        if inner is None:
            raise BadRecord("its record doesn't start with a serialized tensor")
        message = inner
    return _shape(message)
