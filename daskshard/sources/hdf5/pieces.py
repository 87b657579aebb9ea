"""Describing the arrays of an HDF5 file: their sizes, missing values and pieces."""

from __future__ import annotations

import math
from itertools import pairwise

from daskshard.core.batch import row_bytes
from daskshard.core.cuts import even
from daskshard.core.schema import TEXT, Schema, mark_of
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.base import TEXT_OVERHEAD, Description, Input, Piece
from daskshard.sources.hdf5.arrays import Selection, read_leaves
from daskshard.sources.hdf5.file import check_storage, is_filtered, raw_offset, reading
from daskshard.sources.hdf5.values import Leaf

_SAMPLES, _SAMPLE_ROWS = 64, 16
# A piece grows to these sizes, whatever was asked for, before a chunk is decoded twice: for the
# largest dataset, and for the others.
_LARGEST_BAND, _COMMON_BAND = 256 * 2**20, 64 * 2**20


def describe_arrays(input: Input, selection: Selection, limit: int, exact: bool) -> Description:
    found, notes = selection.leaves, list(selection.warnings)
    datasets = {leaf.dataset: (name, leaf) for name, leaf in reversed(found.items())}
    if not (rows := next((leaf.rows for leaf in found.values()), 0)):
        return Description({}, [], warnings=notes)
    unwritten = []
    for name, leaf in datasets.values():
        with reading(name):
            unwritten += [] if check_storage(name, leaf.dataset) else [name]
    if unwritten:
        notes.append(
            f"{input}: parts of {listing(unwritten)} were never written, and hold the fill value."
        )
    grains = _grains(found, rows)
    stored = dict(datasets.values())
    held = sum(map(_stored_bytes, stored.values())) + max(size // count for count, size in grains)
    held -= sum(leaf.field.item_bytes for leaf in found.values() if _is_read_in_place(leaf))
    held += TEXT_OVERHEAD * sum(
        math.prod(leaf.field.item_shape) for leaf in found.values() if leaf.field.dtype == TEXT
    )
    cuts, divided = _cuts(stored, rows, max(held, 1), limit)
    if divided:
        notes.append(
            f"The chunks of {listing(divided)} span so many rows that each is decoded several "
            "times. Chunks of fewer rows are read faster."
        )
    chunk = max(map(_chunk_bytes, stored.values()))
    pieces = [
        Piece(input, start, stop, max((stop - start) * held, chunk), selection.holders)
        for start, stop in pairwise(cuts)
    ]
    schema = _schema(found, cuts if exact else cuts[:2])
    raw = {
        name: offset
        for name, leaf in found.items()
        if _is_read_in_place(leaf) and not leaf.missing
        if (offset := raw_offset(leaf.dataset, input.files[0])) is not None
    }
    return Description(schema, pieces, grains, warnings=notes, raw=raw)


def _stored_bytes(leaf: Leaf) -> int:
    return int(leaf.dataset.size * leaf.dataset.dtype.itemsize // leaf.rows)


def _is_read_in_place(leaf: Leaf) -> bool:
    plain = leaf.field.fixed_size and not (leaf.keys or leaf.flipped or leaf.decode)
    return plain and bool(leaf.dataset.dtype.isnative)


def _chunk_bytes(leaf: Leaf) -> int:
    dataset = leaf.dataset
    return int(math.prod(dataset.chunks) * dataset.dtype.itemsize) if is_filtered(dataset) else 0


def _grains(found: dict[str, Leaf], rows: int) -> list[tuple[int, int]]:
    """Runs of rows and their bytes. Where no header has these, a few rows of each run tell."""
    varying = {name: leaf for name, leaf in found.items() if leaf.dataset.dtype.hasobject}
    varying = {name: leaf for name, leaf in varying.items() if not leaf.field.fixed_size}
    fixed = sum(_width(leaf) for name, leaf in found.items() if name not in varying)
    if not varying:
        return [(rows, rows * fixed)]
    grains = []
    for start, stop in even(rows, min(rows, _SAMPLES)):
        sample = read_leaves(varying, slice(start, min(stop, start + _SAMPLE_ROWS)))[0]
        grains.append((stop - start, int((stop - start) * (fixed + row_bytes(sample).mean()))))
    return grains


def _width(leaf: Leaf) -> int:
    if leaf.field.dtype != TEXT:
        return leaf.field.item_bytes
    dtype = leaf.dataset.dtype.base
    for key in leaf.keys:
        dtype = dtype[key].base if isinstance(key, str) else dtype
    return int(dtype.itemsize + 2) * math.prod(leaf.field.item_shape)


def _cuts(stored: dict[str, Leaf], rows: int, held: int, limit: int) -> tuple[list[int], list[str]]:
    """Where pieces start and end, and the datasets whose chunks are decoded many times for it."""
    chunked = [(name, leaf) for name, leaf in stored.items() if leaf.dataset.chunks]
    chunked.sort(key=lambda item: (is_filtered(item[1].dataset), _stored_bytes(item[1])))
    step, crossed = 1, {}
    for place, (name, leaf) in enumerate(reversed(chunked)):
        length = leaf.dataset.chunks[-leaf.flipped]
        band = _COMMON_BAND if place else _LARGEST_BAND
        room = max(limit, band) if is_filtered(leaf.dataset) else limit
        if (common := min(math.lcm(step, length), rows)) * held <= room:
            step = common
        elif is_filtered(leaf.dataset):
            crossed[name] = min(length, rows)
            limit = limit if place else room
    size = max(limit // (held * step), 1) * step
    return [*range(0, rows, size), rows], [name for name, n in crossed.items() if n > 2 * size]


def _schema(found: dict[str, Leaf], cuts: list[int]) -> Schema:
    """The fields, with marks for those that have missing values in the given pieces."""
    doubtful = {
        name: leaf
        for name, leaf in found.items()
        if leaf.missing and not leaf.field.ragged and leaf.field.numpy_dtype.kind != "f"
    }
    marked = set()
    for start, stop in pairwise(cuts):
        unsettled = {name: leaf for name, leaf in doubtful.items() if name not in marked}
        marks = read_leaves(unsettled, slice(start, stop))[1]
        marked |= {name for name, missing in marks.items() if missing.any()}
    schema = {}
    for name, leaf in found.items():
        schema[name] = leaf.field
        if name in marked:
            mark, schema[mark] = mark_of(name, leaf.field.shape)
            if mark in found:
                raise DaskshardError(
                    f"{name!r} has missing values, which a field {mark!r} would mark, but another "
                    "field has that name. Rename it."
                )
    return schema
