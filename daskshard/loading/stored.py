"""The bytes of any records of a split, from whichever shards hold them."""

from __future__ import annotations

import errno
import os
import threading
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.format.damage import BadRecord
from daskshard.loading import scattered
from daskshard.loading.buffers import Pool
from daskshard.loading.shards import ShardFile, each_request

_OPEN_FILES = 32  # at once, in each thread
_FIRST_ROOM = 2**24  # offsets. Pages that are never written take no memory.
_MANY_READS = 12  # from which one call for all costs less than a call for each


class OverLimit(Exception):
    """A read would take more memory than its caller allows, who then takes less at once."""


class _Reads(NamedTuple):
    """Spans of shards, sorted by shard, and the place in a buffer that each goes to."""

    shards: Array
    starts: Array
    sizes: Array
    places: Array

    def only(self, which: Array | slice) -> _Reads:
        return _Reads(*(values[which] for values in self))


class _Indexes:
    """The offsets of the shards that have been read so far, in one array."""

    def __init__(self, files: list[ShardFile], first_records: Array) -> None:
        self._files, self._first_records = files, first_records
        self._lock = threading.Lock()
        self._reading = [threading.Lock() for _ in files]  # or each thread would parse a copy
        self._needed, self._used = first_records.item(-1) + len(files), 0
        large = max(file.shard.bytes for file in files) >= 2**32
        self._offsets = np.empty(min(self._needed, _FIRST_ROOM), np.int64 if large else np.uint32)
        self._shifts = np.zeros(len(files), np.int64)  # from a record's number to its offset
        self._known = np.zeros(len(files), bool)

    def spans(self, records: Any, shards: Any) -> tuple[Any, Any]:
        """Return where records start and stop in their shards. They may be one, or an array."""
        if not self._known[shards].all():
            new = [own for own in dict.fromkeys(np.ravel(shards).tolist()) if not self._known[own]]
            each_request(self._files[0].folder, self._read, new)
        places, offsets = records + self._shifts[shards], self._offsets
        return offsets[places].astype(np.int64), offsets[1:][places].astype(np.int64)

    def _read(self, shard: int) -> None:
        with self._reading[shard]:
            if not self._known[shard]:
                file = self._files[shard]
                index = file.read_index()
                if not file.folder.local:
                    file.read(())  # recognizes the shard, which each thread would else ask for
                self._add(shard, index)

    def _add(self, shard: int, index: Array) -> None:
        with self._lock:
            start = self._used
            if (stop := start + len(index)) > len(self._offsets):
                grown = np.empty(min(self._needed, 4 * stop), self._offsets.dtype)
                grown[:start] = self._offsets[:start]
                self._offsets = grown
            self._offsets[start:stop], self._used = index, stop
            self._shifts[shard] = start - self._first_records[shard]
            self._known[shard] = True


class StoredRecords:
    """A split's shards, whose records are numbered through all of them."""

    def __init__(self, files: list[ShardFile], pool: Pool) -> None:
        self._files, self._pool, self._folder = files, pool, files[0].folder
        self._first_records = offsets_of([file.shard.records for file in files])
        self._indexes = _Indexes(files, self._first_records)
        self._reads_together = scattered.AVAILABLE and self._folder.local
        self._open_files, self.remote = _OPEN_FILES, not self._folder.local
        # On average, in the shard that has the largest.
        self.record_bytes = max(-(-file.shard.bytes // file.shard.records) for file in files)

    def file_of(self, record: int) -> ShardFile:
        return self._files[self._shards_of(record)]

    def span(self, record: int) -> tuple[int, int]:
        """Return where a record starts and stops in its shard."""
        start, stop = self._indexes.spans(record, self._shards_of(record))
        return int(start), int(stop)

    def _shards_of(self, records: Any) -> Any:
        return self._first_records.searchsorted(records, "right") - 1

    def read(self, records: Array, most_bytes: float) -> tuple[Array, Array]:
        """Return the records' unchecked bytes, back to back in the order given, and the offsets."""
        order = records.argsort()
        in_order = records[order]
        shards = self._shards_of(in_order)
        starts, stops = self._indexes.spans(in_order, shards)
        sizes, as_given = stops - starts, np.empty_like(starts)
        as_given[order] = sizes
        offsets = offsets_of(as_given)
        if offsets.item(-1) > most_bytes:
            raise OverLimit
        stored = self._pool.take(offsets.item(-1))
        reads = _merged(_Reads(shards, starts, sizes, offsets[order]))
        if not self._reads_together or len(reads.sizes) < _MANY_READS:
            self._read_singly(reads, stored)
            return stored, offsets
        bounds, step = run_bounds(reads.shards), self._open_files
        for first in range(0, len(bounds) - 1, step):
            self._read_together(reads, bounds[first : first + step + 1], stored)
        return stored, offsets

    def _read_together(self, reads: _Reads, bounds: Array, into: Array) -> None:
        """Make the reads of some shards, which start and end at `bounds`, in few system calls."""
        own, descriptors = reads.only(slice(bounds[0], bounds[-1])), list[int]()
        shards = [self._files[shard] for shard in reads.shards[bounds[:-1]].tolist()]
        try:
            # Opening and closing are one call each, so that no interrupt can lose a descriptor.
            descriptors.extend(map(os.open, [shard.path for shard in shards], repeat(os.O_RDONLY)))
            for shard, descriptor in zip(shards, descriptors, strict=True):
                shard.check_opened(descriptor)
            files = np.array(descriptors).repeat(bounds[1:] - bounds[:-1])
            left = scattered.read_together(files, own.starts, own.sizes, into, own.places)
            own = own.only(left)
        except (OSError, BadRecord) as error:  # a plain read says what is wrong, if anything
            if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
                self._open_files = 1
        finally:
            list(map(os.close, descriptors))
        if len(own.sizes):
            self._read_singly(own, into)

    def _read_singly(self, reads: _Reads, into: Array) -> None:
        """Open a local shard once for all of its reads. Remote reads go side by side."""
        view, local = into.data, self._folder.local
        requests: dict[tuple[int, int], list[tuple[int, memoryview]]] = {}
        for shard, start, size, place in zip(*(values.tolist() for values in reads), strict=True):
            own = requests.setdefault((shard, 0 if local else place), [])
            own.append((start, view[place : place + size]))
        each_request(self._folder, lambda key: self._files[key[0]].read(requests[key]), requests)


def run_bounds(values: Array) -> Array:
    """Return where each run of equal values starts, and where the last one ends."""
    return np.concatenate([[0], (values[1:] != values[:-1]).nonzero()[0] + 1, [len(values)]])


def _merged(reads: _Reads) -> _Reads:
    """Make one read of those that follow one another, both in a shard and in the buffer."""
    shards, starts, sizes, places = reads
    follows = starts[1:] == starts[:-1] + sizes[:-1]
    if not follows.any():
        return reads
    follows &= (places[1:] == places[:-1] + sizes[:-1]) & (shards[1:] == shards[:-1])
    if not follows.any():
        return reads
    firsts = np.concatenate([[0], np.flatnonzero(~follows) + 1])
    return reads.only(firsts)._replace(sizes=np.add.reduceat(sizes, firsts))
