"""From joined series to fields and pieces, and from a piece to its rows."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from daskshard.core.batch import Array, Batch, Column, Masked, concat, values_of
from daskshard.core.meaning.conversion import Conversion, convert
from daskshard.core.meaning.meaning import UNKNOWN, Meanings
from daskshard.core.meaning.reconciling import Conversions, converted_field
from daskshard.core.missing import flatten_schema
from daskshard.core.schema import Field, Schema, conform, row_width, unify
from daskshard.core.storage.files import File
from daskshard.core.wording import counted, listing
from daskshard.errors import DaskshardError, naming
from daskshard.sources.bad_files import blaming
from daskshard.sources.base import (
    TEXT_OVERHEAD,
    Description,
    FileRows,
    Input,
    Piece,
    most_piece_rows,
)
from daskshard.sources.convert import mask_of, nullable, with_mask
from daskshard.sources.field_order import Entry, entries_of
from daskshard.sources.file_source import with_files
from daskshard.sources.netcdf.agreement import Agreement
from daskshard.sources.netcdf.file import Variable
from daskshard.sources.netcdf.header import Header
from daskshard.sources.netcdf.segments import split_segments
from daskshard.sources.netcdf.series import Series, runs
from daskshard.sources.netcdf.stored import Opener


@dataclass(frozen=True, eq=False)
class _Reading:
    """How one field is read from one file."""

    variable: Variable
    axis: int
    conversions: tuple[Conversion, ...]


_FileReadings = dict[str, _Reading]  # by field


@dataclass(frozen=True, eq=False)
class _Stretch:
    """A piece's share of one series: steps of some files, and the order to put them in."""

    parts: list[tuple[File, range | Array, _FileReadings]]
    order: Array | None
    static: bool


@dataclass(frozen=True, eq=False)
class _Steps:
    """A piece's `detail`: the numbers of its steps, and where each series has those."""

    numbers: range
    stretches: list[_Stretch]


def describe_series(
    input: Input,
    series: Sequence[Series],
    agreement: Agreement,
    window: int | None,
    piece_bytes: int,
) -> Description:
    """Describe the fields and the pieces that joined series give."""
    schema: Schema = {}
    order: list[Entry] = []
    readings: list[list[_FileReadings]] = []  # by series, and then by file
    for one, conversions in zip(series, agreement.conversions, strict=True):
        own = [_readings(one, *pair) for pair in zip(one.headers, conversions, strict=True)]
        schemas = [
            (str(header.file), _schema(header, how, window, agreement.meanings))
            for header, how in zip(one.headers, own, strict=True)
        ]
        schema |= unify(schemas)
        order += [entry for _, found in schemas for entry in entries_of(found)]
        readings.append(own)
    coordinate = series[0].key_field
    if coordinate and coordinate not in schema:  # the files have none, so it numbers the steps
        schema[coordinate] = Field("int64", (window,) if window else ())
        order.append((coordinate, None))

    width, segments = window or 1, split_segments([one for one in series if not one.static], input)
    with naming(input):
        rows = sum(len(segment.steps) // width for segment in segments)
        row_memory, row_sizes = _sizes(flatten_schema(schema), series, rows)
    piece_rows = min(piece_bytes // (row_memory or 1), most_piece_rows(piece_bytes))
    edges = series[0].edges(max(1, piece_rows), width)
    ends = np.cumsum([len(segment.steps) // width for segment in segments]).tolist()
    left_out = tuple(end for end, one in zip(ends, segments, strict=True) if len(one.steps) % width)
    pieces: list[Piece] = []
    for segment in segments:
        for steps in _cut(segment.steps, edges, width):
            stretches = [_stretch(*pair, steps) for pair in zip(series, readings, strict=True)]
            files = dict.fromkeys(file for stretch in stretches for file, _, _ in stretch.parts)
            start, count = pieces[-1].stop if pieces else 0, len(steps) // width
            near = left_out[bisect_left(left_out, start) : bisect_right(left_out, start + count)]
            own_input = replace(with_files(input, files), left_out=near)
            detail = _Steps(steps, stretches)
            nbytes = count * row_memory
            pieces.append(Piece(own_input, start, start + count, nbytes, detail, segment.named_by))

    dropped, warnings = _left_over(series[0], [segment.steps for segment in segments], width)
    return Description(schema, pieces, row_sizes, dropped, warnings, order=[*dict.fromkeys(order)])


def _cut(segment: range, edges: Array, width: int) -> Iterator[range]:
    """Yield the steps of a segment's pieces, which end at the last whole row before each edge."""
    inner = edges[edges.searchsorted(segment.start) : edges.searchsorted(segment.stop)]
    rows = {0, *((inner - segment.start) // width).tolist(), len(segment) // width}
    for start, stop in pairwise(sorted(rows)):
        yield segment[start * width : stop * width]


def _left_over(
    series: Series, segments: list[range], width: int
) -> tuple[dict[str, int], list[str]]:
    """Return the count of windows that can't be filled, by cause, and a warning of those."""
    short = [segment for segment in segments if len(segment) % width]
    if not short:
        return {}, []
    steps = sum(len(segment) % width for segment in short)
    if len(segments) == 1:
        warning = (
            f"Dropped the last {steps:,} of the {series.steps:,} steps of {series}, "
            f"which don't fill a window of {width:,}."
        )
    else:
        last = (s[-1] if series.order is None else series.order[s[-1]] for s in short)
        files = dict.fromkeys(series.header_at(step).file for step in last)
        warning = (
            f"Dropped {counted(steps, 'step')} at the end of {listing(files, 3)}, too few for a "
            f"window of {width:,}. No window runs from the files of one split into another's."
        )
    return {f"incomplete window of {width:,} steps": len(short)}, [warning]


def _sizes(
    written: Schema, series: Sequence[Series], rows: int
) -> tuple[int, list[tuple[int, int]]]:
    """Return the bytes that a row takes in memory, and the description's `row_sizes`."""
    varying = sum(not field.fixed_size for field in written.values())
    if not (rows and varying):
        return row_width(written), []
    # Headers don't give the length of texts, but their files must hold them.
    file_bytes = sum(header.file.size for one in series for header in one.headers)
    row_bytes = max(row_width(written), file_bytes // rows)
    return row_bytes + TEXT_OVERHEAD * varying, [(rows, rows * row_bytes)]


def _stretch(series: Series, readings: list[_FileReadings], steps: range) -> _Stretch:
    by_file, order = series.locate(steps.start, steps.stop)
    parts = [(series.headers[n].file, own, readings[n]) for n, own in by_file.items()]
    return _Stretch(parts, order, series.static)


def _readings(series: Series, header: Header, conversions: Conversions) -> _FileReadings:
    """Return how each field is read from one file."""
    return {
        field: _Reading(own, own.dimensions.index(str(header.axis)), conversions.get(field, ()))
        for field, own in series.variables(header).items()
    }


def _schema(
    header: Header, readings: _FileReadings, window: int | None, meanings: Meanings
) -> Schema:
    """Return the fields that one file gives."""
    schema: Schema = {}
    for name, reading in readings.items():
        variable = reading.variable
        if variable.ragged and window:
            raise DaskshardError(
                f"{header.file}: {variable.name!r} has steps of unequal length, which make no "
                "window. Leave it out of the fields.",
                file=header.file,
            )
        assert variable.coding is not None
        value = header.types.get(variable.name, variable.coding.field)
        stored = with_shape(value, _row_shape(reading, window))
        schema[name] = converted_field(stored, reading.conversions, meanings.get(name, UNKNOWN))
    return schema


def _row_shape(reading: _Reading, window: int | None) -> tuple[int | None, ...]:
    if reading.variable.ragged:
        return (None,)
    step = [length for axis, length in enumerate(reading.variable.shape) if axis != reading.axis]
    return (window, *step) if window else tuple(step)


def with_shape(field: Field, shape: tuple[int | None, ...]) -> Field:
    """Return a field in another shape, with a flag for each value if it had one."""
    shaped = replace(field, shape=shape)
    return nullable(shaped) if field.null_rows or field.null_items else shaped


def read_steps(
    opener: Opener, piece: Piece, schema: Schema, window: int | None, coordinate: str | None
) -> Batch:
    """Return a piece's rows: its steps, or windows of them."""
    if window:
        schema = {name: with_shape(field, field.shape[1:]) for name, field in schema.items()}
    batch: Batch = {}
    for stretch in piece.detail.stretches:
        parts = [_read_part(opener, file, steps, how, schema) for file, steps, how in stretch.parts]
        for name in list(parts[0]):
            column = concat([part.pop(name) for part in parts])
            batch[name] = column if stretch.order is None else column[stretch.order]
    if coordinate in schema and coordinate not in batch:
        batch[str(coordinate)] = np.arange(piece.detail.numbers.start, piece.detail.numbers.stop)
    if not window:
        return batch
    return {name: _in_windows(column, piece.rows, window) for name, column in batch.items()}


def steps_at(piece: Piece, offset: int) -> list[tuple[File, int]]:
    """Return, for each series, the file of a piece's step and its number in that file."""
    found = []
    for stretch in piece.detail.stretches:
        if stretch.static:
            continue
        steps = [(file, int(step)) for file, numbers, _ in stretch.parts for step in numbers]
        found.append(steps[offset if stretch.order is None else stretch.order[offset]])
    return found


def steps_in_files(piece: Piece) -> list[list[FileRows]]:
    """Return, for each series, where a piece's steps lie, in their order."""
    return [_in_files(stretch) for stretch in piece.detail.stretches if not stretch.static]


def _in_files(stretch: _Stretch) -> list[FileRows]:
    paths = [file.path for file, _, _ in stretch.parts]
    own = [steps for _, steps, _ in stretch.parts]
    if stretch.order is None and all(isinstance(steps, range) for steps in own):
        return [FileRows(path, range(s[0], s[-1] + 1)) for path, s in zip(paths, own, strict=True)]
    files, steps = np.repeat(range(len(own)), list(map(len, own))), np.concatenate(own)
    if stretch.order is not None:
        files, steps = files[stretch.order], steps[stretch.order]
    edges = np.flatnonzero((np.diff(files) != 0) | (np.diff(steps) != 1)) + 1
    return [
        FileRows(paths[files[start]], range(steps[start], steps[start] + stop - start))
        for start, stop in pairwise([0, *edges.tolist(), len(steps)])
    ]


def _in_windows(steps: Column, rows: int, window: int) -> Column:
    values = values_of(steps)
    windows = values.reshape(rows, window, *values.shape[1:])
    if isinstance(steps, Masked):
        return with_mask(windows, mask_of(steps).reshape(windows.shape))
    return windows


def _read_part(
    opener: Opener, file: File, steps: range | Array, readings: _FileReadings, schema: Schema
) -> Batch:
    """Return some steps of one file, conformed so that they can be joined with other files'."""
    readings = {name: reading for name, reading in readings.items() if name in schema}
    batch: Batch = {}
    paths = {reading.variable.path for reading in readings.values()}
    with blaming(file.path, file), opener(file, paths) as arrays:
        for name, reading in readings.items():
            variable, field = reading.variable, schema[name]
            blocks = [variable.raw(arrays, reading.axis, run) for run in runs(steps)]
            column = variable.decode(np.ascontiguousarray(concat(blocks)), field)
            batch[name] = conform(name, convert(name, column, field, reading.conversions), field)
    return batch
