"""Fields of one number a row, for a whole split: what an order needs to know of each row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.cuts import Cuts, fill
from daskshard.core.schema import row_width
from daskshard.format.columns import read_columns
from daskshard.loading.dataset import Dataset
from daskshard.loading.reading import Reader

_BLOCK_BYTES = 8 * 2**20


def read_scalars(dataset: Dataset, split: str, names: Sequence[str]) -> dict[str, Array]:
    """Return these loaded fields: from beside the shards if all are there, or else from within."""
    if set(names) <= set(dataset.manifest.side_fields):
        parts = dataset.beside_shards(split, read_columns)
    else:
        features = [f for f in dataset.format.loaded_features() if f.name in names]
        reader = Reader(dataset, split, features)
        # Copied, since a field may lie in the memory of its whole record.
        batches = map(reader.read, _blocks(dataset, split))
        parts = [{name: np.array(batch[name]) for name in names} for batch in batches]
    return {name: np.concatenate([part[name] for part in parts]) for name in names}


def _blocks(dataset: Dataset, split: str) -> Iterator[Array]:
    """Yield all of a split's rows in order, in blocks that read each record once."""
    stored = dataset.splits[split]
    blocks = stored.batches
    if dataset.format.layout == "rows":  # where a planned batch may be too small to read quickly
        least = row_width(dataset.format.fields)  # a compressed row is larger in memory
        runs: list[tuple[int, int]] = []
        for shard in stored.shards:
            row_bytes = max(least, shard.bytes // shard.rows)
            runs += fill(shard.rows, max(1, _BLOCK_BYTES // row_bytes)).runs
        blocks = Cuts(tuple(runs))
    return (np.arange(start, stop) for start, stop in blocks)
