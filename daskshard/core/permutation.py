"""A seeded permutation that any task can work out for its own rows alone."""

from __future__ import annotations

import hashlib

import numpy as np

from daskshard.core.batch import Array

_ROUNDS = 6
_BLOCK = 1 << 15  # numbers at a time, so that the rounds stay in the cache


def permute(numbers: Array, size: int, *seed: object) -> Array:
    """Return where one permutation of `range(size)`, chosen by `seed`, sends each of `numbers`.

    A Feistel network permutes a power of two; a result past `size` goes through again until it
    is inside. Datasets depend on every constant here.
    """
    digest = hashlib.blake2b(":".join(map(str, (size, *seed))).encode(), digest_size=8 * _ROUNDS)
    keys = np.frombuffer(digest.digest(), "<u8")
    # Narrower halves have too few round functions to mix well.
    bits = max((size - 1).bit_length(), 8)
    places = numbers.astype(np.uint64)
    for start in range(0, len(places), _BLOCK):
        block = places[start : start + _BLOCK]
        outside = np.arange(len(block))
        while outside.size:
            block[outside] = moved = _feistel(block[outside], bits, keys)
            outside = outside[moved >= np.uint64(size)]
    return places.astype(np.int64)


def mixed(words: Array) -> Array:
    """Scramble uint64 in place, one to one, by SplitMix64's finalizer."""
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def _feistel(numbers: Array, bits: int, keys: Array) -> Array:
    """Permute numbers of `bits` bits, with a round for each key."""
    left_bits, right_bits = bits // 2, bits - bits // 2
    left, right = numbers >> np.uint64(right_bits), numbers & np.uint64((1 << right_bits) - 1)
    for key in keys:
        word = (right + key) * np.uint64(0xBF58476D1CE4E5B9)  # the multipliers of SplitMix64
        word ^= word >> np.uint64(31)
        word *= np.uint64(0x94D049BB133111EB)
        left, right = right, left ^ (word >> np.uint64(64 - left_bits))
        left_bits, right_bits = right_bits, left_bits
    return np.asarray((left << np.uint64(right_bits)) | right)
