"""Any rows of a split, by their numbers."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import cast

import numpy as np

from daskshard.core.batch import Array, Ragged, concat, offsets_of
from daskshard.core.cuts import Cuts
from daskshard.errors import DaskshardError
from daskshard.format.decode_batches import decode_batch
from daskshard.format.protobuf import BadRecord
from daskshard.format.wire import FOOTER_BYTES, HEADER_BYTES
from daskshard.loading.buffers import ALIGNMENT, Pool, address
from daskshard.loading.dataset import Dataset
from daskshard.loading.shards import (
    Columns,
    ShardFile,
    each_request,
    largest_frame,
    rows_of,
    unpack,
)

_KEPT_RECORDS = 3


def edges(cuts: Cuts) -> Array:
    counts, sizes = zip(*cuts.runs, strict=True)
    return offsets_of(np.repeat(sizes, counts))


def _runs(values: Array) -> Iterator[tuple[int, int]]:
    """The start and stop of each run of equal values."""
    return pairwise([0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)])


@dataclass
class _Shared:
    """A record that several batches take rows from. The first to come reads it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    columns: Columns | None = None


class Reader:
    """Reads one split, from any number of threads of one process."""

    def __init__(self, dataset: Dataset, split: str) -> None:
        stored = dataset.splits[split]
        self._seal, self._format = dataset.description, dataset.format
        self._files = [ShardFile(dataset.folder, shard) for shard in stored.shards]
        self._first_records = offsets_of([shard.records for shard in stored.shards])
        self._first_rows = edges(stored.batches)
        self._pool = Pool()
        self._shared = functools.lru_cache(_KEPT_RECORDS)(lambda record: _Shared())
        self._skew = 0  # where in its frame the last record had its largest tensor

    def read(self, rows: Array) -> dict[str, Array]:
        """The rows in the order given, padded, in arrays that nothing else refers to."""
        try:
            read = self._from_rows if self._format.layout == "rows" else self._from_batches
            columns = read(rows)
        except DaskshardError:
            self._seal.check()  # a shard that is being replaced isn't damaged
            raise
        self._seal.check()
        batch = {}
        for name, column in columns.items():
            batch[name] = self._padded(column) if isinstance(column, Ragged) else column
            if isinstance(column, Ragged) and self._format.gives_lengths(name):
                batch[self._format.length_name(name)] = column.lengths.astype(np.int32)
        return batch

    def _padded(self, column: Ragged) -> Array:
        values, lengths = column.values, column.lengths
        shape = (len(column), int(lengths.max()), *values.shape[1:])
        padded, blank = self._pool.empty(shape, values.dtype), b"" if values.dtype == object else 0
        if values.nbytes < 1024 * len(column):
            padded[...] = blank
            padded[np.arange(shape[1]) < lengths[:, None]] = values
            return padded
        for row, (start, stop) in enumerate(pairwise(column.offsets.tolist())):
            padded[row, : stop - start] = values[start:stop]
            padded[row, stop - start :] = blank
        return padded

    def _from_rows(self, rows: Array) -> Columns:
        shards = self._first_records.searchsorted(rows, "right") - 1
        owners, local = shards.tolist(), (rows - self._first_records[shards]).tolist()
        indexes = {shard: self._files[shard].offsets.data for shard in set(owners)}
        starts = [indexes[shard][record] for shard, record in zip(owners, local, strict=True)]
        stops = [indexes[shard][record + 1] for shard, record in zip(owners, local, strict=True)]
        offsets = offsets_of(np.subtract(stops, starts))
        stored = self._pool.take(int(offsets[-1]))
        view, places, folder = stored.data, offsets.tolist(), self._files[0].folder

        # Each run of neighbouring records in one shard is one read. A local shard is opened once
        # for all of its reads; remote reads go side by side.
        reads: dict[tuple[int, int], list[tuple[int, memoryview]]] = {}
        local_disk = folder.local
        for first, stop in _runs(rows - np.arange(len(rows)) + shards):
            key = owners[first], 0 if local_disk else first
            reads.setdefault(key, []).append((starts[first], view[places[first] : places[stop]]))
        each_request(folder, lambda key: self._files[key[0]].read(reads[key]), reads)
        try:
            return rows_of(stored, offsets, self._format, self._pool)
        except BadRecord:
            for row, shard in enumerate(owners):  # one at a time, to find whose fault it is
                with self._files[shard].blamed():
                    rows_of(stored, offsets[row : row + 2], self._format, self._pool)
            raise

    def _from_batches(self, rows: Array) -> Columns:
        records = self._first_rows.searchsorted(rows, "right") - 1
        first, stop = self._first_rows[records[0] : records[0] + 2]
        if len(rows) == stop - first and np.array_equal(rows, np.arange(first, stop)):
            return self._whole(int(records[0]))
        fields = self._format.fields
        columns: Columns = {}
        ragged: dict[str, list[Ragged]] = {name: [] for name in fields if fields[name].ragged}
        # Records in the order of their first use, which is the order in which batches share them.
        _, firsts, inverse = np.unique(records, return_index=True, return_inverse=True)
        order = np.argsort(firsts[inverse], kind="stable")
        for start, stop in _runs(records[order]):
            places = order[start:stop]
            record = int(records[places[0]])
            local = rows[places] - self._first_rows[record]
            for name, column in self._part(record, len(local)).items():
                if isinstance(column, Ragged):
                    ragged[name].append(column[local])
                    continue
                if name not in columns:
                    columns[name] = self._pool.empty((len(rows), *column.shape[1:]), column.dtype)
                _copy_rows(column, local, np.asarray(columns[name]), places)
        for name, parts in ragged.items():
            joined = cast(Ragged, concat(parts))
            columns[name] = joined[np.argsort(order)] if (np.diff(order) < 0).any() else joined
        return {name: columns[name] for name in fields}

    def _part(self, record: int, rows: int) -> Columns:
        """A record that `rows` rows are to be copied from."""
        if rows >= self._first_rows[record + 1] - self._first_rows[record]:
            return self._whole(record)
        shared = self._shared(record)
        with shared.lock:
            if shared.columns is None:
                shared.columns = self._whole(record)
            return shared.columns

    def _whole(self, record: int) -> Columns:
        shard = int(self._first_records.searchsorted(record, "right")) - 1
        file, number = self._files[shard], record - int(self._first_records[shard])
        rows = int(self._first_rows[record + 1] - self._first_rows[record])
        with file.blamed():
            if self._format.compression == "gzip":
                start, stop = file.offsets[number : number + 2].tolist()
                member = self._pool.take(stop - start).data
                file.read([(start, member)])
                frame = unpack(member, largest_frame(self._format, rows), self._pool, self._skew)
            else:
                frame = file.read_record(number, self._pool, self._skew)
            columns = decode_batch(frame.data[HEADER_BYTES:-FOOTER_BYTES], self._format, rows)
            for name, column in columns.items():
                if isinstance(column, np.ndarray) and column.dtype != object:
                    columns[name] = self._settled(column, frame)
        return columns

    def _settled(self, tensor: Array, frame: Array) -> Array:
        """An aligned tensor. A small one is copied, so that keeping it keeps no record alive."""
        if 2 * tensor.nbytes > len(frame):
            self._skew = address(tensor) - address(frame)
            if address(tensor) % ALIGNMENT == 0:
                return tensor
        return self._pool.copy(tensor)


def _copy_rows(source: Array, rows: Array, target: Array, places: Array) -> None:
    first, last = places[0], places[-1]
    if last - first + 1 == len(places):
        # In its default mode, `take` would fill a buffer of its own first.
        source.take(rows, axis=0, out=target[first : last + 1], mode="clip")
    else:
        target[places] = source[rows]
