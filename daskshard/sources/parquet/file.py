"""One open parquet file: the fields that its columns make, and a range of its rows."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskshard.core.batch import Column, offsets_of
from daskshard.core.schema import Field, Schema, mark_of, widen
from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import File, open_file
from daskshard.core.storage.urls import is_url
from daskshard.errors import DaskshardError
from daskshard.sources.kinds import require_kind
from daskshard.sources.parquet.arrow import leaves, plain_type
from daskshard.sources.parquet.sparse_pages import decoder as pages

_FOOTER_LIMIT = 2**31 - 1  # Arrow's own default refuses the footers of very wide files
_FLOATS = {"FLOAT": pa.float32(), "DOUBLE": pa.float64()}
_GRAINS = 128
_SCAN_BYTES = 2**24
_INDEX_KEY = b'"index_columns":'
_MOST_MILLISECONDS = 2**63 // 10**6 - 1  # that int64 nanoseconds reach


class _Unindexed(pq.ParquetFile):  # type: ignore[misc]
    """We read columns by number. Arrow's index of names takes a third of a wide file's opening."""

    def _build_nested_paths(self) -> dict[str, list[int]]:
        return {}


@contextlib.contextmanager
def open_parquet(file: File) -> Iterator[ParquetFile]:
    remote = is_url(file.path)
    with explained(file.path, "read"), open_file(file.path) as stream:
        try:
            # Pre-buffering pays only over a network; on a disk it makes wide files 3 times slower.
            opener = partial(
                _Unindexed,
                stream if remote else file.path,
                pre_buffer=remote,
                thrift_string_size_limit=_FOOTER_LIMIT,
                thrift_container_size_limit=min(file.size + 1, _FOOTER_LIMIT),
                page_checksum_verification=True,
            )
            with opener() as opened:
                yield ParquetFile(file, stream, opened.reader, opener)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            require_kind(file, ("parquet",))
            stream.seek(-4, os.SEEK_END)
            cause = "is cut short" if stream.read(4) != b"PAR1" else f"can't be read ({error})"
            raise DaskshardError(f"{file} {cause}. Copy or write it again.") from error


class ParquetFile:
    def __init__(
        self, file: File, stream: BinaryIO, reader: Any, opener: Callable[..., Any]
    ) -> None:
        self._stream, self._opener = stream, opener
        self.file, self._reader, self._footer = file, reader, reader.metadata
        # Not `footer.schema`, whose cycle would keep each footer until garbage is collected.
        self._schema = pq.ParquetSchema(self._footer)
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
        return types | dict.fromkeys(self._ranges, pa.int64())

    def type_of(self, column: str) -> Any:
        """As in `types`, which takes long to make for a wide file, and which floats don't need."""
        if column in self._stored and len(self._stored) == len(self._owners):
            leaf = self._leaf(column)
            if leaf.path == column and not leaf.max_repetition_level:
                return _FLOATS.get(leaf.physical_type) or self.types[column]
        return self.types[column]

    @cached_property
    def _ranges(self) -> dict[str, range]:
        """A named pandas index of evenly spaced integers, which is stored in the footer alone."""
        # Just this entry is parsed: the rest of a wide file's description is many megabytes.
        text = (self._footer.metadata or {}).get(b"pandas", b"").partition(_INDEX_KEY)[2][: 2**16]
        try:
            (index,) = json.JSONDecoder().raw_decode(text.decode(errors="ignore").lstrip())[0]
            name, numbers = index["name"], range(index["start"], index["stop"], index["step"])
            fits = isinstance(name, str) and len(numbers) == self.rows and name not in self._stored
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            return {}
        return {name: numbers} if fits else {}

    @cached_property
    def names(self) -> list[str]:
        return [*self._stored, *self._ranges]

    @cached_property
    def _stored(self) -> dict[str, int]:
        """The columns in order, each with the number of its last leaf."""
        return {column: number for number, column in enumerate(self._owners)}

    @cached_property
    def _owners(self) -> list[str]:
        """The column of each leaf."""
        return [path[0] for path in self._reader.column_paths]

    def _leaf(self, column: str) -> Any:
        return self._schema.column(self._stored[column])

    def _leaves(self, columns: Sequence[str]) -> list[int]:
        numbers: list[int] = []
        for column in dict.fromkeys(columns):
            first = last = self._stored[column]
            while first and self._owners[first - 1] == column:
                first -= 1
            numbers += range(first, last + 1)
        return numbers

    def _batches(self, reader: Any, rows: int, columns: Sequence[str]) -> Any:
        groups = range(self._footer.num_row_groups)
        return reader.iter_batches(rows, groups, self._leaves(columns), use_threads=False)

    @property
    def data_bytes(self) -> int:
        return self.file.size - int(self._footer.serialized_size)

    def _chunks(self, column: str) -> list[Any]:
        number, groups = self._stored[column], range(self._footer.num_row_groups)
        return [self._footer.row_group(group).column(number) for group in groups]

    def stored_bytes(self, column: str) -> int:
        return sum(chunk.total_uncompressed_size for chunk in self._chunks(column))

    def text_bytes(self, column: str) -> int:
        """About a text column's decoded size. Repeated texts are stored once, so ask two."""
        total = 0
        for chunk in self._chunks(column):
            found, guess = chunk.statistics, 0
            if found is not None and found.has_min_max and chunk.physical_type == "BYTE_ARRAY":
                guess = found.num_values * (len(found.min_raw) + len(found.max_raw)) // 2
            total += max(guess, chunk.total_uncompressed_size)
        return total

    def footer_fields(self, column: str) -> Schema | None:
        """A column's field and marks, if the footer settles them."""
        if column in self._ranges:
            return {column: Field("int64")}
        field = plain_type(self.types[column])
        if field is None:
            return None
        counts: list[Any] = [
            chunk.statistics.null_count if chunk.statistics is not None else None
            for chunk in self._chunks(column)
        ]
        if None in counts:
            return (
                {column: field} if field.dtype.startswith("float") and not field.all_null else None
            )
        schema = {column: Field(field.dtype, unit=field.unit, all_null=sum(counts) == self.rows)}
        return schema | dict([mark_of(column)] if any(counts) else [])

    def scan(
        self, columns: Sequence[str], whole: bool
    ) -> tuple[dict[str, Schema | None], list[tuple[int, int]]]:
        """Read columns, or just their first rows, for each leaf's fields; and the rows' sizes."""
        found: dict[str, Schema | None] = {}
        grains = []
        step = min(max(16, self.rows // _GRAINS), self._rows_in(_SCAN_BYTES, columns))
        for batch in self._batches(self._reader, step, columns):
            grains.append((batch.num_rows, batch.nbytes))
            for column in columns:
                for leaf in leaves(column, batch[column]):
                    if leaf.name != column and leaf.name in self._stored:
                        raise DaskshardError(
                            f"{self.file} has a column {leaf.name!r}, and a member of {column!r} "
                            "that would get that name too. Rename one."
                        )
                    fields = leaf.fields()
                    found[leaf.name] = _joined(found.get(leaf.name, fields), fields)
            if not whole:
                return found, [(self.rows, batch.nbytes * self.rows // batch.num_rows)]
        return found, grains

    def check_times(self, columns: Sequence[str]) -> None:
        """Refuse Spark's INT96 times where nanoseconds can't hold them: Arrow would wrap them."""
        old = [c for c in columns if c in self._stored and self._is_int96(c)]
        if not old:
            return
        with self._opener(coerce_int96_timestamp_unit="ms") as opened:
            for batch in self._batches(opened.reader, 2**16, old):
                for leaf in (leaf for column in old for leaf in leaves(column, batch[column])):
                    if not pa.types.is_timestamp(leaf.values.type):
                        continue
                    ticks = leaf.values.view(pa.int64()).fill_null(0).to_numpy()
                    if np.abs(ticks).max(initial=0) > _MOST_MILLISECONDS:
                        raise DaskshardError(
                            f"{self.file}: {leaf.name!r} holds INT96 times outside the years 1678 "
                            "to 2261. Save them as TIMESTAMP_MICROS, or leave the field out."
                        )

    def _is_int96(self, column: str) -> bool:
        return bool(self._leaf(column).physical_type == "INT96")

    def _rows_in(self, nbytes: int, columns: Sequence[str]) -> int:
        return max(1, nbytes * self.rows // max(1, sum(map(self.stored_bytes, columns))))

    def read(self, columns: Sequence[str], start: int, stop: int) -> Any:
        """A table of rows `start` up to `stop`."""
        ranges = {c: numbers[start:stop] for c, numbers in self._ranges.items() if c in columns}
        stored = [column for column in columns if column not in ranges]
        table = self._read_stored(stored, start, stop) if stored else None
        for name, part in ranges.items():
            array = pa.array(np.arange(len(part)) * part.step + part.start, pa.int64())
            table = pa.table({name: array}) if table is None else table.append_column(name, array)
        return table

    def read_sparse(
        self, columns: Sequence[str], start: int, stop: int, field: Field
    ) -> Column | None:
        """Rows of a sparse tensor, if `pages` can read them sooner than Arrow."""
        groups, whole = self._groups(start, stop)
        pays = pages.pays((stop - start) * len(columns))
        if not (whole and pays and self._stored.keys() >= set(columns)):
            return None
        numbers = [self._stored[column] for column in columns]
        return pages.read_sparse(self._stream, self._footer, groups, numbers, field)

    def _groups(self, start: int, stop: int) -> tuple[range, bool]:
        """The row groups that hold some rows, and whether they hold no others."""
        first = int(self.group_starts.searchsorted(start, "right")) - 1
        end = int(self.group_starts.searchsorted(stop))
        edges = self.group_starts[first], self.group_starts[end]
        return range(first, end), edges == (start, stop)

    def _read_stored(self, columns: Sequence[str], start: int, stop: int) -> Any:
        (groups, whole), numbers = self._groups(start, stop), self._leaves(columns)
        if whole:
            return self._reader.read_row_groups(groups, numbers, use_threads=False)
        # Part of a row group: its earlier rows must be decoded too, but needn't be kept.
        kept, place = [], int(self.group_starts[groups[0]])
        step = max(1, (stop - start) // 4)
        for batch in self._reader.iter_batches(step, groups, numbers, use_threads=False):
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
