"""What a parquet file's footer, or else a look at its values, tells of a column's type and size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskshard.core.schema import Field
from daskshard.errors import DaskshardError
from daskshard.sources.arrow import decimals
from daskshard.sources.arrow.flat import flat_columns, may_hold_nat, scalar_field
from daskshard.sources.arrow.scan import Scan
from daskshard.sources.convert import NOT_A_TIME
from daskshard.sources.parquet import texts
from daskshard.sources.parquet.file import ParquetFile

_SIZE_RUNS = 128  # runs of rows in a file whose sizes a scan tells apart
_SCAN_BYTES = 2**24
_MOST_MILLISECONDS = 2**63 // 10**6 - 1  # that int64 nanoseconds reach


def _stored_bytes(file: ParquetFile, column: str) -> int:
    return sum(chunk.total_uncompressed_size for chunk in file.chunks(column))


def guessed_text_bytes(file: ParquetFile, column: str) -> int:
    return texts.footer_guess(file.chunks(column))


def text_length(file: ParquetFile, column: str) -> float:
    """Return the mean length of a column's texts, from the footer or else from a sample."""
    chunks = file.chunks(column)
    if all(map(texts.stored_in_full, chunks)):
        return _stored_bytes(file, column) / file.rows
    # Arrow can leave texts in their dictionary, but must spell out those with shared prefixes.
    prefixed = any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in chunks)
    step = min(2**8 if prefixed else 2**16, _rows_in(file, 2**20, [column]))
    numbers, groups = file.leaf_numbers([column]), texts.sampled_groups(chunks)
    lengths = []
    with file.in_pages(read_dictionary=None if prefixed else numbers) as reader:
        for group in groups:
            batches = reader.iter_batches(step, [group], numbers, use_threads=False)
            lengths.append(texts.mean_length(_storage(batch[0]) for batch in batches))
    return float(np.average(lengths, weights=[chunks[group].num_values for group in groups]))


def footer_field(file: ParquetFile, column: str) -> Field | None:
    """Return a column's field, or None if the footer doesn't settle it."""
    if not file.is_stored(column):
        return Field("int64")
    field = scalar_field(file.types[column])
    if field is None:
        return None
    null_counts: list[Any] = [
        chunk.statistics.null_count if chunk.statistics is not None else None
        for chunk in file.chunks(column)
    ]
    if None in null_counts:  # floats need no count, since their nulls become NaN
        return field if field.numpy_dtype.kind == "f" and not field.all_null else None
    if not any(null_counts) and not field.all_null:
        return field
    return replace(field, null_rows=any(null_counts), all_null=sum(null_counts) == file.rows)


def leaves_doubt(file: ParquetFile, column: str, field: Field) -> bool:
    """Tell whether a column's values may change its `footer_field`: NaT or long decimals."""
    if field.decimal:
        statistics = [chunk.statistics for chunk in file.chunks(column)]
        return not decimals.fit_floats(file.types[column], statistics)
    if field.dtype != "int64" or not may_hold_nat(file.arrow_field(column)):
        return False
    # fastparquet leaves NaT out of its statistics, even where it stores that as a number.
    return "fastparquet" in file.writer or not extremes(file, column)


def extremes(file: ParquetFile, column: str) -> tuple[int, int] | None:
    """Return the least and greatest stored time, if the footer tells them and has no NaT."""
    ends = []
    for chunk in file.chunks(column):
        found = chunk.statistics
        if found is not None and found.has_min_max and chunk.physical_type != "INT96":
            ends += [found.min_raw, found.max_raw]
        elif chunk.num_values and (found is None or found.null_count != chunk.num_values):
            return None
    return (min(ends), max(ends)) if ends and NOT_A_TIME not in ends else None


def scan_columns(file: ParquetFile, columns: Sequence[str], whole: bool) -> Scan:
    """Read columns, or just their first rows, to find their fields and their rows' sizes."""
    scan = Scan()
    step = min(max(16, file.rows // _SIZE_RUNS), _rows_in(file, _SCAN_BYTES, columns))
    for batch in file.batches(step, file.leaf_numbers(columns)):
        scan.dictionary_bytes = 0
        for column in columns:
            for flat in flat_columns(batch.field(column), batch[column]):
                if flat.name != column and file.is_stored(flat.name):
                    raise DaskshardError(
                        f"{file.file} has a column {flat.name!r}, and a member of {column!r} "
                        "that would get that name too. Rename one.",
                        file=file.file,
                    )
                scan.add(flat)
        nbytes = batch.nbytes + scan.dictionary_bytes
        if not whole:
            scan.row_sizes.append((file.rows, nbytes * file.rows // batch.num_rows))
            break
        scan.row_sizes.append((batch.num_rows, nbytes))
    return scan


def check_times(file: ParquetFile, columns: Sequence[str]) -> None:
    """Refuse Spark's INT96 times where nanoseconds can't hold them: Arrow would wrap them."""
    int96 = [c for c in columns if file.is_stored(c) and file.leaf(c).physical_type == "INT96"]
    if not int96:
        return
    leaves = file.leaf_numbers(int96)
    for batch in file.batches(2**16, leaves, coerce_int96_timestamp_unit="ms"):
        for column in int96:
            for flat in flat_columns(batch.field(column), batch[column]):
                _check_milliseconds(file, flat.name, flat.values)


def _check_milliseconds(file: ParquetFile, name: str, values: Any) -> None:
    if not pa.types.is_timestamp(values.type):
        return
    ticks = values.view(pa.int64()).fill_null(0).to_numpy()
    ticks = ticks[ticks != NOT_A_TIME // 10**6]
    if np.abs(ticks).max(initial=0) > _MOST_MILLISECONDS:
        raise DaskshardError(
            f"{file.file}: {name!r} holds INT96 times outside the years 1678 "
            "to 2261. Save them as TIMESTAMP_MICROS, or leave the field out.",
            file=file.file,
        )


def _rows_in(file: ParquetFile, nbytes: int, columns: Sequence[str]) -> int:
    """Estimate how many rows of some columns take `nbytes`."""
    return max(1, nbytes * file.rows // max(1, sum(_stored_bytes(file, c) for c in columns)))


def _storage(array: Any) -> Any:
    return array.storage if isinstance(array.type, pa.BaseExtensionType) else array
