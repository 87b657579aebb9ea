"""One pass over the shards, for all that the manifest can't tell: channels, keys and copies."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast

import numpy as np

from daskshard.core.batch import Array, Ragged, concat
from daskshard.core.schema import row_width
from daskshard.core.wording import size_text
from daskshard.display.progress import Progress
from daskshard.errors import DaskshardError
from daskshard.loading.dataset import Dataset
from daskshard.loading.reading import Reader
from daskshard.report.fingerprints import blank_rows, fingerprints_of

RECORD_BYTES = 512 * 2**20
READ_BYTES, READ_ROWS = 2**30, 4_000_000
SAMPLED_BYTES, SAMPLED_ROWS = 64 * 2**20, 50_000
_BLOCK_BYTES, _BLOCK_ROWS = 4 * 2**20, 2**15
_BLOCK_BYTES_A_FIELD = 2**14  # each field of a block costs some calls, however few its rows
_LEAST_VALUE_BYTES = 4  # a sampled byte becomes a float too

Columns: TypeAlias = "dict[str, Array | Ragged]"


@dataclass(frozen=True, eq=False)
class Scanned:
    """What was read of one split.

    Attributes
    ----------
    rows
        How many of its rows were read: all, or blocks that are spread evenly over it.
    sample
        Every field of some of those rows, drawn at random and in their order.
    columns
        Some small fields of all rows that were read.
    fingerprints
        For each row that was read and isn't blank, a hash of each set of compared fields.
    """

    rows: int
    sample: Columns
    columns: dict[str, Array]
    fingerprints: Array

    @property
    def sampled_rows(self) -> int:
        return len(next(iter(self.sample.values())))

    @classmethod
    def joined(cls, parts: Sequence[Scanned]) -> Scanned:
        """Return several as one, row after row."""
        first = parts[0]
        return cls(
            sum(part.rows for part in parts),
            cast(Columns, {name: concat([p.sample[name] for p in parts]) for name in first.sample}),
            {name: np.concatenate([p.columns[name] for p in parts]) for name in first.columns},
            np.concatenate([part.fingerprints for part in parts]),
        )


def scan(
    dataset: Dataset, kept: Collection[str], compared: Sequence[Sequence[str]], progress: Progress
) -> dict[str, Scanned]:
    """Read each split. All rows of the `kept` fields stay, and the `compared` sets are hashed."""
    splits = dataset.splits
    all_bytes = sum(split.rows * _row_bytes(dataset, name) for name, split in splits.items())
    all_rows = sum(split.rows for split in splits.values())
    share = min(1, READ_BYTES / all_bytes, READ_ROWS / all_rows)
    blocks = {name: _blocks(dataset, name, share) for name in splits}
    progress.begin("read", sum(len(block) for own in blocks.values() for block in own), "rows")
    found = {name: _scan(dataset, name, blocks[name], kept, compared, progress) for name in splits}
    progress.end()
    return found


def _scan(
    dataset: Dataset,
    split: str,
    blocks: list[range],
    kept: Collection[str],
    compared: Sequence[Sequence[str]],
    progress: Progress,
) -> Scanned:
    require_small(dataset, split, max(map(len, blocks)))
    features = [feature for feature in dataset.format.features() if feature.lengths_of is None]
    reader, rows = Reader(dataset, split, features), sum(map(len, blocks))
    drawn = np.sort(
        np.random.default_rng(0).choice(rows, min(rows, _sampled(dataset, split)), False)
    )
    parts = []
    for block in blocks:
        batch = reader.read_unpadded(np.arange(block.start, block.stop))
        own, drawn = drawn[drawn < len(block)], drawn[drawn >= len(block)] - len(block)
        fingerprints = np.zeros((0, 0), np.uint64)
        if sets := [[batch[name] for name in names] for names in compared]:
            fingerprints = np.stack(list(map(fingerprints_of, sets)), 1)[~blank_rows(sets[0])]
        sample = {name: column[own] for name, column in batch.items()}
        columns = {name: np.array(batch[name]).reshape(len(block)) for name in kept}
        parts.append(Scanned(len(block), sample, columns, fingerprints))
        progress.advance("read", (split, block.start), len(block), units=len(block))
    return Scanned.joined(parts)


def _blocks(dataset: Dataset, split: str, share: float) -> list[range]:
    """Return runs of whole records, spread evenly, that hold about a share of a split's rows."""
    stored, format = dataset.splits[split], dataset.format
    block_bytes = max(_BLOCK_BYTES, _BLOCK_BYTES_A_FIELD * len(format.fields))
    size = max(1, min(_BLOCK_ROWS, int(block_bytes / _row_bytes(dataset, split))))
    in_batches = format.layout == "batches"
    if in_batches:
        size = max(size, stored.batches.largest)
    count = math.ceil(stored.rows / size)
    read = math.ceil(count * share)

    def start_of(number: int) -> int:
        row = min(number * size, stored.rows)
        return stored.batches.start(stored.batches.part_at(row)) if in_batches else row

    numbers = ((2 * place + 1) * count // (2 * read) for place in range(read))
    return list(filter(None, (range(start_of(n), start_of(n + 1)) for n in numbers)))


def _sampled(dataset: Dataset, split: str) -> int:
    """Return how many rows of a split its sample has room for."""
    values = sum(math.prod(field.item_shape) for field in dataset.format.fields.values())
    row_bytes = max(_row_bytes(dataset, split), _LEAST_VALUE_BYTES * values)
    return max(1, min(SAMPLED_ROWS, int(SAMPLED_BYTES / len(dataset.splits) / row_bytes)))


def _row_bytes(dataset: Dataset, split: str) -> float:
    shard = dataset.splits[split].shards[0]
    # A compressed record is larger in memory than in its file.
    return max(row_width(dataset.format.fields), shard.bytes / shard.rows)


def require_small(dataset: Dataset, split: str, rows: int) -> None:
    """Raise if so many rows of a split are more than a report reads at once."""
    if (size := rows * _row_bytes(dataset, split)) > RECORD_BYTES:
        raise DaskshardError(
            f"Reading them takes {size_text(size)}, and a report reads at most "
            f"{RECORD_BYTES // 2**20} MiB at once. Build with smaller batches."
        )
