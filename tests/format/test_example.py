"""Examples and tensors are parsed as protobuf and TensorFlow parse them."""

import numpy as np
import pytest

from daskshard import DaskshardError
from daskshard.core.batch import offsets_of, values_of
from daskshard.core.schema import Field, schema_of
from daskshard.format.batch_records import BatchCodec
from daskshard.format.example import byte_strings, parse_tensor
from daskshard.format.layout import RecordFormat
from daskshard.format.protobuf import delimited
from daskshard.format.row_records import RowCodec
from tests.datasets import assert_same, every_type, framed


def entry(name, feature):
    """Return an entry of an Example's features, with its value before its key."""
    return delimited(1, delimited(2, feature) + delimited(1, name))


def frames_of(*examples):
    frames = [framed(example.SerializeToString(deterministic=True)) for example in examples]
    return np.frombuffer(b"".join(frames), np.uint8), offsets_of(list(map(len, frames)))


def test_byte_strings_are_those_that_protobuf_finds():
    import tensorflow as tf

    example = tf.train.Example()
    features = example.features.feature
    features["ints"].int64_list.value.extend([0, -1, 300])
    features["é"].bytes_list.value.extend([b"", b"\0a\0"])
    features["given twice"].bytes_list.value.append(b"first")
    features["empty"].bytes_list.SetInParent()
    features["no kind"].SetInParent()
    texts, ints = delimited(1, delimited(1, b"a")), delimited(3, b"\x08\x01")
    more = (
        entry(b"given twice", texts)
        + entry(b"joined", texts + texts)
        + entry(b"replaced", texts + ints)
        + entry(b"replaced and back", texts + ints + texts)
    )
    serialized, unknown_field = example.SerializeToString(), b"\x78\x01"
    for record in (b"", serialized, serialized + unknown_field + delimited(1, more)):
        expected = tf.train.Example.FromString(record).features.feature
        found = byte_strings(memoryview(record))
        assert {name: list(map(bytes, values)) for name, values in found.items()} == {
            name: list(feature.bytes_list.value) for name, feature in expected.items()
        }


def test_rows_that_protobuf_serializes_are_decoded():
    import tensorflow as tf

    columns = {  # in the order in which protobuf writes them
        "floats": np.array([[0.5, -np.inf], [2, 0]], np.float32),
        "ints": np.array([[0, -1, 300], [2**63 - 1, -(2**63), 1]]),
        "texts": np.array([[b"", b"\0a\0"], [b"x" * 200, b"y"]], object),
    }
    examples = [tf.train.Example(), tf.train.Example()]
    for row, example in enumerate(examples):
        features = example.features.feature
        features["floats"].float_list.value.extend(columns["floats"][row].tolist())
        features["ints"].int64_list.value.extend(columns["ints"][row].tolist())
        features["texts"].bytes_list.value.extend(columns["texts"][row].tolist())
    codec = RowCodec(RecordFormat(schema_of(columns), "rows"))
    found = codec.decode(*frames_of(*examples), lambda size: np.empty(size, np.uint8))
    for name, column in columns.items():
        assert_same(found[name], column)


def test_tensors_that_tensorflow_serializes_are_parsed():
    import tensorflow as tf

    arrays = [*map(values_of, every_type().values()), np.array(1.5), np.array(b"a", object)]
    for array in arrays:
        tensor = tf.constant(array, tf.string if array.dtype == object else None)
        assert_same(parse_tensor(tf.io.serialize_tensor(tensor).numpy()), array)


@pytest.mark.parametrize(
    ("values", "lengths", "cause"),
    [
        ([1, 2, 3], [1, 1], "3 items in a record, where 2"),
        ([1, 2, 3], [4, -1], "negative length"),
        ([1, 2, 3], [3], r"'a_length' is int32 \(1,\)"),
        (1, [1, 0], r"'a' is int32 \(\)"),
    ],
)
def test_lengths_that_do_not_fit_their_values_are_refused(values, lengths, cause):
    import tensorflow as tf

    example = tf.train.Example()
    for name, numbers in {"a": values, "a_length": lengths}.items():
        tensor = tf.io.serialize_tensor(np.array(numbers, np.int32)).numpy()
        example.features.feature[name].bytes_list.value.append(tensor)
    frame, _ = frames_of(example)
    with pytest.raises(DaskshardError, match=cause):
        BatchCodec(RecordFormat({"a": Field("int32", (None,))})).decode(frame, rows=2)
