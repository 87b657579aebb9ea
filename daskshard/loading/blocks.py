"""All of a split's rows in order, a little at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from daskshard.core.batch import Array, Ragged
from daskshard.core.cuts import Cuts, fill
from daskshard.core.schema import row_width
from daskshard.display.progress import Progress
from daskshard.format.layout import Feature
from daskshard.loading.dataset import Dataset
from daskshard.loading.reading import Reader

_BLOCK_BYTES = 8 * 2**20


def blocks_of(dataset: Dataset, split: str) -> Cuts:
    """Cut a split's rows into blocks that read each record once."""
    stored = dataset.splits[split]
    if dataset.format.layout == "batches":
        return stored.batches
    # A planned batch may be too small to read quickly.
    least = row_width(dataset.format.fields)  # a compressed row is larger in memory
    runs: list[tuple[int, int]] = []
    for shard in stored.shards:
        row_bytes = max(1, least, shard.bytes // shard.rows)
        runs += fill(shard.rows, max(1, _BLOCK_BYTES // row_bytes)).runs
    return Cuts(tuple(runs))


def read_blocks(
    dataset: Dataset,
    split: str,
    features: Sequence[Feature],
    progress: Progress | None = None,
    stage: str = "read",
) -> Iterator[dict[str, Array | Ragged]]:
    """Yield some features of each block. Nothing is padded, so a long row costs only its size."""
    reader, progress = Reader(dataset, split, features), progress or Progress()
    progress.begin(stage, dataset.splits[split].rows, "rows")
    for start, stop in blocks_of(dataset, split):
        yield reader.read_unpadded(np.arange(start, stop))
        progress.stages[stage].done = progress.stages[stage].rows = stop
        progress.changed()
    progress.end()
