"""Seeded 64-bit hashes, which line up keys and rows. Datasets depend on every constant here."""

from __future__ import annotations

import hashlib

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.permutation import mixed

END = 2**64 - 1
"""Lies beyond every position."""

_BLOCK = 2**15  # values at a time, so that the rounds stay in the cache
_BLOCK_BYTES = 2**24  # of texts, each padded to the longest


def positions_of(values: Array, *seed: object) -> Array:
    """Return the position of each integer or text. An integer's dtype doesn't matter."""
    digest = hashlib.blake2b(":".join(map(str, seed)).encode(), digest_size=16).digest()
    first, second = np.frombuffer(digest, "<u8")
    positions = np.empty(len(values), np.uint64)
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        words = _folded(block, first) if block.dtype == object else block.astype(np.uint64)
        positions[start : start + _BLOCK] = mixed(mixed(words + first) + second)
    return np.minimum(positions, np.uint64(END - 1), out=positions)


def _folded(texts: Array, key: np.uint64) -> Array:
    """Mix each text's length and its bytes, eight at a time, into one word."""
    lengths = np.fromiter(map(len, texts), np.uint64, len(texts))
    width = int(lengths.max()) // 8 + 1
    if len(texts) > 1 and 8 * width * len(texts) > _BLOCK_BYTES:
        return np.concatenate([_folded(half, key) for half in np.array_split(texts, 2)])
    words = texts.astype(f"S{8 * width}").view("<u8").reshape(len(texts), width)
    folded = mixed(lengths + key)
    for place in range(width):
        folded = np.where(lengths > np.uint64(8 * place), mixed(folded ^ words[:, place]), folded)
    return folded
