"""The variables of MATLAB's v7.3 files, which are HDF5 with the axes reversed."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from daskshard.core.batch import Array
from daskshard.sources.hdf5.values import NO_ROWS, Candidate, Unreadable, dataset_fields

INTERNAL_GROUPS = ("/#refs#", "/#subsystem#")  # which hold the contents of cells and objects

_NUMBERS = re.compile(r"double|single|logical|u?int\d+")


def matlab_class(item: Any) -> str:
    """Return a variable's MATLAB class, which is empty for anything else."""
    value = item.attrs.get("MATLAB_class", "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def matlab_fields(name: str, item: Any, flipped: bool) -> dict[str, Candidate]:
    """Return a variable's fields: if `flipped`, with the axes as MATLAB shows them."""
    kind = matlab_class(item)
    if isinstance(item, h5py.Group) or not _NUMBERS.fullmatch(kind):
        kind = "sparse matrix" if "MATLAB_sparse" in item.attrs else kind
        return {name: Unreadable(f"is a MATLAB {kind}, not a full array of numbers")}
    if "MATLAB_empty" in item.attrs or item.size == 1:
        return {name: NO_ROWS}
    found = dataset_fields(name, item, flipped)
    first = next(iter(found.values()))
    if isinstance(first, Unreadable):
        return found
    if kind == "logical":
        field = replace(first.field, dtype="bool")
        return {name: replace(first, field=field, decode=lambda flags: flags != 0)}
    if item.dtype.names == ("real", "imag") and "int" not in kind:
        field = replace(first.field, dtype=np.result_type(first.field.dtype, np.complex64).name)
        return {name: replace(first, field=field, keys=(), decode=_complex)}
    return found


def _complex(pairs: Array) -> Array:
    values = pairs["real"].astype(np.result_type(pairs.dtype["real"], np.complex64))
    values.imag = pairs["imag"]
    return values
