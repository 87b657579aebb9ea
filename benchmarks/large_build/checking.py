"""Check a dataset of the simulated rows by a plain parse of its frames and their protobuf."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.large_build.rows import COLUMNS, checksum

SHARES = {"train": 9, "val": 1}  # in tenths
_DTYPES = {1: "<f4", 9: "<i8"}  # by TensorFlow's numbers
_ROUNDING = 0.002  # a few of float32's steps, at the largest value


def _varint(data, at):
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def _fields(message):
    """Return the values of a protobuf message's fields, in a list for each field's number."""
    fields, at = {}, 0
    while at < len(message):
        key, at = _varint(message, at)
        value, at = _varint(message, at)
        if key & 7 == 2:
            value, at = message[at : at + value], at + value
        fields.setdefault(key >> 3, []).append(value)
    return fields


def _tensors(example):
    tensors = {}
    for entry in map(_fields, _fields(_fields(example)[1][0])[1]):
        tensor = _fields(_fields(_fields(entry[2][0])[1][0])[1][0])
        shape = [_fields(axis)[1][0] for axis in _fields(tensor[2][0])[2]]
        values = np.frombuffer(tensor[4][0], _DTYPES[tensor[1][0]])
        tensors[bytes(entry[1][0]).decode()] = values.reshape(shape)
    return tensors


def _records(path):
    with open(path, "rb") as file:
        while header := file.read(12):
            length = int.from_bytes(header[:8], "little")
            frame = memoryview(file.read(length + 4))
            assert len(frame) == length + 4, f"{path} is cut short"
            yield _tensors(frame[:length])


class _Shard(NamedTuple):
    ids: np.ndarray
    checksum: int
    sums: np.ndarray  # of each column's values, and of their squares


def _read_shard(mean, std, path):
    """Undo the scaling, which must lead back to whole numbers, and sum those up."""
    ids, total, sums = [], 0, np.zeros((2, len(COLUMNS)))
    for record in _records(path):
        values = record["x"] * std
        values += mean
        whole = np.rint(values)
        values -= whole
        assert -_ROUNDING < values.min() <= values.max() < _ROUNDING, f"{path} has wrong values"
        whole = whole.astype("f8")
        ids.append(record["id"].copy())
        total += checksum(record["id"], whole)
        sums += np.ones(len(whole)) @ whole, np.einsum("ij,ij->j", whole, whole)
    return _Shard(np.concatenate(ids), total, sums)


def check(out, rows, expected, shuffled):
    """Raise `AssertionError` unless a dataset holds these rows. It keeps one bit for each."""
    scaling = json.loads((out / "manifest.json").read_text())["steps"][-1]
    mean, std = np.array(scaling["mean"]), np.array(scaling["std"])
    read = partial(_read_shard, mean.astype("f4"), std.astype("f4"))
    seen, total = np.zeros(-(-rows // 8), "u1"), 0
    for split, share in SHARES.items():
        count, falls, last, sums = 0, 0, -1, 0
        with ThreadPoolExecutor(2) as pool:
            for shard in pool.map(read, sorted(out.glob(f"{split}-*.tfrecord"))):
                ids = shard.ids
                assert 0 <= ids.min() <= ids.max() < rows, "there are ids that the input lacks"
                np.bitwise_or.at(seen, ids >> 3, (1 << (ids & 7)).astype("u1"))
                falls += np.count_nonzero(np.diff(ids, prepend=last) < 0)
                count, last = count + len(ids), ids[-1]
                total, sums = total + shard.checksum, sums + shard.sums
        assert count * 10 == rows * share, f"{split} has {count:,} of {rows:,} rows"
        if shuffled:
            assert abs(falls - count / 2) < 2 * count**0.5, f"{split} is in no random order"
        else:
            assert not falls, f"{split} isn't in the input's order"
        if split == "train":
            first, second = sums / count
            fitted = np.allclose([first, np.sqrt(second - first**2)], [mean, std], 1e-6, 0)
            assert fitted, "the values aren't scaled by the training rows"
    # There are as many rows as ids, so if none is lacking, none is repeated.
    assert int.from_bytes(seen, "little").bit_count() == rows, "rows are lost or repeated"
    assert total % 2**64 == expected, "the checksum isn't that of the input"


def program(out, rows, expected, order):
    check(Path(out), int(rows), int(expected), order == "shuffled")
