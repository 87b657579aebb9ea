"""Reading some columns of a small table, from parquet or from CSV as spreadsheets save it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from daskshard.core.text import decode_text
from daskshard.core.wording import counted, suggestion
from daskshard.errors import DaskshardError

SIZE_LIMIT, ROW_LIMIT = 32 * 2**20, 250_000

_DELIMITERS = ",;\t|"
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d\d?|\d{4,})")
_HEAD_LINES = 100  # where the header is looked for
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods; .xls


class Sheet(NamedTuple):
    """Columns of a table as text, in which a missing value is empty. All of it is JSON data.

    Attributes
    ----------
    where
        The file, as messages name it.
    lines
        Each row's line in a CSV file, or its number in a parquet file.
    delimiter
        That of a CSV file. Parquet has none.
    dtypes
        The types that a parquet file gives its columns.
    decimal_commas
        Whether any cell of a CSV file, in any column, is like ``21,5``.
    """

    where: str
    cells: dict[str, list[str]]
    lines: list[int]
    delimiter: str
    dtypes: dict[str, str]
    decimal_commas: bool = False

    def place(self, row: int) -> str:
        """Return the words that lead a user to a row."""
        return f"{'line' if self.delimiter else 'row'} {self.lines[row]}"

    def error(self, row: int, text: str) -> DaskshardError:
        """Return the error for a mistake in a row."""
        return DaskshardError(f"{self.where}, {self.place(row)}: {text}", file=self.where)


def read_sheet(content: bytes, where: str, names: Sequence[str]) -> Sheet:
    """Return the named columns of a file, without the rows that are empty in all of them."""
    if content.startswith(_WORKBOOK_SIGNATURES):
        raise _refusal(where, "is a workbook or an archive. Save it as CSV.")
    sheet = (_read_parquet if content.startswith(b"PAR1") else _read_csv)(content, where, names)
    filled = [
        row for row, cells in enumerate(zip(*sheet.cells.values(), strict=True)) if any(cells)
    ]
    if not filled:
        raise _refusal(where, "has no rows. Add one for each key.")
    cells = {name: [column[row] for row in filled] for name, column in sheet.cells.items()}
    return sheet._replace(cells=cells, lines=[sheet.lines[row] for row in filled])


def _refusal(where: str, text: str) -> DaskshardError:
    return DaskshardError(f"{where} {text}", file=where)


def _too_large(where: str) -> DaskshardError:
    return _refusal(
        where,
        f"is over a Lookup's limit of {ROW_LIMIT:,} rows or {SIZE_LIMIT // 2**20} MiB. "
        "Join so large a table to the input beforehand.",
    )


def _check_header(header: Sequence[str], where: str, names: Sequence[str]) -> None:
    if not any(header):
        raise _refusal(where, "is empty. Give it a header, and a row for each key.")
    for name in names:
        if name not in header:
            hint = suggestion(name, (f"{known:.60}" for known in header if known))
            raise _refusal(where, f"has no column {name!r}. {hint}")
        if header.count(name) > 1:
            raise _refusal(where, f"has {header.count(name)} columns {name!r}. Keep one.")


class _Header(NamedTuple):
    """A line that may name the columns, if its cells are parted by `delimiter`."""

    cells: list[str]
    delimiter: str
    line: int


def _read_csv(content: bytes, where: str, names: Sequence[str]) -> Sheet:
    text = io.StringIO("".join(decode_text(content, where).blocks))
    header = _find_header(text, names)
    _check_header(header.cells, where, names)
    places = {name: header.cells.index(name) for name in names}
    sheet = Sheet(where, {name: [] for name in names}, [], header.delimiter, {})
    named = max(place for place, name in enumerate(header.cells, 1) if name)
    for line, cells in _rows_below(header, text, where):
        is_comment = len(cells) < named and cells[0].startswith("#")
        if is_comment or cells == header.cells:  # files that were joined repeat their header
            continue
        # With a cell too few or too many, the others may have moved to the wrong columns.
        if len(cells) < named or (len(cells) > len(header.cells) and any(cells[named:])):
            raise DaskshardError(
                f"{where}, line {line}: it has {counted(len(cells), 'cell')}, but the header has "
                f"{named}. Give each column one, in quotes if it holds {header.delimiter!r}.",
                file=where,
            )
        if len(sheet.lines) == ROW_LIMIT:
            raise _too_large(where)
        sheet.lines.append(line)
        if not sheet.decimal_commas and any(map(_DECIMAL_COMMA.fullmatch, cells)):
            sheet = sheet._replace(decimal_commas=True)
        for name, place in places.items():
            sheet.cells[name].append(cells[place])
    return sheet


def _find_header(text: io.StringIO, names: Sequence[str]) -> _Header:
    """Return the first line with the most of the names. Those tell the delimiter and any titles."""
    candidates = [_Header([], ",", 0)]
    for delimiter in _DELIMITERS:
        text.seek(0)
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if cells and cells[0] not in names:
                    cells[0] = cells[0].lstrip("# ")  # as NumPy's savetxt writes it
                candidates.append(_Header(cells, delimiter, reader.line_num))
                if set(names) <= set(cells) or reader.line_num >= _HEAD_LINES:
                    break
        except csv.Error:
            continue  # with the wrong delimiter, a quote may seem never to close
    wanted = {name.casefold() for name in names}

    def likeness(header: _Header) -> tuple[bool, int, int]:
        if set(names) <= set(header.cells):
            return True, 0, -header.line
        alike = wanted.intersection(cell.casefold() for cell in header.cells)
        return False, len(alike), sum(map(bool, header.cells))

    return max(candidates, key=likeness)


def _rows_below(header: _Header, text: io.StringIO, where: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line and the cells of each row that isn't empty."""
    text.seek(0)
    for _ in range(header.line):
        text.readline()
    reader = csv.reader(text, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    line = header.line + 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise DaskshardError(
            f"{where}, line {line}: it isn't valid CSV ({error}). Check its quotes.", file=where
        ) from None


def _read_parquet(content: bytes, where: str, names: Sequence[str]) -> Sheet:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        _check_header(file.schema_arrow.names, where, names)
        for name in names:
            if pa.types.is_nested(kind := file.schema_arrow.field(name).type):
                raise _refusal(where, f"has {kind} in {name!r}. Give one value a row.")
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        chunks = (group.column(number) for group in groups for number in range(group.num_columns))
        size = sum(one.total_uncompressed_size for one in chunks if one.path_in_schema in names)
        if file.metadata.num_rows > ROW_LIMIT or size > SIZE_LIMIT:
            raise _too_large(where)
        # As dictionaries, so that a long text isn't written out for each row that has it.
        table = pq.ParquetFile(pa.BufferReader(content), read_dictionary=names).read(list(names))
        cells = {name: _parquet_cells(table[name]) for name in names}
    except (pa.ArrowException, OSError, ValueError) as error:
        raise _refusal(
            where, f"can't be read as parquet ({error!s:.100}). Save it again."
        ) from None
    dtypes = {name: dtype for name in names if (dtype := _parquet_dtype(table[name].type))}
    return Sheet(where, cells, list(range(1, table.num_rows + 1)), "", dtypes)


def _parquet_cells(column: Any) -> list[str]:
    import pyarrow as pa

    cells: list[str] = []
    for chunk in column.chunks:
        if pa.types.is_dictionary(chunk.type):
            texts = [_as_text(value) for value in chunk.dictionary.to_pylist()]
            cells += ["" if index is None else texts[index] for index in chunk.indices.to_pylist()]
        else:
            cells += map(_as_text, chunk.to_pylist())
    return cells


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return "" if value is None else str(value)  # a float's text gives the same float again


def _parquet_dtype(kind: Any) -> str | None:
    """Return the type of a column's field, or None if its values decide that."""
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return None
    if pa.types.is_integer(kind):
        return "uint64" if pa.types.is_uint64(kind) else "int64"
    if pa.types.is_floating(kind):
        return "float64"
    return "bool" if pa.types.is_boolean(kind) else "bytes"
