"""The messages in a record: `tf.train.Example`, and the tensors of `tf.io.serialize_tensor`.

    Example     { Features features = 1 }
    Features    { repeated Entry feature = 1 }
    Entry       { string key = 1; Feature value = 2 }
    Feature     { oneof { List bytes_list = 1; List float_list = 2; List int64_list = 3 } }
    List        { repeated value = 1 }
    TensorProto { dtype = 1; Shape tensor_shape = 2; tensor_content = 4; repeated string_val = 8 }
    Shape       { repeated Dim dim = 2 }
    Dim         { size = 1 }

Both layouts write and read along the paths that are given here.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.schema import TEXT
from daskshard.core.storage.remote import Buffer
from daskshard.format.damage import BadRecord
from daskshard.format.layout import Encoding
from daskshard.format.protobuf import (
    DELIMITED,
    VARINT,
    Level,
    delimited,
    fields,
    key,
    parts,
    read_varint,
    varint,
)

EXAMPLE_FEATURES = 1
FEATURES_ENTRY = 1
ENTRY_KEY, ENTRY_VALUE = 1, 2
BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
LIST_VALUE = 1
TENSOR_DTYPE, TENSOR_SHAPE, TENSOR_CONTENT, TENSOR_STRINGS = 1, 2, 4, 8
SHAPE_DIM = 2
DIM_SIZE = 1

_LISTS = {"tensor": BYTES_LIST, "bytes": BYTES_LIST, "float": FLOAT_LIST, "int64": INT64_LIST}
_DTYPE_CODES = {  # TensorFlow's DataType
    "float32": 1,
    "float64": 2,
    "int32": 3,
    "uint8": 4,
    "int16": 5,
    "int8": 6,
    TEXT: 7,
    "complex64": 8,
    "int64": 9,
    "bool": 10,
    "uint16": 17,
    "complex128": 18,
    "float16": 19,
    "uint32": 22,
    "uint64": 23,
}
_DTYPES = {code: name for name, code in _DTYPE_CODES.items()}
_MOST_AXES = 32  # NumPy 1 has no more

FEATURES_PATH = (Level(EXAMPLE_FEATURES),)
"""From an Example to its features, which follow one another."""

DIM_START = key(DIM_SIZE, VARINT)


def feature_path(name: str, encoding: Encoding) -> tuple[Level, ...]:
    """Return the path from an Example's features to the content of one.

    That is packed numbers, a serialized tensor or, for texts, the list that repeats `LIST_VALUE`.
    """
    to_list = (
        Level(FEATURES_ENTRY),
        Level(ENTRY_VALUE, before=delimited(ENTRY_KEY, name.encode())),
        Level(_LISTS[encoding]),
    )
    return to_list if encoding == "bytes" else (*to_list, Level(LIST_VALUE))


def shape_path(dtype: str) -> tuple[Level, ...]:
    """Return the path from a tensor to its dimensions. Its values come after those."""
    return (Level(TENSOR_SHAPE, before=key(TENSOR_DTYPE, VARINT) + varint(_DTYPE_CODES[dtype])),)


def dimensions(shape: tuple[int, ...]) -> bytes:
    """Encode the lengths of a tensor's axes."""
    return b"".join(delimited(SHAPE_DIM, DIM_START + varint(length)) for length in shape)


def byte_strings(example: memoryview) -> dict[str, list[memoryview]]:
    """Return the values of each feature's `bytes_list`, in whatever order an Example has them."""
    return dict(map(named_strings, entries(example)))


def entries(example: memoryview) -> Iterator[memoryview]:
    """Yield the entry of each feature. A later one replaces an earlier one of its name."""
    for features in parts(example, EXAMPLE_FEATURES):
        yield from parts(features, FEATURES_ENTRY)


def named_strings(entry: memoryview) -> tuple[str, list[memoryview]]:
    """Return an entry's name, and the values of its `bytes_list`."""
    return _name_of(entry), _byte_strings_of(entry)


def _name_of(entry: memoryview) -> str:
    names = list(parts(entry, ENTRY_KEY))
    try:
        return str(names[-1], "utf-8") if names else ""
    except UnicodeDecodeError:
        raise BadRecord("a feature's name is not UTF-8") from None


def _byte_strings_of(entry: memoryview) -> list[memoryview]:
    # Protobuf joins lists of one kind, and lets another kind replace them.
    values: list[memoryview] = []
    for feature in parts(entry, ENTRY_VALUE):
        for number, wire_type, content in fields(feature):
            if wire_type == DELIMITED and number == BYTES_LIST:
                values.extend(parts(content, LIST_VALUE))
            elif wire_type == DELIMITED and number in (FLOAT_LIST, INT64_LIST):
                values.clear()
    return values


def texts(contents: Iterable[Buffer]) -> Array:
    """Copy byte strings into a flat array of objects."""
    return np.fromiter(map(bytes, contents), object)


def parse_tensor(serialized: Buffer) -> Array:
    """Return a tensor's values. Numbers stay in `serialized`'s memory, and may be unaligned."""
    dtype, content, strings = None, memoryview(b""), []
    shape: tuple[int, ...] = ()
    for number, wire_type, value in fields(memoryview(serialized)):
        if (number, wire_type) == (TENSOR_DTYPE, VARINT):
            dtype = _DTYPES.get(read_varint(value)[0])
        elif (number, wire_type) == (TENSOR_SHAPE, DELIMITED):
            shape = _parse_shape(value)
        elif (number, wire_type) == (TENSOR_CONTENT, DELIMITED):
            content = value
        elif (number, wire_type) == (TENSOR_STRINGS, DELIMITED):
            strings.append(value)
    if dtype is None:
        raise BadRecord("a tensor has no known type")
    if dtype == TEXT and len(strings) == math.prod(shape):
        return texts(strings).reshape(shape)
    if dtype != TEXT and len(content) == math.prod(shape) * np.dtype(dtype).itemsize:
        return np.frombuffer(content, dtype).reshape(shape)
    raise BadRecord(f"a tensor's values don't fill its shape, {shape}")


def _parse_shape(message: memoryview) -> tuple[int, ...]:
    shape = []
    for dimension in parts(message, SHAPE_DIM):
        length = 0
        for number, wire_type, value in fields(dimension):
            if (number, wire_type) == (DIM_SIZE, VARINT):
                length = read_varint(value)[0]
        shape.append(length)
    if len(shape) > _MOST_AXES or math.prod(filter(None, shape)) >= 2**56:
        raise BadRecord("a tensor has an impossible shape")
    return tuple(shape)


def leading_shape(start: Buffer) -> tuple[int, ...]:
    """Return the shape of the first tensor in an Example, from the Example's first bytes alone."""
    message = memoryview(start)
    for level in (*FEATURES_PATH, *feature_path("", "tensor"), Level(TENSOR_SHAPE)):
        inner = next(parts(message, level.field, whole=False), None)
        if inner is None:
            raise BadRecord("its record doesn't start with a serialized tensor")
        message = inner
    return _parse_shape(message)
