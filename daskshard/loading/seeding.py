"""Seeded random streams, each with a key of its own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from daskshard.core.batch import Array

# The constants of NumPy's SeedSequence, whose results NumPy promises to keep.
_POOL_WORDS = 4
_MIX_START, _MIX_STEP = 0x43B0D7E5, 0x931E8875
_STATE_START, _STATE_STEP = 0x8B51F9DD, 0x58F38DED
_LEFT, _RIGHT = np.uint32(0xCA01F9DD), np.uint32(0x4973F715)
_WARM_UP = 12  # numbers that SFC64 discards once it is seeded


def generator(seed: int, *key: int) -> np.random.Generator:
    """Return the random stream that belongs to a seed and a key, and to no other."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))


def generators(numbers: Array, seed: int, *key: int) -> Iterator[np.random.Generator]:
    """Yield ``generator(seed, *key, number)`` for each number below 2**32, but sooner.

    It is one object, which starts anew for each number.
    """
    rng = generator(seed, *key)
    bits: Any = rng.bit_generator
    fresh = bits.state
    for state in _first_states(bits.seed_seq.pool, numbers, seed, *key).tolist():
        fresh["state"]["state"] = state
        bits.state = fresh
        bits.random_raw(_WARM_UP, output=False)
        yield rng


def _first_states(pool: Array, numbers: Array, seed: int, *key: int) -> Array:
    """Mix each number into the pool of the key's SeedSequence, and seed SFC64 from the results."""
    words = max(_POOL_WORDS, _words(seed)) + sum(map(_words, key))
    last = numbers.astype(np.uint32)[:, None]
    hashed = _hashed(last, _MIX_START, _MIX_STEP, _POOL_WORDS * words, _POOL_WORDS)
    pools = _folded(_LEFT * pool - _RIGHT * hashed)
    halves = _hashed(pools[:, [0, 1, 2, 3, 0, 1]], _STATE_START, _STATE_STEP, 0, 6)
    counters = np.ones((len(numbers), 1), np.uint64)
    return np.hstack([np.ascontiguousarray(halves, "<u4").view("<u8"), counters])


def _words(number: int) -> int:
    return max(1, (int(number).bit_length() + 31) // 32)


def _hashed(values: Array, start: int, step: int, earlier: int, count: int) -> Array:
    """Hash `count` columns, with the constants that come after those of `earlier` hashes."""
    powers = range(earlier, earlier + count + 1)
    constants = np.array([start * pow(step, n, 2**32) % 2**32 for n in powers], np.uint32)
    return _folded((values ^ constants[:-1]) * constants[1:])


def _folded(words: Array) -> Array:
    return words ^ words >> np.uint32(16)
