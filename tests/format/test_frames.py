"""Frames that others wrote are read, and broken ones are refused before they take memory."""

import gzip
import json
import tracemalloc

import numpy as np
import pytest

import daskshard
from daskshard import DaskshardError
from daskshard.format.frames import (
    FOOTER_BYTES,
    HEADER_BYTES,
    check_frame,
    header,
    inflate,
    is_gzip,
)
from tests.datasets import framed, write_dataset


def allocate(size):
    return np.empty(size, np.uint8)


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("length", [0, 300, 0x088B1F])  # the last starts with gzip's magic number
def test_frames_that_tensorflow_writes_are_read(tmp_path, compression, length):
    import tensorflow as tf

    record, path = b"x" * length, tmp_path / "any.tfrecord"
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        writer.write(record)
    frame = memoryview(path.read_bytes())
    assert is_gzip(frame) == bool(compression)
    if compression:
        frame = inflate(frame, 2**20, allocate).data
    check_frame(frame)
    assert frame[HEADER_BYTES:-FOOTER_BYTES] == record


BROKEN = {
    "cut header": (lambda sound: sound[:5], "inside a record's header"),
    "cut record": (lambda sound: framed(b"abc")[:-1], "claims 3 bytes"),
    "wrong footer": (lambda sound: sound[:-4] + b"????", "record fails its checksum"),
    "two records": (lambda sound: sound + sound, "other bytes follow a record"),
    "text": (lambda sound: b"name,value\na,1\n", "header fails its checksum"),
    "large": (lambda sound: header(2**30) + bytes(100), "claims 1,073,741,824 bytes"),
    "too large": (lambda sound: header(2**60), "limit of 2 GiB"),
    "large in gzip": (
        lambda sound: gzip.compress(header(2**30) + bytes(100)),
        "claims 1,073,741,824 bytes",
    ),
    "gzip of 5 GB": (lambda sound: gzip.compress(bytes(2**20)) * 5000, "header fails its checksum"),
    "cut gzip": (lambda sound: gzip.compress(sound)[:-3], "gzip data is cut short"),
    "wrong gzip": (lambda sound: gzip.compress(sound)[:-8] + bytes(8), "gzip data is broken"),
}


@pytest.mark.parametrize("damage", BROKEN)
def test_a_broken_file_is_refused_before_memory_is_taken(tmp_path, damage):
    # The generator's folders have no sizes or checksums, so there the frames alone must tell.
    columns = dict.fromkeys("Xy", np.ones((1, 1), np.float32))
    sound = (write_dataset(tmp_path / "ours", columns) / "train-0.tfrecord").read_bytes()
    metadata = {"batch_size": 1, "input_shape": [1], "labels_list": ["a"], "recon_cols": []}
    (tmp_path / "metadata.json").write_text(json.dumps(metadata | {"batch_metadata": [{}]}))
    (tmp_path / "batch_0.tfrecord").write_bytes(sound)
    assert daskshard.load(tmp_path).batch(0, 0)["X"].tolist() == [[1]]

    broken, cause = BROKEN[damage]
    (tmp_path / "batch_0.tfrecord").write_bytes(broken(sound))
    tracemalloc.start()
    try:
        with pytest.raises(DaskshardError, match=rf"batch_0\.tfrecord is damaged.*{cause}"):
            daskshard.load(tmp_path).batch(0, 0)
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
    def allocate_little(size):
        assert size <= 1000
        return allocate(size)

    with pytest.raises(DaskshardError, match=cause):
        inflate(memoryview(gzip.compress(content())), 1000, allocate_little)


def test_a_member_of_many_chunks_is_unpacked_whole():
    frame = framed(np.random.default_rng(0).bytes(300_000) + bytes(2**21))
    member = memoryview(gzip.compress(frame, 1))
    assert inflate(member, len(frame), allocate).tobytes() == frame
