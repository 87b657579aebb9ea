"""The bytes of a field's file in each format, from its rows as they come."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from daskshard.core.batch import Array, Ragged
from daskshard.core.schema import Field
from daskshard.loading.export.arrays import WholeArray


class Encoder(Protocol):
    """Writes one array in one format.

    Attributes
    ----------
    not_finite
        How many values so far the format's usual reader would take for other numbers.
    """

    array: WholeArray
    not_finite: int

    def __init__(self, array: WholeArray) -> None: ...

    @staticmethod
    def holds(field: Field) -> bool:
        """Tell whether the format has a place for values of this type."""

    def least_bytes(self) -> int:
        """Return a size that the file is sure to reach."""

    def header(self) -> bytes:
        """Return what comes before the first row."""

    def encode(self, column: Array | Ragged) -> Iterator[bytes]:
        """Yield the bytes of the next rows, in chunks of bounded size."""


class Npy:
    """NumPy's own format. Text has a fixed width, so that nothing needs pickle."""

    not_finite = 0

    def __init__(self, array: WholeArray) -> None:
        self.array = array

    @staticmethod
    def holds(field: Field) -> bool:
        return True

    def least_bytes(self) -> int:
        return self.array.size * self.array.dtype.itemsize

    def header(self) -> bytes:
        header, array = io.BytesIO(), self.array
        facts = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        np.lib.format.write_array_header_1_0(header, facts)
        return header.getvalue()

    def encode(self, column: Array | Ragged) -> Iterator[bytes]:
        return (chunk.tobytes() for chunk in self.array.chunks(column))


class Dat:
    """The text that hls4ml's test bench reads: a flattened row on each line, with single spaces."""

    def __init__(self, array: WholeArray) -> None:
        self.array, self.not_finite = array, 0
        self._written = 0  # values, since a chunk may end within a row

    @staticmethod
    def holds(field: Field) -> bool:
        return field.numpy_dtype.kind in "biuf"

    def least_bytes(self) -> int:
        return 2 * self.array.size

    def header(self) -> bytes:
        return b""

    def encode(self, column: Array | Ragged) -> Iterator[bytes]:
        if not (row_size := self.array.row_size):
            yield b"\n" * len(column)
        for chunk in self.array.chunks(column):
            self.not_finite += len(chunk) - int(np.count_nonzero(np.isfinite(chunk)))
            text, spaces = _spaced(chunk)
            text[spaces[(-self._written - 1) % row_size :: row_size]] = ord("\n")
            self._written += len(chunk)
            yield text.tobytes()


def _spaced(values: Array) -> tuple[Array, Array]:
    """Return the values as text with a space after each, and the places of those spaces."""
    import pyarrow as pa
    import pyarrow.compute as pc

    # Every float gets a double's digits. The test bench parses a double and then narrows it, and
    # after those two roundings a float32's own shortest digits can give its neighbour.
    wide = {"b": np.uint8, "f": np.float64}.get(values.dtype.kind, values.dtype)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        words = pa.array(values.astype(wide, copy=False)).cast(pa.string())
    _, offsets, text = pc.binary_join_element_wise(words, "", " ").buffers()
    ends = np.frombuffer(offsets, np.int32, len(values) + 1)[1:]
    return np.frombuffer(text, np.uint8, ends[-1]).copy(), ends - 1


FORMATS: dict[str, type[Encoder]] = {"npy": Npy, "dat": Dat}
"""Each format, by its files' ending."""
