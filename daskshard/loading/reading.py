"""Any rows of a split, by their numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import cast

import numpy as np

from daskshard.core.batch import Array, Ragged, offsets_of
from daskshard.core.schema import row_width
from daskshard.core.storage.files import Folder
from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError
from daskshard.format.layout import Columns, Feature
from daskshard.format.manifest import Shard
from daskshard.format.row_records import RowCodec
from daskshard.format.shard import codec_of
from daskshard.loading.buffers import Pool
from daskshard.loading.cache import Copies
from daskshard.loading.dataset import Dataset
from daskshard.loading.records import WIDE_ROW, BatchRecords, Records, RowRecords
from daskshard.loading.shards import ShardFile
from daskshard.loading.stored import StoredRecords

_LONG_ROW = 1024  # bytes, from which a copy for each row beats a mask over all values


class Reader:
    """Reads one split, from any number of threads of one process.

    It decodes just the `features`: by default, all that a batch can have. With `overlapping`,
    neighbouring batches are expected to share rows, as windows do. With `sampled`, each is
    expected to take a few rows from many records.
    """

    def __init__(
        self,
        dataset: Dataset,
        split: str,
        features: Sequence[Feature] | None = None,
        *,
        overlapping: bool = False,
        sampled: bool = False,
    ) -> None:
        self._description, self._pool = dataset.description, Pool()
        self._folder, self._cached = dataset.folder, dataset.copies is not None
        self._features = features or dataset.format.loaded_features()
        fields = {feature.name: feature.field for feature in self._features}
        codec, stored = codec_of(dataset.format, fields), dataset.splits[split]
        wide = row_width(fields) >= WIDE_ROW
        self._copies_from_records = wide and not isinstance(codec, RowCodec)

        def records_in(folder_of: Callable[[Shard], Folder]) -> Records:
            files = [ShardFile(folder_of(shard), shard) for shard in stored.shards]
            shards = StoredRecords(files, self._pool)
            if isinstance(codec, RowCodec):
                return RowRecords(shards, codec, self._pool)
            return BatchRecords(shards, stored.batches, codec, self._pool, overlapping, sampled)

        self._records = records_in(lambda shard: dataset.folder)
        if copies := dataset.copies:
            in_copies = records_in(copies.folder_of)
            self._records = _CachedRecords(copies, stored.shards, in_copies, self._records)

    def read(self, rows: Array) -> dict[str, Array]:
        """Return the rows in the order given, padded, in arrays that nothing else refers to.

        `rows` may have two axes, as windows do. Every field then starts with those.
        """
        if rows.ndim > 1:
            return self._read_windows(rows)
        return self._pad(self.read_unpadded(rows), rows)

    def read_together(
        self, batches: list[Array], most_bytes: float
    ) -> list[Callable[[], dict[str, Array]]]:
        """Read several batches' rows at once. Each function then gives what `read` would.

        A field's batches are parts of one array. Several of windows must have no ragged field.
        Raise `OverLimit` in place of taking much over `most_bytes` for rows of varying size.
        """
        rows = np.concatenate(batches)
        read = self._read_windows if rows.ndim > 1 else self.read_unpadded
        columns = read(rows, most_bytes)

        def part(start: int, stop: int) -> dict[str, Array]:
            batch: Columns = {name: column[start:stop] for name, column in columns.items()}
            return self._pad(batch, rows[start:stop])

        bounds = accumulate(map(len, batches), initial=0)
        return [partial(part, start, stop) for start, stop in pairwise(bounds)]

    def _pad(self, batch: Columns, rows: Array) -> dict[str, Array]:
        for name, column in batch.items():
            if isinstance(column, Ragged):
                try:
                    batch[name] = _padded(column, self._pool)
                except MemoryError:
                    raise self._too_long(name, column, rows) from None
        return cast("dict[str, Array]", batch)

    def read_unpadded(self, rows: Array, most_bytes: float = math.inf) -> Columns:
        """Return each feature of the rows, a ragged field as it is stored."""
        columns = self._columns(rows, most_bytes)
        found = {
            f.name: columns[f.name] if f.name in columns else f.column(columns)
            for f in self._features
        }
        return cast("Columns", found)

    def _read_windows(self, rows: Array, most_bytes: float = math.inf) -> dict[str, Array]:
        """Read each row once, and copy it to every place that has it."""
        distinct, places = np.unique(rows, return_inverse=True)
        if len(distinct) == rows.size or self._copies_from_records:
            batch = self._pad(self.read_unpadded(rows.reshape(-1), most_bytes), rows.reshape(-1))
            return {name: own.reshape(*rows.shape, *own.shape[1:]) for name, own in batch.items()}
        batch = self._pad(self.read_unpadded(distinct, most_bytes), distinct)
        places = places.reshape(rows.shape)
        for name, values in batch.items():
            try:
                batch[name] = self._pool.empty((*rows.shape, *values.shape[1:]), values.dtype)
            except MemoryError:
                raise self._too_large(rows.size) from None
            values.take(places, axis=0, out=batch[name], mode="clip")  # which needs no buffer
        return batch

    def _columns(self, rows: Array, most_bytes: float) -> Columns:
        try:
            columns = self._records.read(rows, most_bytes)
        except DaskshardError:
            self._description.check()  # a shard that is being replaced isn't damaged
            raise
        except MemoryError:
            raise self._too_large(len(rows)) from None
        if not self._cached:  # a copy is known by its content, whatever happens to the store
            self._description.check()
        return columns

    def _too_large(self, rows: int) -> DaskshardError:
        return DaskshardError(
            f"{self._folder}: a batch of {rows:,} rows is too large for this process. "
            "Give it more memory, or load with a smaller batch_size."
        )

    def _too_long(self, name: str, column: Ragged, rows: Array) -> DaskshardError:
        place = int(column.lengths.argmax())
        longest = int(column.lengths[place])
        size = len(rows) * longest * column.values[:1].nbytes
        return DaskshardError(
            f"{self._folder}: {name!r} has length {longest:,} in row {rows[place]:,} of the split. "
            f"Padding a batch of {len(rows):,} rows to that takes {size_text(size)}, too much for "
            "this process. Load with a smaller batch_size, or cut long rows in the build."
        )


class _CachedRecords:
    """A split whose shards are fetched as they are first needed, and read from their copies."""

    def __init__(
        self, copies: Copies, shards: Sequence[Shard], in_copies: Records, in_store: Records
    ) -> None:
        self._copies, self._shards = copies, shards
        self._in_copies, self._in_store = in_copies, in_store
        self._first_rows = offsets_of([shard.rows for shard in shards])
        self._fetched = np.zeros(len(shards), bool)

    def read(self, rows: Array, most_bytes: float) -> Columns:
        numbers = self._first_rows.searchsorted(rows, "right") - 1
        if (new := np.unique(numbers[~self._fetched[numbers]])).size:
            self._copies.fetch([self._shards[number] for number in new])
            self._fetched[new] = True
        return self._copies.mending(
            partial(self._in_copies.read, rows, most_bytes),
            partial(self._in_store.read, rows, most_bytes),
        )


def _padded(column: Ragged, pool: Pool) -> Array:
    """Return ragged rows filled up to the longest, with zeros or empty text."""
    values, lengths = column.values, column.lengths
    longest = int(lengths.max())
    padded = pool.empty((len(column), longest, *values.shape[1:]), values.dtype)
    padding = b"" if values.dtype == object else 0
    if values.nbytes < _LONG_ROW * len(column):
        padded[...] = padding
        padded[np.arange(longest) < lengths[:, None]] = values
        return padded
    for row, (start, stop) in enumerate(pairwise(column.offsets.tolist())):
        padded[row, : stop - start] = values[start:stop]
        padded[row, stop - start :] = padding
    return padded
