"""One open parquet file: the fields that its columns make, and a range of its rows."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskshard.batch import offsets_of
from daskshard.errors import DaskshardError
from daskshard.schema import Field, Schema, mark_of, widen
from daskshard.sources.kinds import require_kind
from daskshard.sources.parquet.arrow import leaves, plain_type
from daskshard.storage import File, explained, is_url, open_file

_FOOTER_LIMIT = 2**31 - 1  # Arrow's own default refuses the footers of very wide files
_GRAINS = 128
_SCAN_BYTES = 2**24


@contextlib.contextmanager
def open_parquet(file: File) -> Iterator[ParquetFile]:
    remote = is_url(file.path)
    with explained(file.path, "read"), open_file(file.path) as stream:
        try:
            # Pre-buffering pays only over a network; on a disk it makes wide files 3 times slower.
            with pq.ParquetFile(
                stream if remote else file.path,
                pre_buffer=remote,
                thrift_string_size_limit=_FOOTER_LIMIT,
                thrift_container_size_limit=min(file.size + 1, _FOOTER_LIMIT),
                page_checksum_verification=True,
            ) as reader:
                yield ParquetFile(file, reader)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            require_kind(file, ("parquet",))
            stream.seek(-4, os.SEEK_END)
            cause = "is cut short" if stream.read(4) != b"PAR1" else f"can't be read ({error})"
            raise DaskshardError(f"{file} {cause}. Copy or write it again.") from error


class ParquetFile:
    def __init__(self, file: File, reader: Any) -> None:
        self.file, self._reader, self._footer = file, reader, reader.metadata
        groups = range(self._footer.num_row_groups)
        self.group_starts = offsets_of([self._footer.row_group(i).num_rows for i in groups])
        self.rows = int(self.group_starts[-1])

    @cached_property
    def types(self) -> dict[str, Any]:
        """The Arrow type of each column."""
        schema = self._reader.schema_arrow
        types = dict(zip(schema.names, schema.types, strict=True))
        if len(types) < len(schema):
            twice = next(name for name in types if schema.names.count(name) > 1)
            raise DaskshardError(f"{self.file} has two columns named {twice!r}. Rename one.")
        return types

    @cached_property
    def names(self) -> dict[str, int]:
        """The columns in order, each with the number of its last leaf."""
        return {path[0]: number for number, path in enumerate(self._reader.reader.column_paths)}

    @property
    def data_bytes(self) -> int:
        return self.file.size - int(self._footer.serialized_size)

    def _chunks(self, column: str) -> list[Any]:
        number, groups = self.names[column], range(self._footer.num_row_groups)
        return [self._footer.row_group(group).column(number) for group in groups]

    def stored_bytes(self, column: str) -> int:
        return sum(chunk.total_uncompressed_size for chunk in self._chunks(column))

    def footer_fields(self, column: str) -> Schema | None:
        """A column's field and marks, if the footer settles them."""
        field = plain_type(self.types[column])
        if field is None:
            return None
        counts: list[Any] = [
            chunk.statistics.null_count if chunk.statistics is not None else None
            for chunk in self._chunks(column)
        ]
        if None in counts:
            return {column: field} if field.dtype.startswith("float") and not field.vacant else None
        schema = {column: Field(field.dtype, unit=field.unit, vacant=sum(counts) == self.rows)}
        return schema | dict([mark_of(column)] if any(counts) else [])

    def scan(
        self, columns: Sequence[str], whole: bool
    ) -> tuple[dict[str, Schema | None], list[tuple[int, int]]]:
        """Read columns, or just their first rows, for each leaf's fields; and the rows' sizes."""
        found: dict[str, Schema | None] = {}
        grains = []
        step = min(max(16, self.rows // _GRAINS), self._rows_in(_SCAN_BYTES, columns))
        for batch in self._reader.iter_batches(step, columns=columns, use_threads=False):
            grains.append((batch.num_rows, batch.nbytes))
            for column in columns:
                for leaf in leaves(column, batch[column]):
                    fields = leaf.fields()
                    found[leaf.name] = _joined(found.get(leaf.name, fields), fields)
            if not whole:
                return found, [(self.rows, batch.nbytes * self.rows // batch.num_rows)]
        return found, grains

    def _rows_in(self, nbytes: int, columns: Sequence[str]) -> int:
        return max(1, nbytes * self.rows // max(1, sum(map(self.stored_bytes, columns))))

    def read(self, columns: Sequence[str], start: int, stop: int) -> Any:
        """A table of rows `start` up to `stop`."""
        first = int(self.group_starts.searchsorted(start, "right")) - 1
        end = int(self.group_starts.searchsorted(stop))
        groups, names = list(range(first, end)), list(dict.fromkeys(columns))
        place = int(self.group_starts[first])
        if (place, self.group_starts[end]) == (start, stop):
            return self._reader.read_row_groups(groups, names, use_threads=False)
        # Part of a row group: its earlier rows must be decoded too, but needn't be kept.
        kept = []
        step = max(1, (stop - start) // 4)
        for batch in self._reader.iter_batches(step, groups, names, use_threads=False):
            if place + batch.num_rows > start:
                skipped = max(start - place, 0)
                kept.append(batch.slice(skipped, stop - place - skipped))
            if (place := place + batch.num_rows) >= stop:
                break
        return pa.Table.from_batches(kept)


def _joined(one: Schema | None, other: Schema | None) -> Schema | None:
    if one is None or other is None:
        return None
    joined = {**one, **other}
    for name in one.keys() & other.keys():
        if (wide := widen(one[name], other[name])) is None:
            return None
        joined[name] = wide
    return joined
