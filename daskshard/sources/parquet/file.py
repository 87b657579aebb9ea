"""One open parquet file: its columns, and a range of its rows."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskshard.core.batch import offsets_of
from daskshard.core.storage.failures import explained
from daskshard.core.storage.files import File, open_file
from daskshard.core.storage.remote_file import Range, fetched
from daskshard.core.storage.urls import is_url
from daskshard.errors import DaskshardError
from daskshard.sources.kinds import Kind, require_kind
from daskshard.sources.parquet import fetching
from daskshard.sources.parquet.reader import open_reader

PARQUET = Kind("parquet", (".parquet", ".pq", ".parq", ".pqt"), starts=(b"PAR1",))
UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")

_FLOATS = {("FLOAT", 0): "float32", ("DOUBLE", 0): "float64"}  # by type and repetition level
_COLUMNS_AT_ONCE = 4
_INDEX_KEY = b'"index_columns":'


@contextlib.contextmanager
def open_parquet(file: File) -> Iterator[ParquetFile]:
    """Open a file. Arrow's errors in the block become ours."""
    with (
        explained(file.path, "read"),
        open_file(file.path, file.size) as stream,
        _explaining(file, stream),
        open_reader(file, stream) as reader,
    ):
        yield ParquetFile(file, stream, reader)


@contextlib.contextmanager
def _explaining(file: File, stream: BinaryIO) -> Iterator[None]:
    """Turn Arrow's errors into ours. Each read does so itself, as another file may be open too."""
    with explained(file.path, "read"):
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            require_kind(file, [PARQUET])
            stream.seek(-4, os.SEEK_END)
            if stream.read(4) != b"PAR1":
                raise DaskshardError(
                    f"{file} is cut short. Copy or write it again.", file=file
                ) from error
            raise DaskshardError(
                f"{file} can't be read ({error}). Copy or write it again. If other programs can "
                "read it, upgrade pyarrow.",
                file=file,
            ) from error


class ParquetFile:
    """An open file. Parquet stores a column as one or more leaves, which it reads by number."""

    def __init__(self, file: File, stream: BinaryIO, reader: Any) -> None:
        self.file = file
        self._stream, self._is_remote = stream, is_url(file.path)
        self._reader = reader
        self._footer = reader.metadata
        # Not `footer.schema`, whose cycle would keep each footer until garbage is collected.
        self._schema = pq.ParquetSchema(self._footer)
        groups = range(self._footer.num_row_groups)
        self.group_starts = offsets_of([self._footer.row_group(i).num_rows for i in groups])
        self.rows = int(self.group_starts[-1])

    @property
    def metadata(self) -> dict[bytes, bytes]:
        """What the file's writer has put in the footer. It isn't kept, as it may be large."""
        return self._footer.metadata or {}

    @cached_property
    def _arrow_schema(self) -> Any:
        return self._reader.schema_arrow

    def arrow_field(self, column: str) -> Any:
        """Return a column's Arrow field, with its metadata."""
        if column in self._range_index:
            return pa.field(column, pa.int64())
        return self._arrow_schema.field(column)

    @cached_property
    def types(self) -> dict[str, Any]:
        """The Arrow type of each column."""
        schema = self._arrow_schema
        types = dict(zip(schema.names, schema.types, strict=True))
        if len(types) < len(schema):
            twice = next(name for name in types if schema.names.count(name) > 1)
            raise DaskshardError(
                f"{self.file} has two columns named {twice!r}. Rename one.", file=self.file
            )
        return types | dict.fromkeys(self._range_index, pa.int64())

    def float_dtypes(self, columns: Sequence[str]) -> set[str] | None:
        """Return the dtypes of columns if all hold single floats, sooner than `types` would."""
        numbers = self._flat_leaves
        if not all(map(numbers.__contains__, columns)):
            return None
        leaves = map(self._schema.column, map(numbers.__getitem__, columns))
        kinds = {(leaf.physical_type, leaf.max_repetition_level) for leaf in leaves}
        return {_FLOATS[kind] for kind in kinds} if kinds <= _FLOATS.keys() else None

    @cached_property
    def pandas_index(self) -> list[Any]:
        """pandas' entry for each level of its index: a column's name, or a range's description."""
        # Just this entry is parsed: the rest of a wide file's description is many megabytes.
        text = self.metadata.get(b"pandas", b"").partition(_INDEX_KEY)[2][: 2**16]
        try:
            return list(json.JSONDecoder().raw_decode(text.decode(errors="ignore").lstrip())[0])
        except (ValueError, TypeError, RecursionError):
            return []

    @cached_property
    def _range_index(self) -> dict[str, range]:
        """A named pandas index of evenly spaced integers, which is stored in the footer alone."""
        try:
            (index,) = self.pandas_index
            name, numbers = index["name"], range(index["start"], index["stop"], index["step"])
            fits = (
                isinstance(name, str)
                and len(numbers) == self.rows
                and name not in self._last_leaves
            )
        except (ValueError, TypeError, KeyError, OverflowError):
            return {}
        return {name: numbers} if fits else {}

    @cached_property
    def names(self) -> list[str]:
        return [*self._last_leaves, *self._range_index]

    @cached_property
    def _last_leaves(self) -> dict[str, int]:
        """The columns in order, each with the number of its last leaf."""
        return {column: number for number, column in enumerate(self._column_of_leaf)}

    @cached_property
    def _column_of_leaf(self) -> list[str]:
        """The column of each leaf."""
        return [path[0] for path in self._paths]

    @cached_property
    def _paths(self) -> list[list[str]]:
        """The names on the way to each leaf."""
        return list(self._reader.column_paths)

    @cached_property
    def _flat_leaves(self) -> dict[str, int]:
        """The leaves of columns that are no structs or lists. It is empty if two have one name."""
        flat = [path[0] for path in self._paths if len(path) == 1]
        nested = {path[0] for path in self._paths if len(path) > 1}
        if len(nested.union(flat)) < len(nested) + len(flat):
            return {}
        return {name: self._last_leaves[name] for name in flat} if nested else self._last_leaves

    def is_stored(self, column: str) -> bool:
        """Tell whether a column has values in the file, as all but a pandas range index do."""
        return column in self._last_leaves

    def leaf(self, column: str) -> Any:
        """Return the parquet type of a column's last leaf."""
        return self._schema.column(self._last_leaves[column])

    def leaf_numbers(self, columns: Sequence[str]) -> list[int]:
        numbers: list[int] = []
        for column in dict.fromkeys(columns):
            first = last = self._last_leaves[column]
            while first and self._column_of_leaf[first - 1] == column:
                first -= 1
            numbers += range(first, last + 1)
        return numbers

    def in_pages(self, **options: Any) -> contextlib.AbstractContextManager[Any]:
        """Open a reader whose memory doesn't grow with a row group."""
        return open_reader(self.file, self._stream, in_pages=True, metadata=self._footer, **options)

    def batches(self, rows: int, leaves: list[int], **options: Any) -> Iterator[Any]:
        groups = range(self._footer.num_row_groups)
        with self.in_pages(**options) as reader:
            yield from reader.iter_batches(rows, groups, leaves, use_threads=False)

    def arrays(self, column: str) -> Iterator[Any]:
        """Yield a column's rows as Arrow arrays of a bounded length."""
        for batch in self.batches(2**18, self.leaf_numbers([column])):
            yield batch[column]

    def member_batches(self, members: Mapping[str, Collection[str]]) -> Any:
        """Return Arrow batches of some structs, each with just some of its members."""
        paths = enumerate(self._paths)
        numbers = [n for n, path in paths if len(path) > 1 and path[1] in members.get(path[0], ())]
        return self.batches(2**14, numbers)

    @property
    def data_bytes(self) -> int:
        return self.file.size - int(self._footer.serialized_size)

    @property
    def writer(self) -> str:
        """The program that wrote the file."""
        return self._footer.created_by or ""

    def chunks(self, column: str) -> list[Any]:
        """Return the footer's entry for a column's last leaf in each row group."""
        number, groups = self._last_leaves[column], range(self._footer.num_row_groups)
        return [self._footer.row_group(group).column(number) for group in groups]

    def read(self, columns: Sequence[str], start: int, stop: int) -> Any:
        """Return an Arrow table of rows `start` up to `stop`."""
        ranges = {
            c: numbers[start:stop] for c, numbers in self._range_index.items() if c in columns
        }
        stored = [column for column in columns if column not in ranges]
        with _explaining(self.file, self._stream):
            table = self._read_stored(stored, start, stop) if stored else None
        for name, part in ranges.items():
            array = pa.array(np.arange(len(part)) * part.step + part.start, pa.int64())
            table = pa.table({name: array}) if table is None else table.append_column(name, array)
        return table

    def are_whole_groups(self, start: int, stop: int) -> bool:
        """Tell whether some rows are all that their row groups hold."""
        return self._groups(start, stop)[1]

    def _groups(self, start: int, stop: int) -> tuple[range, bool]:
        """Return the row groups that hold some rows, and whether they hold no others."""
        first = int(self.group_starts.searchsorted(start, "right")) - 1
        end = int(self.group_starts.searchsorted(stop))
        edges = self.group_starts[first], self.group_starts[end]
        return range(first, end), edges == (start, stop)

    def _ranges(self, groups: range, leaves: list[int]) -> list[Range]:
        """Return what is worth fetching of some leaves before they are read: on a disk, nothing."""
        return fetching.chunk_ranges(self._footer, groups, leaves) if self._is_remote else []

    def _read_stored(self, columns: Sequence[str], start: int, stop: int) -> Any:
        (groups, whole), numbers = self._groups(start, stop), self.leaf_numbers(columns)
        if whole:
            with fetched(self._stream, self._ranges(groups, numbers)):
                return self._reader.read_row_groups(groups, numbers, use_threads=False)
        # Part of a row group. Arrow holds a page of each column that it reads, so they take turns.
        names, parts = list(dict.fromkeys(columns)), []
        first = int(self.group_starts[groups[0]])
        step = max(1, (stop - start) // 4)
        turns = [
            self.leaf_numbers(names[at : at + _COLUMNS_AT_ONCE])
            for at in range(0, len(names), _COLUMNS_AT_ONCE)
        ]
        with self.in_pages() as reader:
            for together, ranges in fetching.together(turns, partial(self._ranges, groups)):
                with fetched(self._stream, ranges):
                    for leaves in together:
                        batches = reader.iter_batches(step, groups, leaves, use_threads=False)
                        parts.append(_rows_between(batches, start - first, stop - first))
        schema = pa.schema([field for part in parts for field in part.schema])
        return pa.Table.from_arrays([a for part in parts for a in part.columns], schema=schema)


def _rows_between(batches: Iterator[Any], start: int, stop: int) -> Any:
    """Return a table of some rows. The earlier ones must be decoded too, but needn't be kept."""
    kept, place = [], 0
    for batch in batches:
        if place + batch.num_rows > start:
            skipped = max(start - place, 0)
            kept.append(batch.slice(skipped, stop - place - skipped))
        if (place := place + batch.num_rows) >= stop:
            break
    return pa.Table.from_batches(kept)
