"""A Zarr array's axes, type and attributes, as a NetCDF file would have them."""

from __future__ import annotations

import base64
import posixpath
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from daskshard.errors import DaskshardError
from daskshard.sources.conventions.times import is_time
from daskshard.sources.netcdf.axes import unnamed_axis
from daskshard.sources.netcdf.stored import ANY_TEXT
from daskshard.sources.zarr.contents import Node

# Without names for its axes, an array isn't xarray's, and its values are as zarr gives them.
CODING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_BASE64_FLOAT = re.compile(r"[A-Za-z0-9+/]{11}=")


def dimensions_of(nodes: Sequence[Node]) -> dict[str, tuple[str, ...]]:
    """Return each array's axes. One that a group above has too, of that length, is that group's."""
    first_users: dict[tuple[str, str], tuple[Node, int]] = {}  # by group and name
    for node in nodes:
        for name, length in _named_axes(node):
            key = posixpath.dirname(node.path), name
            first, known = first_users.setdefault(key, (node, length))
            if length != known:
                raise DaskshardError(
                    f"{name!r} is {known:,} long in {first.path!r}, but {length:,} in "
                    f"{node.path!r}. If writing it was interrupted, write the store again."
                )
    lengths = {key: length for key, (_, length) in first_users.items()}
    paths = {node.path for node in nodes}

    def axis(node: Node, name: str, length: int) -> str:
        parts = node.path.split("/")[:-1]
        groups = ["/".join(parts[:depth]) for depth in range(len(parts) + 1)]
        alike = [posixpath.join(g, name) for g in groups if lengths.get((g, name)) == length]
        return next((path for path in reversed(alike) if path in paths), alike[0])

    return {
        node.path: tuple(
            axis(node, name, length) if name else unnamed_axis(node.path, number, length)
            for number, (name, length) in enumerate(_axes(node))
        )
        for node in nodes
    }


def _axes(node: Node) -> list[tuple[str | None, int]]:
    shape = node.metadata["shape"]
    names = [None] * len(shape) if node.dimension_names is None else node.dimension_names
    if len(names) != len(shape):
        raise DaskshardError(
            f"{node.path!r} has {len(shape)} axes, but names for {len(names)}. Mend its metadata."
        )
    return list(zip(names, shape, strict=True))


def _named_axes(node: Node) -> list[tuple[str, int]]:
    return [(name, length) for name, length in _axes(node) if name]


def dtype_of(node: Node, array: Any) -> np.dtype[Any]:
    """Return an array's type, with what its objects are in the metadata, as h5py gives that."""
    dtype: np.dtype[Any] = np.dtype(array.dtype)
    if dtype.kind not in "OT":
        return dtype
    for codec in node.metadata.get("filters") or node.metadata.get("codecs") or ():
        if codec.get("id") == "vlen-array":
            return np.dtype(object, metadata={"vlen": np.dtype(codec["dtype"])})
        if codec.get("id") in ("vlen-utf8", "vlen-bytes"):
            return ANY_TEXT
    # Format 3's objects are all text. Format 2's others, such as pickles, are never decoded.
    return ANY_TEXT if node.metadata["zarr_format"] == 3 else np.dtype(object)


def attributes_of(node: Node, array: Any) -> dict[str, Any]:
    """Return the attributes by which an array is decoded, with `_FillValue` as xarray finds it."""
    attributes = node.attributes
    if node.dimension_names is None:
        if is_time(attributes):  # under this key, the words only describe the numbers
            attributes["unit"] = attributes.pop("units")
        return {key: value for key, value in attributes.items() if key not in (*CODING, "dtype")}
    fill = attributes.pop("_FillValue", None)
    if node.metadata["zarr_format"] == 2 and array.fill_value is not None:
        fill = array.fill_value
    elif isinstance(fill, str) and _BASE64_FLOAT.fullmatch(fill):
        fill = np.frombuffer(base64.standard_b64decode(fill), "<f8")[0]
    is_nan = isinstance(fill, (float, np.floating)) and np.isnan(fill)
    return attributes if fill is None or is_nan else attributes | {"_FillValue": fill}
