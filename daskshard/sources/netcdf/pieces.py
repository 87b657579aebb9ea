"""From joined series to fields and pieces, and from a piece to its rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from daskshard.core.batch import Array, Batch, Column, concat
from daskshard.core.schema import Field, Schema, conform, unify
from daskshard.core.storage.files import File
from daskshard.errors import DaskshardError
from daskshard.sources.base import TEXT_OVERHEAD, Description, Input, Piece
from daskshard.sources.netcdf.align import Arrangement, Grid
from daskshard.sources.netcdf.file import Variable, fields_of, open_netcdf
from daskshard.sources.netcdf.header import Header
from daskshard.sources.netcdf.series import Series, no_variable, runs


@dataclass(frozen=True, eq=False)
class _Reading:
    """How one field is read from one file."""

    variable: Variable
    axis: int
    arrangement: Arrangement


@dataclass(frozen=True, eq=False)
class _Stretch:
    """A piece's share of one series: steps of some files, and the order to put them in."""

    parts: list[tuple[File, range | Array, dict[str, _Reading]]]
    order: Array | None


def describe_series(
    input: Input,
    series: Sequence[Series],
    grid: Grid,
    window: int | None,
    coordinate: str | None,
    piece_bytes: int,
) -> Description:
    schema: Schema = {}
    readings, notes = [], []
    for one in series:
        own = [
            _readings(h, one.names, grid, coordinate if one is series[0] else None)
            for h in one.headers
        ]
        found = [
            (str(h.file), _schema(h, r, window)) for h, r in zip(one.headers, own, strict=True)
        ]
        schema |= unify(found)
        readings.append(own)
        notes += unit_notes(one.headers, one.names)
    if coordinate:
        schema.setdefault(coordinate, Field("int64", (window,) if window else ()))

    width = window or 1
    rows, over = divmod(series[0].steps, width)
    row_bytes = sum(field.item_bytes for field in schema.values())
    grains = []
    if rows and not all(field.fixed_size for field in schema.values()):
        # Headers don't give the length of texts, but their files must hold them.
        row_bytes = max(row_bytes, sum(h.file.size for s in series for h in s.headers) // rows)
        grains = [(rows, rows * row_bytes)]
        row_bytes += TEXT_OVERHEAD * sum(not field.fixed_size for field in schema.values())
    pieces = []
    for start, stop in pairwise(series[0].cuts(max(1, piece_bytes // (row_bytes or 1)), width)):
        stretches = []
        for one, own in zip(series, readings, strict=True):
            steps, order = one.locate(start * width, stop * width)
            parts = [(one.headers[n].file, part, own[n]) for n, part in steps.items()]
            stretches.append(_Stretch(parts, order))
        files = tuple(dict.fromkeys(file for s in stretches for file, _, _ in s.parts))
        needed = Input(files, input.constants)
        pieces.append(Piece(needed, start, stop, (stop - start) * row_bytes, stretches))

    dropped = {}
    if over:
        dropped[f"incomplete window of {width:,} steps"] = 1
        notes.append(
            f"Dropped the last {over:,} of the {series[0].steps:,} steps of {series[0]}, which "
            f"don't fill a window of {width:,}."
        )
    return Description(schema, pieces, grains, dropped, [*grid.notes, *notes])


def unit_notes(headers: Sequence[Header], names: dict[str, str]) -> list[str]:
    notes = []
    for name in names.values():
        plain = [h for h in headers if name in h.types and not h.types[name][0].unit]
        if len(units := dict.fromkeys(filter(None, (h.units.get(name) for h in plain)))) > 1:
            notes.append(
                f"{name!r} is in {' in some files, and in '.join(map(repr, units))} in others. "
                "Values aren't converted."
            )
    return notes


def _readings(
    header: Header, names: dict[str, str], grid: Grid, coordinate: str | None
) -> dict[str, _Reading]:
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


def _schema(header: Header, readings: dict[str, _Reading], window: int | None) -> Schema:
    schema: Schema = {}
    for name, reading in readings.items():
        variable = reading.variable
        across = [length for n, length in enumerate(variable.shape) if n != reading.axis]
        shape: list[int | None] = [across[n - 1] for n in reading.arrangement.axes] or [*across]
        if variable.ragged and window:
            raise DaskshardError(
                f"{header.file}: {variable.name!r} has steps of unequal length, which make no "
                "window. Leave it out of the fields."
            )
        shape = [None] if variable.ragged else [window, *shape] if window else shape
        assert variable.coding is not None
        type = header.types.get(variable.name, (variable.coding.field, False))
        fields = fields_of(name, *type, tuple(shape))
        if taken := (fields.keys() - {name}) & readings.keys():
            raise DaskshardError(
                f"{header.file}: {name!r} has missing values, which a field {taken.pop()!r} would "
                "mark, but a variable has that name. Leave one of them out."
            )
        schema |= fields
    return schema


def read_steps(piece: Piece, schema: Schema, window: int | None, coordinate: str | None) -> Batch:
    if window:
        schema = {name: replace(field, shape=field.shape[1:]) for name, field in schema.items()}
    batch: Batch = {}
    for stretch in piece.detail:
        parts = [_read_part(file, steps, how, schema) for file, steps, how in stretch.parts]
        for name in list(parts[0]):
            column = concat([part.pop(name) for part in parts])
            batch[name] = column if stretch.order is None else column[stretch.order]
    if coordinate in schema and coordinate not in batch:
        batch[str(coordinate)] = np.arange(piece.start * (window or 1), piece.stop * (window or 1))
    if not window:
        return batch
    return {n: np.reshape(c, (piece.rows, window, *schema[n].item_shape)) for n, c in batch.items()}  # type: ignore[arg-type]


def _read_part(
    file: File, steps: range | Array, readings: dict[str, _Reading], schema: Schema
) -> dict[str, Column]:
    readings = {name: reading for name, reading in readings.items() if name in schema}
    marks = {field.mask_of: name for name, field in schema.items() if field.mask_of}
    found = {}
    with open_netcdf(file, {reading.variable.path for reading in readings.values()}) as arrays:
        for name, reading in readings.items():
            variable = reading.variable
            blocks = [variable.raw(arrays, reading.axis, run) for run in runs(steps)]
            raw = np.ascontiguousarray(reading.arrangement.apply(np.asarray(concat(blocks))))
            found[name] = conform(name, variable.decode(raw, schema[name]), schema[name])
            if name in marks and variable.coding:
                missing = variable.coding.missing(raw)
                found[marks[name]] = conform(marks[name], missing, schema[marks[name]])
    return found
