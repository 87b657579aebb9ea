"""The Snappy kernel gives what Arrow's codec gives, and never writes outside its room."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskshard.sources.parquet.sparse_pages.bytes import SLACK
from daskshard.sources.parquet.sparse_pages.snappy import decompress

GUARD = 64


def ours(stored, size):
    """Return the decompressed bytes, or None if they are refused."""
    first, stop = len(stored), len(stored) + size
    memory = np.full(stop + SLACK + GUARD, 0xEE, np.uint8)
    memory[:first] = np.frombuffer(stored, np.uint8)
    try:
        decompress(memory[:-GUARD], np.array([[0, first, first, stop]]))
    except (ValueError, IndexError):
        return None
    finally:
        assert (memory[:first].tobytes(), set(memory[-GUARD:])) == (stored, {0xEE})
    return memory[first:stop].tobytes()


def arrows(stored, size):
    try:
        return pa.decompress(stored, size, "snappy", asbytes=True)
    except OSError:
        return None


@given(st.lists(st.tuples(st.binary(max_size=40), st.integers(1, 50)), max_size=8))
def test_repeats_of_any_period_come_back(runs):
    content = b"".join(part * count for part, count in runs)
    assert ours(pa.compress(content, "snappy", asbytes=True), len(content)) == content


@pytest.mark.parametrize("size", [60, 61, 256, 257, 70_000])
def test_long_literals_come_back(size):
    content = np.random.default_rng(0).bytes(size)
    assert ours(pa.compress(content, "snappy", asbytes=True), size) == content


def test_the_widest_lengths_and_distances_are_read():
    literals = b"\xf8\x01\x00\x00ab" + b"\xfc\x00\x00\x00\x00c"
    stored = b"\x08" + literals + b"\x13\x03\x00\x00\x00"
    assert ours(stored, 8) == arrows(stored, 8) == b"abcabcab"


def test_damage_is_refused_or_read_as_arrow_reads_it():
    random = np.random.default_rng(0)
    content = random.normal(size=60).round(1).tobytes() + bytes(100) + random.bytes(90)
    sound, refused = pa.compress(content, "snappy", asbytes=True), 0
    for _ in range(3000):
        damaged = bytearray(sound[: len(sound) - random.choice([0, 0, 0, 1, 7])])
        damaged[random.integers(2, len(damaged))] = random.integers(256)
        found = ours(bytes(damaged), len(content))
        assert found == arrows(bytes(damaged), len(content))
        refused += found is None
    assert 0 < refused < 3000
