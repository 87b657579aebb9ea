"""From joined series to fields and pieces, and from a piece to its rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from daskshard.core.batch import Array, Batch, Column, Masked, concat, values_of
from daskshard.core.missing import flatten_schema
from daskshard.core.schema import Field, Schema, conform, row_width, unify
from daskshard.core.storage.files import File
from daskshard.errors import DaskshardError, naming
from daskshard.sources.base import TEXT_OVERHEAD, Description, Input, Piece
from daskshard.sources.convert import mask_of, nullable, with_mask
from daskshard.sources.field_order import Entry, entries_of
from daskshard.sources.file_source import with_files
from daskshard.sources.netcdf.align import Arrangement, Grid
from daskshard.sources.netcdf.file import Variable, open_netcdf
from daskshard.sources.netcdf.header import Header
from daskshard.sources.netcdf.series import Series, no_variable, runs


@dataclass(frozen=True, eq=False)
class _Reading:
    """How one field is read from one file."""

    variable: Variable
    axis: int
    arrangement: Arrangement


_FileReadings = dict[str, _Reading]  # by field


@dataclass(frozen=True, eq=False)
class _Stretch:
    """A piece's share of one series: steps of some files, and the order to put them in."""

    parts: list[tuple[File, range | Array, _FileReadings]]
    order: Array | None


def describe_series(
    input: Input,
    series: Sequence[Series],
    grid: Grid,
    window: int | None,
    coordinate: str | None,
    piece_bytes: int,
) -> Description:
    """Describe the rows that joined series give. Each piece's `detail` is a stretch of each."""
    schema: Schema = {}
    order: list[Entry] = []
    readings: list[list[_FileReadings]] = []  # by series, and then by file
    warnings = []
    for one in series:
        key_field = coordinate if one is series[0] else None
        own = [_readings(header, one.names, grid, key_field) for header in one.headers]
        schemas = [
            (str(header.file), _schema(header, how, window))
            for header, how in zip(one.headers, own, strict=True)
        ]
        schema |= unify(schemas)
        order += [entry for _, found in schemas for entry in entries_of(found)]
        readings.append(own)
        warnings += unit_warnings(one.headers, one.names)
    if coordinate and coordinate not in schema:  # the files have none, so it numbers the steps
        schema[coordinate] = Field("int64", (window,) if window else ())
        order.append((coordinate, None))

    width = window or 1
    rows, left_over = divmod(series[0].steps, width)
    with naming(input):
        row_memory, row_sizes = _sizes(flatten_schema(schema), series, rows)
    pieces = []
    for start, stop in pairwise(series[0].cuts(max(1, piece_bytes // (row_memory or 1)), width)):
        stretches = [
            _stretch(one, own, start * width, stop * width)
            for one, own in zip(series, readings, strict=True)
        ]
        files = dict.fromkeys(file for stretch in stretches for file, _, _ in stretch.parts)
        nbytes = (stop - start) * row_memory
        pieces.append(Piece(with_files(input, files), start, stop, nbytes, stretches))

    dropped = {}
    if left_over:
        dropped[f"incomplete window of {width:,} steps"] = 1
        warnings.append(
            f"Dropped the last {left_over:,} of the {series[0].steps:,} steps of {series[0]}, "
            f"which don't fill a window of {width:,}."
        )
    warnings = [*grid.warnings, *warnings]
    return Description(schema, pieces, row_sizes, dropped, warnings, order=[*dict.fromkeys(order)])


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


def _stretch(series: Series, readings: list[_FileReadings], start: int, stop: int) -> _Stretch:
    steps, order = series.locate(start, stop)
    parts = [(series.headers[n].file, own, readings[n]) for n, own in steps.items()]
    return _Stretch(parts, order)


def unit_warnings(headers: Sequence[Header], names: dict[str, str]) -> list[str]:
    """Return a warning for each variable, other than of times, whose files differ in its unit."""
    warnings = []
    for name in names.values():
        untimed = [h for h in headers if name in h.types and not h.types[name].unit]
        units = dict.fromkeys(filter(None, (header.units.get(name) for header in untimed)))
        if len(units) > 1:
            warnings.append(
                f"{name!r} is in {' in some files, and in '.join(map(repr, units))} in others. "
                "Values aren't converted."
            )
    return warnings


def _readings(
    header: Header, names: dict[str, str], grid: Grid, coordinate: str | None
) -> _FileReadings:
    """Return how each field is read from one file, with its key as the field `coordinate`."""
    readings = {}
    for field, name in names.items():
        if name not in header.types:
            raise no_variable(name, [header], header.axis)
        variable = header.known[name]
        axis = variable.dimensions.index(str(header.axis))
        readings[field] = _Reading(variable, axis, grid.arrange(header, name))
    if coordinate and header.key:
        readings[coordinate] = _Reading(header.known[header.key], 0, Arrangement())
    return readings


def _schema(header: Header, readings: _FileReadings, window: int | None) -> Schema:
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
        schema[name] = _with_shape(value, _row_shape(reading, window))
    return schema


def _row_shape(reading: _Reading, window: int | None) -> tuple[int | None, ...]:
    if reading.variable.ragged:
        return (None,)
    step = [length for axis, length in enumerate(reading.variable.shape) if axis != reading.axis]
    if reading.arrangement.axes:
        step = [step[axis - 1] for axis in reading.arrangement.axes]
    return (window, *step) if window else tuple(step)


def _with_shape(field: Field, shape: tuple[int | None, ...]) -> Field:
    """Return a field in another shape, with a flag for each value if it had one."""
    shaped = replace(field, shape=shape)
    return nullable(shaped) if field.null_rows or field.null_items else shaped


def read_steps(piece: Piece, schema: Schema, window: int | None, coordinate: str | None) -> Batch:
    """Return a piece's rows: its steps, or windows of them."""
    if window:
        schema = {name: _with_shape(field, field.shape[1:]) for name, field in schema.items()}
    batch: Batch = {}
    for stretch in piece.detail:
        parts = [_read_part(file, steps, how, schema) for file, steps, how in stretch.parts]
        for name in list(parts[0]):
            column = concat([part.pop(name) for part in parts])
            batch[name] = column if stretch.order is None else column[stretch.order]
    if coordinate in schema and coordinate not in batch:
        width = window or 1
        batch[str(coordinate)] = np.arange(piece.start * width, piece.stop * width)
    if not window:
        return batch
    return {name: _in_windows(column, piece.rows, window) for name, column in batch.items()}


def _in_windows(steps: Column, rows: int, window: int) -> Column:
    values = values_of(steps)
    windows = values.reshape(rows, window, *values.shape[1:])
    if isinstance(steps, Masked):
        return with_mask(windows, mask_of(steps).reshape(windows.shape))
    return windows


def _read_part(file: File, steps: range | Array, readings: _FileReadings, schema: Schema) -> Batch:
    """Return some steps of one file, conformed so that they can be joined with other files'."""
    readings = {name: reading for name, reading in readings.items() if name in schema}
    batch = {}
    with open_netcdf(file, {reading.variable.path for reading in readings.values()}) as arrays:
        for name, reading in readings.items():
            variable, field = reading.variable, schema[name]
            blocks = [variable.raw(arrays, reading.axis, run) for run in runs(steps)]
            raw = np.ascontiguousarray(reading.arrangement.apply(np.asarray(concat(blocks))))
            column = variable.decode(raw, field)
            if (field.null_rows or field.null_items) and variable.coding and not variable.ragged:
                column = with_mask(values_of(column), variable.coding.missing(raw))
            batch[name] = conform(name, column, field)
    return batch
