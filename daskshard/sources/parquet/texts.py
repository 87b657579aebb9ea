"""The decoded length of texts, which no footer tells: repeated ones are stored only once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from daskshard.sources.arrow.scan import total_length

_SAMPLED_GROUPS = 4
_SAMPLE_ROWS, _SAMPLE_BYTES = 2**20, 2**22  # of one row group, at most


def footer_guess(chunks: Sequence[Any]) -> int:
    """Return a column's bytes, if the least and the greatest text of each chunk are typical."""
    total = 0
    for chunk in chunks:
        found, guess = chunk.statistics, 0
        if found is not None and found.has_min_max and chunk.physical_type == "BYTE_ARRAY":
            guess = found.num_values * (len(found.min_raw) + len(found.max_raw)) // 2
        total += max(guess, chunk.total_uncompressed_size)
    return total


def stored_in_full(chunk: Any) -> bool:
    """Tell whether a chunk's own size is that of its texts."""
    return not any("DICTIONARY" in name or name == "DELTA_BYTE_ARRAY" for name in chunk.encodings)


def sampled_groups(chunks: Sequence[Any]) -> list[int]:
    """Return a few row groups that hold rows, from the first to the last."""
    filled = [number for number, chunk in enumerate(chunks) if chunk.num_values]
    places = np.linspace(0, len(filled) - 1, _SAMPLED_GROUPS).round().astype(int)
    return [filled[place] for place in dict.fromkeys(places.tolist())]


def mean_length(arrays: Iterable[Any]) -> float:
    """Return the mean length of the first texts in some arrays."""
    rows = length = decoded = 0
    for array in arrays:
        rows, length = rows + len(array), length + total_length(array)
        decoded += array.nbytes
        if rows >= _SAMPLE_ROWS or decoded >= _SAMPLE_BYTES:
            break
    return length / max(rows, 1)
