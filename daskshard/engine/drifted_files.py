"""Single files in another unit, which the distribution of all new rows together would hide."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from daskshard.core.batch import Batch, row_count, values_of
from daskshard.engine.output.checkpoints import Checkpoints
from daskshard.engine.valid_ranges import counts_name
from daskshard.planning.distances import Sizes
from daskshard.planning.drift import DriftedFiles
from daskshard.planning.survey import Survey
from daskshard.sources.base import Piece

_SAMPLE, _FEWEST = 512, 30


def note_drift(
    piece: Piece, kept: Batch, usual: Mapping[str, Sizes], checkpoints: Checkpoints
) -> None:
    """On a worker: record the fields in which a piece's kept rows are of another size."""
    if not usual or row_count(kept) < _FEWEST:
        return
    found, random = {}, np.random.default_rng(0)
    for name, sizes in usual.items():
        values = values_of(kept[name]).reshape(-1)
        if values.size > _SAMPLE:
            values = values[random.integers(values.size, size=_SAMPLE)]
        magnitudes = np.abs(values[np.isfinite(values) & (values != 0)].astype(np.float64))
        if magnitudes.size >= _FEWEST and sizes.are_far_from(size := float(np.median(magnitudes))):
            found[name] = size
    if found:
        checkpoints.save_drift(
            counts_name(piece), (str(piece.input), piece.start, piece.rows, found)
        )


def drifted_files(survey: Survey, checkpoints: Checkpoints) -> DriftedFiles:
    """On the client: return the files most of whose rows lie in such pieces."""
    rows, far = Counter[str](), Counter[tuple[str, str]]()
    for piece in survey.pieces:
        rows[str(piece.input)] += piece.rows
    files: DriftedFiles = defaultdict(dict)
    for file, _, count, found in sorted(checkpoints.load_drift(), key=lambda saved: saved[:2]):
        for name, size in found.items():
            far[name, file] += count
            if 2 * far[name, file] > rows[file]:
                files[name].setdefault(file, size)
    # Where all files are alike, the distribution of all rows tells more.
    return {name: own for name, own in files.items() if len(own) < len(rows)}
