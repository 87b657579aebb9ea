"""Rows out of records: a way for each layout."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Protocol, cast

import numpy as np

from daskshard.core.batch import Array, Ragged, concat, values_of
from daskshard.core.cuts import Cuts
from daskshard.core.storage.waiting import side_by_side
from daskshard.format.batch_records import BatchCodec
from daskshard.format.damage import BadRecord
from daskshard.format.layout import Columns
from daskshard.format.row_records import RowCodec
from daskshard.loading.buffers import ALIGNMENT, Pool, address
from daskshard.loading.pace import BYTES_AHEAD, MOST_AHEAD, decoded_bytes
from daskshard.loading.stored import OverLimit, StoredRecords, run_bounds

WIDE_ROW = 2**14  # bytes, from which a copy for each row beats two of all rows

_KEPT_RECORDS = 3
_KEPT_FOR_WINDOWS = 8  # a batch's windows start in two records, and each runs on into another
_KEPT_FOR_SAMPLES = 8  # those at the ends of all batches in the making
_TOGETHER_BYTES = 2**20  # of small records that are read at once
_REQUESTED_BYTES = 2**24  # of records that are asked of a server at once, for one read


class Records(Protocol):
    def read(self, rows: Array, most_bytes: float) -> Columns:
        """Return the decoded fields of these rows of a split, or raise `OverLimit`."""


class RowRecords:
    """A split in the `rows` layout: just the wanted records are read, and decoded together."""

    def __init__(self, stored: StoredRecords, codec: RowCodec, pool: Pool) -> None:
        self._stored, self._codec, self._pool = stored, codec, pool

    def read(self, rows: Array, most_bytes: float) -> Columns:
        content, offsets = self._stored.read(rows, most_bytes)
        try:
            return self._decode(content, offsets)
        except BadRecord:
            for place, row in enumerate(rows.tolist()):  # singly, to find whose fault it is
                with self._stored.file_of(row).blamed():
                    self._decode(content, offsets[place : place + 2])
            raise

    def _decode(self, content: Array, offsets: Array) -> Columns:
        frames, frame_offsets = self._codec.unpack(content, offsets, self._pool.take)
        return self._codec.decode(frames, frame_offsets, self._pool.take)


@dataclass
class _SharedRecord:
    """A record that several batches take rows from. The first to come reads it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    columns: Columns | None = None


class _Source(NamedTuple):
    """All rows of a batch's records from `first` up to `end`."""

    first: int
    end: int
    columns: Columns


class BatchRecords:
    """A split in the `batches` layout: whole records are read, and the last few are kept."""

    def __init__(
        self,
        stored: StoredRecords,
        records: Cuts,
        codec: BatchCodec,
        pool: Pool,
        overlapping: bool,
        sampled: bool,
    ) -> None:
        self._stored, self._codec, self._pool = stored, codec, pool
        self._first_rows, self._overlapping = records.edges(), overlapping
        self._first_run = records.runs[0]
        self._together = max(1, _TOGETHER_BYTES // stored.record_bytes)
        self._record_bytes = decoded_bytes(codec.format, stored.record_bytes, records.largest)
        kept = _KEPT_FOR_WINDOWS if overlapping else _KEPT_FOR_SAMPLES if sampled else _KEPT_RECORDS
        # Other batches share just the records at a batch's ends. From this many on, those between
        # the ends would push them out.
        self._crowded = 3 if sampled and not overlapping and len(records) > kept else kept + 1
        self._kept_at_each_end = kept // 2 if overlapping else 1
        if stored.remote:  # many stretches are in the making, and each has two ends
            kept = max(kept, min(kept * MOST_AHEAD, BYTES_AHEAD // self._record_bytes))
        self._shared = functools.lru_cache(kept)(lambda record: _SharedRecord())
        # Where in its frame the last record had its largest tensor. The next is read so that
        # this place is aligned, which spares a copy of the tensor.
        self._aligned_at = 0

    def read(self, rows: Array, most_bytes: float) -> Columns:
        record = int(self._first_rows.searchsorted(rows[0], "right")) - 1
        first, stop = self._first_rows[record : record + 2].tolist()
        is_record = len(rows) == stop - first and rows[0] == first
        if is_record and np.array_equal(rows, np.arange(first, stop)):
            return self._read_record(record)
        return self._gather(rows, most_bytes)

    def _gather(self, rows: Array, most_bytes: float) -> Columns:
        """Copy each row out of its record."""
        records, bounds, order = _by_record(self._records_of(rows))
        firsts, counts = self._first_rows[records], bounds[1:] - bounds[:-1]
        within = (rows if order is None else rows[order]) - firsts.repeat(counts)
        sizes = self._first_rows[records + 1] - firsts
        shared = (counts < sizes) | self._overlapping
        if len(records) >= self._crowded:
            shared[self._kept_at_each_end : -self._kept_at_each_end] = False

        dense: dict[str, Array] = {}
        ragged: dict[str, list[Ragged]] = {}
        for first, end, source in self._sources(records, sizes, shared):
            start, stop = bounds.item(first), bounds.item(end)
            wanted = within[start:stop]
            if end - first > 1:
                wanted = wanted + (np.arange(end - first) * sizes[first]).repeat(counts[first:end])
            for name, column in source.items():
                if most_bytes < math.inf:
                    most_bytes -= _varying_bytes(column, wanted)
                    if most_bytes < 0:
                        raise OverLimit
                if isinstance(column, Ragged):
                    ragged.setdefault(name, []).append(column[wanted])
                    continue
                if name not in dense:  # only now has a record borne out the manifest's shape
                    dense[name] = self._pool.empty((len(rows), *column.shape[1:]), column.dtype)
                if order is None:
                    # In its default mode, `take` would fill a buffer of its own first.
                    column.take(wanted, 0, dense[name][start:stop], "clip")
                else:
                    _copy_rows(column, wanted, dense[name], order[start:stop])
        columns: Columns = dict(dense)
        for name, parts in ragged.items():
            joined = cast(Ragged, concat(parts))
            columns[name] = joined if order is None else joined[order.argsort()]
        return columns

    def _records_of(self, rows: Array) -> Array:
        count, size = self._first_run
        if rows.max() < count * size:  # mostly, all but the last record or two have one size
            return rows // size
        return self._first_rows.searchsorted(rows, "right") - 1

    def _rows_in(self, record: int) -> int:
        return self._first_rows.item(record + 1) - self._first_rows.item(record)

    def _kept_record(self, record: int) -> Columns:
        """Return a record's rows, and keep them for the batches that will want the rest."""
        shared = self._shared(record)
        with shared.lock:
            if shared.columns is None:
                shared.columns = self._read_record(record)
            return shared.columns

    def _sources(self, records: Array, sizes: Array, shared: Array) -> Iterator[_Source]:
        """Yield the rows of all these records. Small ones of one size are read together."""

        def read(first: int, end: int) -> Iterator[_Source]:
            if end - first > 1:
                yield from self._read_together(records[first:end], first)
            else:
                read_one = self._kept_record if shared[first] else self._read_record
                yield _Source(first, end, read_one(records.item(first)))

        kinds = np.where(shared, 0, sizes)
        if not self._stored.remote:
            for first, end in self._groups(kinds, shared, 0, len(records)):
                yield from read(first, end)
            return
        # Here only neighbours gain by it, as they take one request. Others go side by side.
        kinds = np.cumsum((np.diff(kinds, prepend=0) != 0) | (np.diff(records, prepend=0) != 1))
        at_once = max(2, _REQUESTED_BYTES // self._record_bytes)
        for start in range(0, len(records), at_once):
            groups = self._groups(kinds, shared, start, start + at_once)
            for sources in side_by_side(lambda group: list(read(*group)), groups, remote=True):
                yield from sources

    def _groups(
        self, kinds: Array, shared: Array, start: int, stop: int
    ) -> Iterator[tuple[int, int]]:
        """Cut the records from `start` up to `stop` into groups of one kind, to be read as one."""
        for first, end in pairwise((start + run_bounds(kinds[start:stop])).tolist()):
            step = 1 if shared[first] else self._together
            yield from ((at, min(at + step, end)) for at in range(first, end, step))

    def _read_together(self, records: Array, first: int) -> Iterator[_Source]:
        rows = self._rows_in(records.item(0))
        try:
            content, offsets = self._stored.read(records, 2 * _TOGETHER_BYTES)
        except OverLimit:  # they are far larger than their shards' average
            for place, record in enumerate(records.tolist(), first):
                yield _Source(place, place + 1, self._read_record(record))
            return
        if (
            columns := self._codec.decode_alike(content, offsets, rows, self._pool.take)
        ) is not None:
            del content
            yield _Source(first, first + len(records), columns)
            return
        for place, (start, stop) in enumerate(pairwise(offsets.tolist())):
            try:
                frame = self._codec.unpack(content[start:stop], rows, self._pool.take)
                columns = self._codec.decode(frame, rows)
            except (BadRecord, MemoryError):
                with self._stored.file_of(records.item(place)).blamed():
                    raise
            yield _Source(first + place, first + place + 1, columns)

    def _read_record(self, record: int) -> Columns:
        """Return a record's rows, in arrays that can be handed over."""
        file, rows = self._stored.file_of(record), self._rows_in(record)
        with file.blamed():
            start, stop = self._stored.span(record)
            if self._codec.format.compression == "gzip":
                allocate = functools.partial(self._pool.take, aligned_at=self._aligned_at)
                member = file.read_stored(start, stop, self._pool)
                frame = self._codec.unpack(member, rows, allocate)
            else:
                frame = file.read_frame(start, stop, self._pool, self._aligned_at)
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


def _by_record(records: Array) -> tuple[Array, Array, Array | None]:
    """Sort rows by their records, in the order of those records' first use.

    Return the distinct records, where each one's rows start and the last one's end, and the order
    that sorts the rows. That is None if they are sorted already.
    """
    bounds, order = run_bounds(records), None
    distinct = records[bounds[:-1]]
    if len(set(distinct.tolist())) < len(distinct):
        _, first_uses, inverse = np.unique(records, return_index=True, return_inverse=True)
        order = np.argsort(first_uses[inverse], kind="stable")
        bounds = run_bounds(records[order])
        distinct = records[order[bounds[:-1]]]
    return distinct, bounds, order


def _varying_bytes(column: Array | Ragged, rows: Array) -> int:
    """Return the memory that some rows keep, beyond what their field's type tells."""
    values, size = values_of(column), 0
    if isinstance(column, Ragged):
        size = int((column.offsets[1:][rows] - column.offsets[rows]).sum()) * values[:1].nbytes
    if values.dtype == object:  # rows share a text, so each counts once
        size += sum(map(len, values_of(column[np.unique(rows)]).flat))
    return size


def _copy_rows(source: Array, rows: Array, target: Array, places: Array) -> None:
    if source[:1].nbytes >= WIDE_ROW:
        for place, row in zip(places.tolist(), rows.tolist(), strict=True):
            target[place] = source[row]
    else:
        target[places] = source[rows]
