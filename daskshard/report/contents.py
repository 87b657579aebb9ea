"""What a report knows of a dataset: its manifest, and its first rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.statistics.profile import profile_fields
from daskshard.core.storage.names import MANIFEST
from daskshard.core.storage.urls import PathLike
from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError
from daskshard.format.manifest import Manifest, StoredSplit
from daskshard.job.job import TRAIN
from daskshard.loading.dataset import Dataset, open_dataset
from daskshard.loading.reading import Reader

ROWS = 4
RECORD_BYTES = 512 * 2**20
_GENERATOR_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Contents:
    """A dataset to show. `splits` starts with the one that is trained on.

    Attributes
    ----------
    manifest
        None for a folder that the Smart Pixels generator wrote.
    rows
        The first split's first rows; if there are none, `no_rows` says why.
    """

    dataset: Dataset
    manifest: Manifest | None
    splits: dict[str, StoredSplit]
    rows: dict[str, Array]
    no_rows: str | None

    @property
    def training(self) -> str:
        return next(iter(self.splits))


def read_contents(path: PathLike) -> Contents:
    """Reads one record, or a few rows. Unlike `load`, it doesn't look for every shard."""
    dataset = _as_shown(open_dataset(path))
    manifest = (
        Manifest.find(dataset.folder) if dataset.description.file.path.endswith(MANIFEST) else None
    )
    splits = dict(sorted(dataset.splits.items(), key=lambda item: item[0] != TRAIN))
    name, split = next(iter(splits.items()))
    try:
        rows, no_rows = _first_rows(dataset, name, ROWS if manifest else _GENERATOR_ROWS), None
    except DaskshardError as error:  # the rest of the page needs no shard
        rows, no_rows = {}, str(error)
    if manifest is None:
        profiles = profile_fields(dict(rows), max(map(len, rows.values()), default=1), 0)
        splits[name] = replace(split, after={n: p.distribution() for n, p in profiles.items()})
    return Contents(dataset, manifest, splits, {n: v[:ROWS] for n, v in rows.items()}, no_rows)


def _as_shown(dataset: Dataset) -> Dataset:
    """With input fields under the names that steps gave them, and with all ragged lengths."""
    names = {name: name for name in dataset.input_fields}  # from the present name to the first
    for step in dataset.steps:
        if step.get("type") == "rename" and str(step.get("field")) in names:
            names[str(step.get("into"))] = names.pop(step["field"])

    def renamed(items: dict[str, Any]) -> dict[str, Any]:
        return {name: items[first] for name, first in names.items() if first in items}

    lengths: dict[str, str | None] = {
        name: length for name, length in dataset.format.lengths.items() if length
    }
    return replace(
        dataset,
        input_fields=renamed(dataset.input_fields),
        splits={
            n: replace(split, before=renamed(split.before)) for n, split in dataset.splits.items()
        },
        format=replace(dataset.format, lengths=lengths),
    )


def _first_rows(dataset: Dataset, name: str, most: int) -> dict[str, Array]:
    split = dataset.splits[name]
    shard, batched = split.shards[0], dataset.format.layout == "batches"
    count = min(most, split.batches.start(1) if batched else shard.rows)
    # A compressed record is larger in memory than in its file.
    row_bytes = sum(field.item_bytes for field in dataset.format.fields.values())
    held = split.batches.start(1) if batched else count
    size = held * max(row_bytes, shard.bytes / shard.rows)
    if size > RECORD_BYTES:
        raise DaskshardError(
            f"Reading them takes {size_text(size)}, and a report reads at most "
            f"{RECORD_BYTES // 2**20} MiB."
        )
    return Reader(dataset, name).read(np.arange(count))
