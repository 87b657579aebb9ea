"""Fields of one number a row, for a whole split: what an order needs to know of each row."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from daskshard.core.batch import Array
from daskshard.format.columns import read_columns
from daskshard.loading.blocks import read_blocks
from daskshard.loading.dataset import Dataset


def read_scalars(dataset: Dataset, split: str, names: Sequence[str]) -> dict[str, Array]:
    """Return these loaded fields: from beside the shards if all are there, or else from within."""
    if set(names) <= set(dataset.manifest.side_fields):
        parts = dataset.beside_shards(split, read_columns)
    else:
        features = [f for f in dataset.format.loaded_features() if f.name in names]
        # Copied, since a field may lie in the memory of its whole record.
        blocks = read_blocks(dataset, split, features)
        parts = [{name: np.array(block[name]) for name in names} for block in blocks]
    return {name: np.concatenate([part[name] for part in parts]) for name in names}
