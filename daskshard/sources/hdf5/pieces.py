"""Describing the arrays of an HDF5 file: their sizes, missing values and pieces."""

from __future__ import annotations

import math
from itertools import pairwise

from daskshard.core.batch import row_bytes
from daskshard.core.cuts import even
from daskshard.core.schema import TEXT, Schema
from daskshard.core.storage.files import File
from daskshard.core.wording import listing
from daskshard.sources.base import TEXT_OVERHEAD, Description, Input, Piece, most_piece_rows
from daskshard.sources.hdf5.arrays import ChosenFields, read_fields
from daskshard.sources.hdf5.caveats import Caveats
from daskshard.sources.hdf5.contiguous import Place
from daskshard.sources.hdf5.datasets import is_filtered, raw_offset
from daskshard.sources.hdf5.opening import reading
from daskshard.sources.hdf5.scanning import Findings
from daskshard.sources.hdf5.spans import spans_of
from daskshard.sources.hdf5.values import StoredField

_SAMPLES, _SAMPLE_ROWS = 64, 16
_WORKING_COPIES = 2  # of a field, while it is decoded
# A compressed chunk is decoded whole by every piece that has a part of it. To avoid that, a piece
# may outgrow the size that was asked for: up to these bytes for the main dataset's chunks, and for
# those of the others.
_MOST_FOR_MAIN, _MOST_FOR_OTHERS = 256 * 2**20, 64 * 2**20


def describe_arrays(
    input: Input, chosen: ChosenFields, caveats: Caveats, piece_bytes: int, exact: bool
) -> Description:
    """Describe the chosen fields.

    The description's `detail` is their `_places`, and a piece's is its tables and the same places.
    """
    fields, warnings = chosen.fields, list(chosen.warnings)
    rows = next((stored.rows for stored in fields.values()), 0)
    if not rows:
        return Description({}, [], file_warnings=warnings)
    datasets = _one_field_a_dataset(fields)
    for name, stored in datasets.items():
        with reading(name):
            caveats.check(name, stored.dataset)

    row_sizes = _row_sizes(fields, rows)
    row_memory = _row_memory(fields, datasets, row_sizes)
    piece_bytes = min(piece_bytes, most_piece_rows(piece_bytes) * max(row_memory, 1))
    piece_rows, divided = _piece_rows(datasets, rows, max(row_memory, 1), piece_bytes)
    if divided:
        warnings.append(
            f"the chunks of {listing(divided)} span so many rows that each is decoded several "
            "times. Chunks of fewer rows are read faster."
        )
    cuts = [*range(0, rows, piece_rows), rows]
    largest_chunk = max(map(_chunk_bytes, datasets.values()))
    places = _places(fields, input.files[0])
    detail = chosen.tables, places
    pieces = [
        Piece(input, start, stop, max((stop - start) * row_memory, largest_chunk), detail)
        for start, stop in pairwise(cuts)
    ]
    schema = _schema(fields, cuts if exact else cuts[:2])
    spans = spans_of(input.files[0], chosen, piece_rows, exact)
    return Description(
        schema, pieces, row_sizes, file_warnings=warnings, detail=places, spans=spans
    )


def _one_field_a_dataset(fields: dict[str, StoredField]) -> dict[str, StoredField]:
    """Return the first field of each dataset, to stand for it. The last dataset comes first."""
    firsts = {stored.dataset: (name, stored) for name, stored in reversed(fields.items())}
    return dict(firsts.values())


def _row_sizes(fields: dict[str, StoredField], rows: int) -> list[tuple[int, int]]:
    """Return runs of rows and their bytes. Where no header has these, a sample tells."""
    varying = {
        name: stored
        for name, stored in fields.items()
        if stored.dataset.dtype.hasobject and not stored.field.fixed_size
    }
    fixed = sum(_fixed_bytes(stored) for name, stored in fields.items() if name not in varying)
    if not varying:
        return [(rows, rows * fixed)]
    sizes = []
    for start, stop in even(rows, min(rows, _SAMPLES)):
        sample = read_fields(varying, slice(start, min(stop, start + _SAMPLE_ROWS)))
        sizes.append((stop - start, int((stop - start) * (fixed + row_bytes(sample).mean()))))
    return sizes


def _fixed_bytes(stored: StoredField) -> int:
    """Return a row's bytes in a field of numbers, or of texts that are stored at one length."""
    if stored.field.dtype != TEXT:
        return stored.field.item_bytes
    dtype = stored.dataset.dtype.base
    for key in stored.keys:
        if isinstance(key, str):
            dtype = dtype[key].base
    return int(dtype.itemsize + 2) * math.prod(stored.field.item_shape)


def _row_memory(
    fields: dict[str, StoredField],
    datasets: dict[str, StoredField],
    row_sizes: list[tuple[int, int]],
) -> int:
    """Return the bytes that a row takes while it is read: as it is stored, and as fields."""
    as_stored = sum(map(_stored_bytes, datasets.values()))
    as_fields = max(size // rows for rows, size in row_sizes)
    shared = sum(stored.field.item_bytes for stored in fields.values() if _needs_no_copy(stored))
    texts = sum(math.prod(s.field.item_shape) for s in fields.values() if s.field.dtype == TEXT)
    decoded = (s.field.item_bytes for s in fields.values() if s.decode and s.field.fixed_size)
    working = _WORKING_COPIES * max(decoded, default=0)
    return as_stored + as_fields - shared + working + TEXT_OVERHEAD * texts


def _stored_bytes(stored: StoredField) -> int:
    """Return a row's bytes in the field's whole dataset."""
    return int(stored.dataset.size * stored.dataset.dtype.itemsize // stored.rows)


def _needs_no_copy(stored: StoredField) -> bool:
    """Tell whether the dataset's rows, as they are read, are the field's column."""
    converted = stored.keys or stored.flipped or stored.decode
    return stored.field.fixed_size and not converted and bool(stored.dataset.dtype.isnative)


def _chunk_bytes(stored: StoredField) -> int:
    """Return the size of a decoded chunk, or 0 if the dataset needs no decoding."""
    dataset = stored.dataset
    return int(math.prod(dataset.chunks) * dataset.dtype.itemsize) if is_filtered(dataset) else 0


def _piece_rows(
    datasets: dict[str, StoredField], rows: int, row_memory: int, piece_bytes: int
) -> tuple[int, list[str]]:
    """Return the rows of a piece, and the datasets whose chunks are then decoded many times.

    A piece should end where chunks do. So its rows are a multiple of as many datasets' chunk
    lengths as fit in memory, starting with the main dataset: the widest of the compressed ones.
    """
    chunked = [(name, stored) for name, stored in datasets.items() if stored.dataset.chunks]
    chunked.sort(key=lambda item: (is_filtered(item[1].dataset), _stored_bytes(item[1])))
    multiple_of = 1
    divided = {}  # the rows in a chunk of each compressed dataset that doesn't fit
    for rank, (name, stored) in enumerate(reversed(chunked)):
        is_main, compressed = rank == 0, is_filtered(stored.dataset)
        allowed_bytes = piece_bytes
        if compressed:
            allowed_bytes = max(piece_bytes, _MOST_FOR_MAIN if is_main else _MOST_FOR_OTHERS)
        chunk_rows = stored.dataset.chunks[stored.row_axis]
        common = min(math.lcm(multiple_of, chunk_rows), rows)
        if common * row_memory <= allowed_bytes:
            multiple_of = common
        elif compressed:
            divided[name] = min(chunk_rows, rows)
            if is_main:  # the larger the pieces, the fewer times its chunks are decoded
                piece_bytes = allowed_bytes
    piece_rows = max(piece_bytes // (row_memory * multiple_of), 1) * multiple_of
    return piece_rows, [name for name, length in divided.items() if length > 2 * piece_rows]


def _schema(fields: dict[str, StoredField], cuts: list[int]) -> Schema:
    """Return the fields, in the types and with the masks that values between the cuts need."""
    findings = {
        name: Findings()
        for name, stored in fields.items()
        if stored.missing and stored.field.numpy_dtype.kind != "f"
    }
    for start, stop in pairwise(cuts):
        unsettled = {name: fields[name] for name, own in findings.items() if not own.complete}
        for name, column in read_fields(unsettled, slice(start, stop)).items():
            findings[name].add(fields[name], column)
    schema = {name: stored.field for name, stored in fields.items()}
    return schema | {name: own.settled(schema[name]) for name, own in findings.items()}


def _places(fields: dict[str, StoredField], file: File) -> dict[str, Place]:
    """Return where each field starts whose rows lie back to back on a disk, as in memory."""
    offsets = {
        name: raw_offset(stored.dataset, file)
        for name, stored in fields.items()
        if _needs_no_copy(stored) and not stored.missing
    }
    return {name: Place(at, fields[name].field) for name, at in offsets.items() if at is not None}
