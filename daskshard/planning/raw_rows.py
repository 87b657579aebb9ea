"""Wide fields that stay in the input while their rows are shuffled or split.

Only each row's number is staged and sorted. A shard's task then reads the rows that it needs, which
spares writing a copy of the input and reading that back.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from daskshard.core.batch import Array, Batch, offsets_of
from daskshard.core.schema import Field, Schema
from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import File
from daskshard.planning.survey import Survey, changed_input

NUMBER = "\0number"
_LEAST_BYTES = 4096  # a page: reading less takes as long
_MOST_FILES = 64  # each shard opens them all, and each task carries their names


@dataclass(frozen=True, eq=False)
class RawRows:
    """Where the fields of `schema` that have `offsets` lie. File `i` has rows from `starts[i]`."""

    schema: Schema
    files: tuple[File, ...]
    starts: Array
    offsets: dict[str, list[int]]

    @classmethod
    def find(cls, survey: Survey) -> RawRows | None:
        """None unless some field is as cheaply read row by row."""
        filled = [description for description in survey.descriptions if description.pieces]
        offsets = {
            name: [description.raw[name] for description in filled]
            for name, field in survey.schema.items()
            if field.item_bytes >= _LEAST_BYTES and not field.sparse
            if all(name in d.raw and d.schema[name] == field for d in filled)
        }
        if not offsets or len(filled) > _MOST_FILES:
            return None
        files = tuple(description.pieces[0].input.files[0] for description in filled)
        starts = offsets_of([sum(piece.rows for piece in d.pieces) for d in filled])
        return cls(survey.schema, files, starts, offsets)

    @property
    def row_bytes(self) -> int:
        return sum(self.schema[name].item_bytes for name in self.offsets)

    @property
    def light_schema(self) -> Schema:
        kept = {name: field for name, field in self.schema.items() if name not in self.offsets}
        return {**kept, NUMBER: Field("int64")}

    def leave(self, batch: Batch, numbers: Array) -> Batch:
        """The batch in `light_schema`."""
        return {name: batch.get(name, numbers) for name in self.light_schema}

    def fetch(self, batch: Batch) -> Batch:
        """The batch in `schema` again."""
        numbers = np.asarray(batch[NUMBER])
        wide = {
            name: np.empty((len(numbers), *field.item_shape), field.numpy_dtype)
            for name, field in self.schema.items()
            if name in self.offsets
        }
        order = np.argsort(numbers)
        for at, (first, end) in enumerate(pairwise(numbers[order].searchsorted(self.starts))):
            places = order[first:end]
            for name, values in wide.items() if len(places) else ():
                rows = numbers[places] - self.starts[at]
                _read(self.files[at], self.offsets[name][at], rows, values, places)
        return {name: wide[name] if name in wide else batch[name] for name in self.schema}


def _read(file: File, offset: int, rows: Array, values: Array, places: Array) -> None:
    """Read a file's `rows` into these `places` of `values`."""
    target, size = values.reshape(-1).view(np.uint8).data, values[0].nbytes
    starts = (offset + rows * size).tolist()
    with explained(file.path, "read"), open(file.path, "rb", buffering=0) as stream:
        descriptor = stream.fileno()
        # Announced all at once, rows that aren't cached come from a disk twice as fast.
        for start in starts if hasattr(os, "posix_fadvise") else ():
            os.posix_fadvise(descriptor, start, size, os.POSIX_FADV_WILLNEED)
        for start, place in zip(starts, (places * size).tolist(), strict=True):
            rest = target[place : place + size]
            while count := os.preadv(descriptor, [rest], start + size - len(rest)):
                if not (rest := rest[count:]):
                    break
            else:
                raise changed_input(file)
    if File.find(file.path) != file:
        raise changed_input(file)
