"""Any rows of a split, by their numbers."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Protocol, cast

import numpy as np

from daskshard.core.batch import Array, Ragged, concat, offsets_of
from daskshard.core.cuts import Cuts
from daskshard.core.schema import row_width
from daskshard.core.storage.files import Folder
from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError
from daskshard.format.batch_records import BatchCodec
from daskshard.format.damage import BadRecord
from daskshard.format.layout import Columns, Feature
from daskshard.format.manifest import Shard
from daskshard.format.row_records import RowCodec
from daskshard.format.shard import codec_of
from daskshard.loading.buffers import ALIGNMENT, Pool, address
from daskshard.loading.cache import Copies
from daskshard.loading.dataset import Dataset
from daskshard.loading.shards import ShardFile, each_request

_KEPT_RECORDS = 3
_KEPT_FOR_WINDOWS = 8  # a batch's windows start in two records, and each runs on into another
_KEPT_FOR_SAMPLES = 8  # those at the ends of all batches in the making
_WIDE_ROW = 2**14  # bytes, from which a copy for each row beats two of all rows
_LONG_ROW = 1024  # bytes, from which a copy for each row beats a mask over all values


def edges(cuts: Cuts) -> Array:
    """Return where each part starts, and where the last one ends."""
    counts, sizes = zip(*cuts.runs, strict=True)
    return offsets_of(np.repeat(sizes, counts))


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
        wide = row_width(fields) >= _WIDE_ROW
        self._copies_from_records = wide and not isinstance(codec, RowCodec)

        def records_in(folder_of: Callable[[Shard], Folder]) -> _Records:
            files = [ShardFile(folder_of(shard), shard) for shard in stored.shards]
            if isinstance(codec, RowCodec):
                return _RowRecords(files, codec, self._pool)
            return _BatchRecords(files, stored.batches, codec, self._pool, overlapping, sampled)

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
        batch = self.read_unpadded(rows)
        for name, column in batch.items():
            if isinstance(column, Ragged):
                try:
                    batch[name] = _padded(column, self._pool)
                except MemoryError:
                    raise self._too_long(name, column, rows) from None
        return cast("dict[str, Array]", batch)

    def read_unpadded(self, rows: Array) -> Columns:
        """Return each feature of the rows, a ragged field as it is stored."""
        columns = self._columns(rows)
        found = {
            f.name: columns[f.name] if f.name in columns else f.column(columns)
            for f in self._features
        }
        return cast("Columns", found)

    def _read_windows(self, rows: Array) -> dict[str, Array]:
        """Read each row once, and copy it to every place that has it."""
        distinct, places = np.unique(rows, return_inverse=True)
        if len(distinct) == rows.size or self._copies_from_records:
            batch = self.read(rows.reshape(-1))
            return {name: own.reshape(*rows.shape, *own.shape[1:]) for name, own in batch.items()}
        batch, places = self.read(distinct), places.reshape(rows.shape)
        for name, values in batch.items():
            try:
                batch[name] = self._pool.empty((*rows.shape, *values.shape[1:]), values.dtype)
            except MemoryError:
                raise self._too_large(rows.size) from None
            values.take(places, axis=0, out=batch[name], mode="clip")  # which needs no buffer
        return batch

    def _columns(self, rows: Array) -> Columns:
        try:
            columns = self._records.read(rows)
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


class _Records(Protocol):
    def read(self, rows: Array) -> Columns:
        """Return the decoded fields of these rows of a split."""


class _CachedRecords:
    """A split whose shards are fetched as they are first needed, and read from their copies."""

    def __init__(
        self, copies: Copies, shards: Sequence[Shard], in_copies: _Records, in_store: _Records
    ) -> None:
        self._copies, self._shards = copies, shards
        self._in_copies, self._in_store = in_copies, in_store
        self._first_rows = offsets_of([shard.rows for shard in shards])
        self._fetched = np.zeros(len(shards), bool)

    def read(self, rows: Array) -> Columns:
        numbers = self._first_rows.searchsorted(rows, "right") - 1
        if (new := np.unique(numbers[~self._fetched[numbers]])).size:
            self._copies.fetch([self._shards[number] for number in new])
            self._fetched[new] = True
        return self._copies.mending(
            lambda: self._in_copies.read(rows), lambda: self._in_store.read(rows)
        )


class _RowRecords:
    """A split in the `rows` layout: just the wanted records are read, and decoded together."""

    def __init__(self, files: list[ShardFile], codec: RowCodec, pool: Pool) -> None:
        self._files, self._codec, self._pool = files, codec, pool
        self._first_rows = offsets_of([file.shard.rows for file in files])

    def read(self, rows: Array) -> Columns:
        shards = self._first_rows.searchsorted(rows, "right") - 1
        stored, offsets = self._read_stored(rows, shards)
        try:
            return self._decode(stored, offsets)
        except BadRecord:
            for place, shard in enumerate(shards.tolist()):  # singly, to find whose fault it is
                with self._files[shard].blamed():
                    self._decode(stored, offsets[place : place + 2])
            raise

    def _read_stored(self, rows: Array, shards: Array) -> tuple[Array, Array]:
        """Return the bytes of the rows' records, back to back, and their offsets."""
        owners, numbers = shards.tolist(), (rows - self._first_rows[shards]).tolist()
        indexes = {shard: self._files[shard].offsets.data for shard in set(owners)}
        starts = [indexes[shard][number] for shard, number in zip(owners, numbers, strict=True)]
        stops = [indexes[shard][number + 1] for shard, number in zip(owners, numbers, strict=True)]
        offsets = offsets_of(np.subtract(stops, starts))
        stored = self._pool.take(int(offsets[-1]))
        view, places = stored.data, offsets.tolist()

        # Each run of neighbouring records in one shard is one read. A local shard is opened once
        # for all of its reads; remote reads go side by side.
        same_among_neighbours = rows - np.arange(len(rows)) + shards
        reads: dict[tuple[int, int], list[tuple[int, memoryview]]] = {}
        folder = self._files[0].folder
        local = folder.local
        for first, stop in _runs(same_among_neighbours):
            key = owners[first], 0 if local else first
            reads.setdefault(key, []).append((starts[first], view[places[first] : places[stop]]))
        each_request(folder, lambda key: self._files[key[0]].read(reads[key]), reads)
        return stored, offsets

    def _decode(self, stored: Array, offsets: Array) -> Columns:
        frames, frame_offsets = self._codec.unpack(stored, offsets, self._pool.take)
        return self._codec.decode(frames, frame_offsets, self._pool.take)


@dataclass
class _SharedRecord:
    """A record that several batches take rows from. The first to come reads it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    columns: Columns | None = None


class _BatchRecords:
    """A split in the `batches` layout: whole records are read, and the last few are kept."""

    def __init__(
        self,
        files: list[ShardFile],
        records: Cuts,
        codec: BatchCodec,
        pool: Pool,
        overlapping: bool,
        sampled: bool,
    ) -> None:
        self._files, self._codec, self._pool, self._overlapping = files, codec, pool, overlapping
        self._first_records = offsets_of([file.shard.records for file in files])
        self._first_rows = edges(records)
        kept = _KEPT_FOR_WINDOWS if overlapping else _KEPT_FOR_SAMPLES if sampled else _KEPT_RECORDS
        # Only a batch's first and last record are then shared, and the others would push them out.
        self._keeps_only_ends = sampled and not overlapping and len(records) > kept
        self._shared = functools.lru_cache(kept)(lambda record: _SharedRecord())
        # Where in its frame the last record had its largest tensor. The next is read so that
        # this place is aligned, which spares a copy of the tensor.
        self._aligned_at = 0

    def read(self, rows: Array) -> Columns:
        records = self._first_rows.searchsorted(rows, "right") - 1
        first, stop = self._first_rows[records[0] : records[0] + 2]
        if len(rows) == stop - first and np.array_equal(rows, np.arange(first, stop)):
            return self._read_record(int(records[0]))
        return self._gather(rows, records)

    def _gather(self, rows: Array, records: Array) -> Columns:
        """Copy each row out of its record."""
        dense: dict[str, Array] = {}
        ragged: dict[str, list[Ragged]] = {}
        # Records in the order of their first use, which is the order in which batches share them.
        _, first_uses, inverse = np.unique(records, return_index=True, return_inverse=True)
        order = np.argsort(first_uses[inverse], kind="stable")
        for start, stop in _runs(records[order]):
            places = order[start:stop]
            record = int(records[places[0]])
            wanted = rows[places] - self._first_rows[record]
            if self._keeps_only_ends and start > 0 and stop < len(rows):
                source = self._read_record(record)
            else:
                source = self._record_to_copy_from(record, len(wanted))
            for name, column in source.items():
                if isinstance(column, Ragged):
                    ragged.setdefault(name, []).append(column[wanted])
                    continue
                if name not in dense:  # only now has a record borne out the manifest's shape
                    dense[name] = self._pool.empty((len(rows), *column.shape[1:]), column.dtype)
                _copy_rows(column, wanted, dense[name], places)
        columns: Columns = dict(dense)
        for name, parts in ragged.items():
            joined = cast(Ragged, concat(parts))
            reordered = (np.diff(order) < 0).any()
            columns[name] = joined[np.argsort(order)] if reordered else joined
        return columns

    def _rows_in(self, record: int) -> int:
        return int(self._first_rows[record + 1] - self._first_rows[record])

    def _record_to_copy_from(self, record: int, wanted_rows: int) -> Columns:
        """Return a record's rows, and keep them if other batches will want the rest."""
        if wanted_rows >= self._rows_in(record) and not self._overlapping:
            return self._read_record(record)
        shared = self._shared(record)
        with shared.lock:
            if shared.columns is None:
                shared.columns = self._read_record(record)
            return shared.columns

    def _read_record(self, record: int) -> Columns:
        shard = int(self._first_records.searchsorted(record, "right")) - 1
        file, number = self._files[shard], record - int(self._first_records[shard])
        rows = self._rows_in(record)
        with file.blamed():
            if self._codec.format.compression == "gzip":
                allocate = functools.partial(self._pool.take, aligned_at=self._aligned_at)
                member = file.read_stored(number, number + 1, self._pool)
                frame = self._codec.unpack(member, rows, allocate)
            else:
                frame = file.read_frame(number, self._pool, self._aligned_at)
            columns = self._codec.decode(frame, rows)
            for name, column in columns.items():
                if isinstance(column, np.ndarray) and column.dtype != object:
                    columns[name] = self._aligned(column, frame)
        return columns

    def _aligned(self, tensor: Array, frame: Array) -> Array:
        """Return a tensor aligned. A small one is copied, so that it keeps no frame alive."""
        if 2 * tensor.nbytes > len(frame):
            self._aligned_at = address(tensor) - address(frame)
            if address(tensor) % ALIGNMENT == 0:
                return tensor
        return self._pool.copy(tensor)


def _runs(values: Array) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of each run of equal values."""
    changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    return pairwise([0, *changes.tolist(), len(values)])


def _copy_rows(source: Array, rows: Array, target: Array, places: Array) -> None:
    first, last = places[0], places[-1]
    if last - first + 1 == len(places):
        # In its default mode, `take` would fill a buffer of its own first.
        source.take(rows, axis=0, out=target[first : last + 1], mode="clip")
    elif source[:1].nbytes >= _WIDE_ROW:
        for place, row in zip(places.tolist(), rows.tolist(), strict=True):
            target[place] = source[row]
    else:
        target[places] = source[rows]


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
