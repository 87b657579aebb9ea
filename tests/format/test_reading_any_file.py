import gzip
import struct
import tracemalloc

import numpy as np
import pytest

from daskshard import DaskshardError
from daskshard.core.batch import values_of
from daskshard.format import wire
from daskshard.format.example import parse_example, parse_tensor
from daskshard.format.framing import inflate, read_records
from tests.datasets import assert_same, every_type


def framed(data):
    return wire.record_header(len(data)) + data + struct.pack("<I", wire.mask(wire.crc32c(data)))


def entry(name, feature):
    return wire.delimited(1, wire.delimited(2, feature) + wire.delimited(1, name))


def as_protobuf_parses(record):
    import tensorflow as tf

    features = tf.train.Example.FromString(record).features.feature
    kinds = {name: feature.WhichOneof("kind") for name, feature in features.items()}
    return {n: list(getattr(features[n], kind).value) if kind else [] for n, kind in kinds.items()}


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_files_that_tensorflow_writes_are_read(tmp_path, compression):
    import tensorflow as tf

    # The first record's length starts with gzip's magic number.
    records, path = [bytes(0x088B1F), b"", b"x" * 300], tmp_path / "any.tfrecord"
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    assert list(read_records(path)) == records


def test_examples_are_parsed_as_protobuf_parses_them():
    import tensorflow as tf

    example = tf.train.Example()
    features = example.features.feature
    features["ints"].int64_list.value.extend([0, -1, 300, 2**63 - 1, -(2**63)])
    features["floats"].float_list.value.extend([0.5, -np.inf])
    features["é"].bytes_list.value.extend([b"", b"\0a\0"])
    features["empty"].float_list.SetInParent()
    features["no kind"].SetInParent()
    unpacked_floats = b"\x0d" + struct.pack("<f", 1.5) + wire.delimited(1, struct.pack("<f", 2))
    unpacked_ints = b"\x08\x05\x08" + wire.varint(2**64 - 7)
    by_hand = (
        entry(b"floats", wire.delimited(wire.FLOAT_LIST, unpacked_floats))
        + entry(b"joined", wire.delimited(wire.INT64_LIST, unpacked_ints) * 2)
        + entry(b"replaced", b"\x0a\x03\x0a\x01a" + wire.delimited(wire.INT64_LIST, b"\x08\x01"))
    )
    plain = example.SerializeToString()
    for record in (b"", plain, plain + b"\x78\x01" + wire.delimited(1, by_hand)):
        found = {name: values.tolist() for name, values in parse_example(record).items()}
        assert found == as_protobuf_parses(record)


def test_tensors_that_tensorflow_serializes_are_parsed():
    import tensorflow as tf

    arrays = [*map(values_of, every_type().values()), np.array(1.5), np.array(b"a", object)]
    for array in arrays:
        tensor = tf.constant(array, tf.string if array.dtype == object else None)
        assert_same(parse_tensor(tf.io.serialize_tensor(tensor).numpy()), array)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (framed(b"abc") + framed(b"abc")[:5], "inside a record's header"),
        (framed(b"abc")[:-1], "claims 3 bytes"),
        (framed(b"abc")[:-1] + b"?", "record fails its checksum"),
        (b"name,value\na,1\n", "header fails its checksum"),
        (wire.record_header(2**30) + bytes(100), "claims 1,073,741,824 bytes"),
        (wire.record_header(2**60), "limit of 2 GiB"),
        (gzip.compress(wire.record_header(2**30) + bytes(100)), "claims 1,073,741,824 bytes"),
        (gzip.compress(bytes(2**20)) * 5000, "header fails its checksum"),
        (gzip.compress(framed(b"abc"))[:-3], "gzip data is broken"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_before_memory_is_taken(tmp_path, content, cause):
    (tmp_path / "bad.tfrecord").write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(DaskshardError, match=rf"bad\.tfrecord is damaged.*{cause}"):
            list(read_records(tmp_path / "bad.tfrecord"))
        assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: framed(b"abc") + bytes(2**24), "holds more than its record"),
        (lambda: framed(bytes(2**24)), "more than there can be"),
        (lambda: framed(b"abc")[:-1], "ends inside its record"),
    ],
)
def test_a_gzip_member_unpacks_to_no_more_than_its_dataset_allows(content, cause):
    member, asked = memoryview(gzip.compress(content())), [0]
    with pytest.raises(DaskshardError, match=cause):
        inflate(member, 1000, lambda size: asked.append(size) or memoryview(bytearray(size)))
    assert max(asked) <= 1000


def test_a_member_of_many_chunks_is_unpacked_whole():
    frame = framed(np.random.default_rng(0).bytes(300_000) + bytes(2**21))
    member = memoryview(gzip.compress(frame, 1))
    assert inflate(member, len(frame), lambda size: memoryview(bytearray(size))) == frame
