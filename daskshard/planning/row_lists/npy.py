"""A list of rows as `numpy.save` writes it."""

from __future__ import annotations

import io
import math
import warnings
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from daskshard.errors import DaskshardError
from daskshard.planning.row_lists.row_list import RowList, too_many_numbers


def is_npy(content: bytes) -> bool:
    return content.startswith(b"\x93NUMPY")


def read_npy(content: bytes, where: str, allowance: int) -> RowList:
    """Return the numbers of an array of one column or one row, if `allowance` has room for them."""
    # Not `numpy.load`, which takes whatever memory the header claims.
    stream = io.BytesIO(content)
    shape, dtype = _read_header(stream, where)
    numeric = dtype.kind in "iuf" and dtype.itemsize <= 8
    if not numeric or sum(length not in (0, 1) for length in shape) > 1:
        raise DaskshardError(
            f"{where} isn't one column or one row of numbers. Save the row numbers alone; "
            "numpy.flatnonzero gives those of a mask."
        )
    count = math.prod(shape)
    if len(content) - stream.tell() != count * dtype.itemsize:
        raise DaskshardError(f"{where} is cut short, or holds several arrays. Save it again.")
    if count > allowance:
        raise too_many_numbers(where)
    numbers = np.frombuffer(content, dtype, count, stream.tell())
    with np.errstate(invalid="ignore"):
        return RowList(where, numbers.astype(np.float64))


def _read_header(stream: io.BytesIO, where: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return the array's shape and dtype, and leave the stream at its values."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a header from Python 2 is slow to parse
            if npy_format.read_magic(stream) == (1, 0):
                shape, _, dtype = npy_format.read_array_header_1_0(stream)
            else:  # version 3 differs only in how it encodes the names of fields
                shape, _, dtype = npy_format.read_array_header_2_0(stream)
    except Exception:  # NumPy passes on whatever Python's tokenizer and parser raise
        raise DaskshardError(f"{where} is cut short, or is damaged. Save it again.") from None
    return shape, dtype
