"""The few protobuf and framing facts that writers and readers share."""

from __future__ import annotations

import struct
from typing import Any

from fastcrc import crc32

from daskshard.core.schema import TEXT
from daskshard.core.storage.remote import Buffer

HEADER_BYTES = 12  # a record's length, and the masked CRC of that length
FOOTER_BYTES = 4  # the masked CRC of its data

# Field numbers in tf.train.Feature and in TensorProto, and the values of TensorFlow's DataType.
BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
TENSOR_DTYPE, TENSOR_SHAPE, TENSOR_CONTENT, TENSOR_STRINGS = 1, 2, 4, 8
DTYPE_CODES = {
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


def crc32c(data: Buffer, before: int = 0) -> int:
    """The CRC32C of `data`, following bytes whose CRC was `before`."""
    return crc32.iscsi(data, before)  # type: ignore[arg-type]


def mask(crc: Any) -> Any:
    """TFRecord's scrambling of a CRC, or of an int64 array of them."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def record_header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", mask(crc32c(packed)))


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def key(field: int) -> bytes:
    """The key of a length-delimited field."""
    return varint(field << 3 | 2)


def delimited(field: int, content: bytes, following: int = 0) -> bytes:
    """A length-delimited field that holds `content`, and `following` more bytes after it."""
    return key(field) + varint(len(content) + following) + content


def tensor_dtype(dtype: str) -> bytes:
    return varint(TENSOR_DTYPE << 3) + varint(DTYPE_CODES[dtype])


def tensor_dimensions(shape: tuple[int, ...]) -> bytes:
    return b"".join(delimited(2, b"\x08" + varint(length)) for length in shape)
