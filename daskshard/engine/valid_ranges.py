"""Values that their own file calls invalid. They are counted as they are read, and kept."""

from __future__ import annotations

import hashlib
from collections import Counter

import numpy as np

from daskshard.core.batch import Batch, Column, values_of
from daskshard.core.meaning.meaning import Meaning, range_text
from daskshard.core.missing import missing_values
from daskshard.core.wording import counted, listing
from daskshard.engine.output.checkpoints import Checkpoints
from daskshard.planning.survey import Survey
from daskshard.sources.base import Piece


def count_invalid(piece: Piece, batch: Batch, checkpoints: Checkpoints) -> None:
    """On a worker: record a piece's values outside their valid range, however often it is read."""
    found = {
        name: (count, range_text(meaning))
        for name, meaning in piece.input.valid_ranges.items()
        if (count := _outside(batch[name], meaning))
    }
    if found:
        checkpoints.save_invalid(counts_name(piece), (str(piece.input), piece.start, found))


def counts_name(piece: Piece) -> str:
    """Return the name under which a piece's counts are saved."""
    place = repr((piece.input.versions(), piece.start, piece.stop))
    return hashlib.sha256(place.encode()).hexdigest()[:32]


def _outside(column: Column, meaning: Meaning) -> int:
    assert meaning.valid_range is not None
    values, (low, high) = values_of(column), meaning.valid_range
    outside = np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        if low is not None:
            outside |= values < low
        if high is not None:
            outside |= values > high
        if not outside.any():
            return 0
        for number in meaning.missing:
            outside &= values != number
    if (fillers := missing_values(column)) is not None and fillers.shape == outside.shape:
        outside &= ~fillers
    return int(np.count_nonzero(outside))


def warn_of_invalid(survey: Survey, checkpoints: Checkpoints) -> list[str]:
    """On the client, once all rows are read: return a warning of all that was counted."""
    if not any(piece.input.valid_ranges for piece in survey.pieces):
        return []
    counts, ranges, files = Counter[str](), dict[str, str](), dict[str, None]()
    for file, _, found in sorted(checkpoints.load_invalid(), key=lambda saved: saved[:2]):
        files[file] = None
        for name, (count, text) in found.items():
            counts[name] += count
            ranges.setdefault(name, text)
    if not counts:
        return []
    fields = listing(
        f"{counted(n, 'value')} of {name!r} ({ranges[name]})" for name, n in counts.items()
    )
    return [
        f"{listing(files, 3)}: some values lie outside the valid range that the file declares: "
        f"{fields}. They are kept as numbers. If they aren't real, declare them as the "
        "`missing_value`, or limit them with a Clip step's `minimum` and `maximum`."
    ]
