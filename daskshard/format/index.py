"""A shard's index: a line for each record, with its offset and its size, as DALI reads them."""

from __future__ import annotations

import functools

import numpy as np

from daskshard.core.batch import Array, offsets_of, portions
from daskshard.format.frames import FRAME_BYTES
from daskshard.format.manifest import Shard
from daskshard.format.spans import at_every_byte

INDEX_LINE_BYTES = 40  # at most

_BLOCK_BYTES = 2**17  # of lines that are parsed together, so that their numbers stay in the cache
_BLOCK_LINES = 2**14  # that are written together
_MOST_DIGITS = 16
_LOW_NIBBLES = 0x0F0F0F0F0F0F0F0F
# Keeps the values of a word's last 0 to 8 characters, if those are digits.
_LAST_DIGITS = np.array([_LOW_NIBBLES >> 8 * n << 8 * n for n in range(8, -1, -1)], np.uint64)


def index_text(sizes: Array) -> bytes:
    """Return the index of records of these sizes."""
    offsets = offsets_of(sizes)[:-1]
    return b"".join(_lines(offsets[own], sizes[own]) for own in portions(len(sizes), _BLOCK_LINES))


def _lines(offsets: Array, sizes: Array) -> bytes:
    space, line_end = np.frombuffer(b" ", np.uint8), np.frombuffer(b"\n", np.uint8)
    columns = [*_in_fours(offsets), space, *_in_fours(sizes), line_end]
    lines = np.empty(len(sizes), [(str(n), column.dtype) for n, column in enumerate(columns)])
    for number, column in enumerate(columns):
        lines[str(number)] = column
    return lines.tobytes().translate(None, b"\0")


def _in_fours(numbers: Array) -> list[Array]:
    """Return the numbers' digits in words of four, with null bytes for leading zeros."""
    words: list[Array] = []
    while not words or numbers.any():
        higher = numbers // 10**4
        words.insert(0, _four_digits().take(np.minimum(numbers, numbers - (higher - 1) * 10**4)))
        numbers = higher
    words[-1] |= ord("0") << 24  # 0 has a digit too
    return words


@functools.cache
def _four_digits() -> Array:
    """Return the words of all numbers below 10,000: without leading zeros, and then with them."""
    numbers, powers = np.arange(10**4)[:, None], np.array([1000, 100, 10, 1])
    digits = (numbers // powers % 10 + ord("0")).astype(np.uint8)
    return np.concatenate([digits * (numbers >= powers), digits]).view("<u4").reshape(-1)


def parse_index(text: bytes, shard: Shard) -> Array | None:
    """Return where each record starts and the last one ends; None if that isn't this shard's.

    The offsets are uint32 where they fit, since a loader keeps those of all its shards.
    """
    if len(text) < shard.records:  # nothing is allocated on the manifest's word alone
        return None
    offsets = np.zeros(shard.records + 1, np.uint32 if shard.bytes < 2**32 else np.int64)
    record = place = 0
    while place < len(text):
        end = text.rfind(b"\n", place, place + _BLOCK_BYTES) + 1
        if not end or (numbers := _numbers(text[place:end])) is None:
            return None
        starts, sizes = numbers[::2], numbers[1::2]
        if len(starts) != len(sizes) or record + len(sizes) > shard.records:
            return None
        stops = starts + sizes
        if starts[0] != offsets[record] or (starts[1:] != stops[:-1]).any():
            return None
        if sizes.min() < FRAME_BYTES or stops[-1] > shard.bytes:
            return None
        offsets[record + 1 : record + 1 + len(stops)] = stops
        record, place = record + len(stops), end
    return offsets if record == shard.records and offsets[-1] == shard.bytes else None


def _numbers(lines: bytes) -> Array | None:
    """Return the numbers in whole lines; None unless each is followed by one space or line end."""
    padded = np.frombuffer(bytes(_MOST_DIGITS) + lines, np.uint8)
    characters, words = padded[_MOST_DIGITS:], at_every_byte(padded, "<u8")
    ends = np.flatnonzero(characters - ord("0") > 9)
    digits, after = np.diff(ends, prepend=-1) - 1, characters[ends]
    longest = digits.max()
    if ((after != ord(" ")) & (after != ord("\n"))).any():
        return None
    if digits.min() < 1 or longest > _MOST_DIGITS:
        return None
    numbers = _eight_digits(words[8:][ends], digits)
    if longest > 8:
        numbers += _eight_digits(words[ends], digits - 8) * 10**8
    return numbers


def _eight_digits(words: Array, digits: Array) -> Array:
    """Return the number in the last `digits` characters of each word, and use the words up."""
    words &= _LAST_DIGITS.take(digits, mode="clip")
    # Each multiplication joins neighbours: digits to pairs, pairs to fours, and fours to eight.
    for bits, kept in (8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF):
        words *= np.uint64(10 ** (bits // 8) << bits | 1)
        words >>= np.uint64(bits)
        words &= np.uint64(kept)
    return words.view(np.int64)
