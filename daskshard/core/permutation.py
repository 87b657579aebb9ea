"""A seeded permutation that any task can work out for its own rows alone."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.blocks import blocks_of

_ROUNDS = 6
_MOST_TABLE_BITS = 16  # a larger table of a round's results would miss the cache

_Round = Callable[[Array], Array]


def permute(numbers: Array, size: int, *seed: object) -> Array:
    """Return where one permutation of `range(size)`, chosen by `seed`, sends each of `numbers`.

    A Feistel network permutes a power of two; a result past `size` goes through again until it
    is inside. Datasets depend on every constant here.
    """
    digest = hashlib.blake2b(":".join(map(str, (size, *seed))).encode(), digest_size=8 * _ROUNDS)
    keys = np.frombuffer(digest.digest(), "<u8")
    # Narrower halves have too few round functions to mix well.
    bits = max((size - 1).bit_length(), 8)
    rounds = _rounds(keys, bits, len(numbers))
    places = _feistel(numbers.astype(np.int64), bits, rounds)
    outside = np.flatnonzero(places >= size)
    while outside.size:
        places[outside] = moved = _feistel(places[outside], bits, rounds)
        outside = outside[np.flatnonzero(moved >= size)]
    return places


def sorting_order(keys: Array) -> Array:
    """Return the stable `argsort` of int64 keys that aren't negative."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    # Sorting values is several times quicker, so each key carries its place in its last bits.
    order = keys << bits
    order |= np.arange(len(keys))
    order.sort()
    order &= (1 << bits) - 1
    return order


def mixed(words: Array) -> Array:
    """Scramble uint64 in place, one to one, by SplitMix64's finalizer."""
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def _rounds(keys: Array, bits: int, count: int) -> list[_Round]:
    """Return each round's function. For `count` numbers, it may pay to look its results up."""
    halves = bits // 2, bits - bits // 2
    rounds: list[_Round] = [
        functools.partial(_scrambled, key=key, bits=halves[number % 2])
        for number, key in enumerate(keys)
    ]
    if halves[1] > _MOST_TABLE_BITS or count < 1 << halves[1]:
        return rounds
    every_half = np.arange(1 << halves[1])
    # No index needs the wrapping, but it is quicker than a check.
    return [functools.partial(own(every_half).take, mode="wrap") for own in rounds]


def _scrambled(half: Array, key: np.uint64, bits: int) -> Array:
    word = half.view(np.uint64) + key
    word *= np.uint64(0xBF58476D1CE4E5B9)  # the multipliers of SplitMix64
    word ^= word >> np.uint64(31)
    word *= np.uint64(0x94D049BB133111EB)
    word >>= np.uint64(64 - bits)
    return word.view(np.int64)


def _feistel(numbers: Array, bits: int, rounds: list[_Round]) -> Array:
    """Permute int64 of `bits` bits in place, by an even number of rounds."""
    right_bits = bits - bits // 2
    for block in blocks_of(numbers):
        left, right = block >> right_bits, block & ((1 << right_bits) - 1)
        for scramble in rounds:
            left ^= scramble(right)
            left, right = right, left
        np.bitwise_or(left << right_bits, right, out=block)
    return numbers
