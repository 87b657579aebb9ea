"""Reading rows that lie back to back in a file on a disk, as in memory, without the library."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import Array, Batch, offsets_of
from daskshard.core.schema import Field, Schema
from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import File
from daskshard.sources.base import ChangedInput, Description
from daskshard.sources.hdf5.opening import refuse_if_being_written

_LEAST_BYTES = 4096  # a page: reading less takes as long
_MOST_FILES = 64  # each shard opens them all, and each task carries their names


class Place(NamedTuple):
    """Where in its file a field's first row starts, and the field as that file has it."""

    offset: int
    field: Field


def read_range(file: File, places: dict[str, Place], rows: range) -> Batch | None:
    """Return consecutive rows of some fields, or None if the file doesn't give them all.

    The survey has checked their headers, which take far longer to read than a few rows do.
    """
    batch: Batch = {}
    with contextlib.suppress(OSError):  # the library will say what is wrong
        refuse_if_being_written(file.path)
        with open(file.path, "rb") as stream:
            for name, (offset, field) in places.items():
                batch[name] = values = np.empty((len(rows), *field.item_shape), field.numpy_dtype)
                stream.seek(offset + rows.start * field.item_bytes)
                if stream.readinto(values.reshape(-1).view(np.uint8).data) != values.nbytes:
                    return None
        return batch
    return None


@dataclass(frozen=True, eq=False)
class ContiguousRows:
    """Where each field of `schema` starts in each file. File `i` has rows from `starts[i]`."""

    schema: Schema
    files: tuple[File, ...]
    starts: Array
    offsets: dict[str, list[int]]

    @classmethod
    def find(cls, descriptions: Sequence[Description], schema: Schema) -> ContiguousRows | None:
        """Return a reader of the fields that are as cheaply read row by row, if there are any."""
        # The `detail` of an HDF5 file's description has the `Place` of such fields.
        filled = [description for description in descriptions if description.pieces]
        # Rows that are taken here pass by what converts or counts the values of a piece.
        inputs = (description.pieces[0].input for description in filled)
        watched = {name for input in inputs for name in (*input.conversions, *input.valid_ranges)}
        wide = {
            name: field
            for name, field in schema.items()
            if field.item_bytes >= _LEAST_BYTES and not field.sparse and name not in watched
            if all(name in one.detail and one.schema[name] == field for one in filled)
        }
        if not wide or len(filled) > _MOST_FILES:
            return None
        return cls(
            schema=wide,
            files=tuple(one.pieces[0].input.files[0] for one in filled),
            starts=offsets_of([sum(piece.rows for piece in one.pieces) for one in filled]),
            offsets={name: [one.detail[name].offset for one in filled] for name in wide},
        )

    def take(self, numbers: Array) -> Batch:
        """Read the rows that have these numbers, counted through all files."""
        columns = {
            name: np.empty((len(numbers), *field.item_shape), field.numpy_dtype)
            for name, field in self.schema.items()
        }
        order = np.argsort(numbers)
        for file, (first, end) in enumerate(pairwise(numbers[order].searchsorted(self.starts))):
            if first < end:
                places = order[first:end]
                rows = numbers[places] - self.starts[file]
                for name, values in columns.items():
                    _read(self.files[file], self.offsets[name][file], rows, values, places)
        return dict(columns)


def _read(file: File, offset: int, rows: Array, values: Array, places: Array) -> None:
    """Read a file's `rows` into these `places` of `values`."""
    target, size = values.reshape(-1).view(np.uint8).data, values[0].nbytes
    wanted = zip((offset + rows * size).tolist(), (places * size).tolist(), strict=True)
    with explained(file.path, "read"), open(file.path, "rb", buffering=0) as stream:
        descriptor = stream.fileno()
        uncached = [
            (start, row)
            for start, place in wanted
            if not _read_or_announce(descriptor, start, row := target[place : place + size])
        ]
        for start, rest in uncached:
            while rest:
                count = os.preadv(descriptor, [rest], start + size - len(rest))
                if not count:
                    raise ChangedInput(file)
                rest = rest[count:]
    if File.find(file.path) != file:
        raise ChangedInput(file)


def _read_or_announce(descriptor: int, start: int, row: memoryview) -> bool:
    """Read a row and return True if it is cached. Otherwise, have the disk start on it.

    Rows come from a disk sooner if all are announced before the first is awaited.
    """
    if hasattr(os, "RWF_NOWAIT"):
        try:
            if os.preadv(descriptor, [row], start, os.RWF_NOWAIT) == len(row):
                return True
        except (OSError, NotImplementedError):  # it would wait, or this filesystem can't tell
            pass
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, start, len(row), os.POSIX_FADV_WILLNEED)
    return False
