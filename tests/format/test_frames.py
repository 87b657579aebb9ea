"""Frames that others wrote are read, and broken ones are refused before they take memory."""

import gzip
import itertools
import json
import tracemalloc

import numpy as np
import pytest

import daskshard
from daskshard import DaskshardError
from daskshard.core.batch import offsets_of
from daskshard.format.frames import (
    FOOTER_BYTES,
    HEADER_BYTES,
    are_sound,
    check_frame,
    check_frames,
    fill_frames,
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


@pytest.mark.parametrize("lengths", [[0], [5] * 4, [0, 3, 1, 2, 0], [2, 30_000, 7]])
def test_many_frames_at_once_are_those_that_tensorflow_writes(tmp_path, lengths):
    import tensorflow as tf

    records, path = [np.random.default_rng(n).bytes(n) for n in lengths], tmp_path / "any.tfrecord"
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    bare = b"".join(bytes(HEADER_BYTES) + record + bytes(FOOTER_BYTES) for record in records)
    data, offsets = np.frombuffer(bytearray(bare), np.uint8), offsets_of(np.add(lengths, 16))
    fill_frames(data, offsets)
    assert are_sound(data, offsets)
    assert data.tobytes() == path.read_bytes()


def test_one_pass_over_many_frames_notices_any_flipped_bit_and_the_same_in_two():
    frames = [framed(record) for record in (b"abc", b"", b"abc", b"another")]
    data = np.frombuffer(bytearray(b"".join(frames)), np.uint8)
    offsets = offsets_of(list(map(len, frames)))
    twins = [[place, place + offsets[2]] for place in range(offsets[1])]
    for places, bit in itertools.product([*range(len(data)), *twins], range(8)):
        data[places] ^= 1 << bit
        with pytest.raises(DaskshardError, match="checksum"):
            check_frames(data, offsets)
        data[places] ^= 1 << bit
    check_frames(data, offsets)
