"""What Arrow's extension types say of their storage, whether or not their makers are installed."""

from __future__ import annotations

import json
import pickletools
import re
from typing import Any

import pyarrow as pa

from daskshard.sources.conventions.attributes import unit_in

_RAY_TENSORS = ("ray.data.arrow_tensor", "ray.data.arrow_tensor_v2")
_HUGGING_FACE_ARRAY = re.compile(r"datasets\..*Array\dDExtensionType")
_PICKLED_INTEGERS = ("BININT", "BININT1", "BININT2", "LONG1")
# pandas 2.2 renamed these frequencies.
_OLD_FREQUENCIES = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def storage_type(type: Any) -> Any:
    return type.storage_type if isinstance(type, pa.BaseExtensionType) else type


def _extension(field: Any) -> tuple[str, bytes]:
    """Return the name and parameters of a field's extension type; empty if it has none."""
    type = field.type
    if isinstance(type, pa.ExtensionType):
        return type.extension_name, type.__arrow_ext_serialize__()
    if isinstance(type, pa.BaseExtensionType):
        return type.extension_name, b""
    # Arrow leaves a type that nobody has registered in the field's metadata.
    entries = field.metadata or {}
    name = entries.get(b"ARROW:extension:name", b"").decode(errors="replace")
    return name, entries.get(b"ARROW:extension:metadata", b"")


def parsed(text: bytes) -> Any:
    """Return what some JSON says, or None if it is no JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def unit_of(field: Any) -> str | None:
    """Return the unit that a field's type or its metadata gives."""
    attributes = {
        key.decode(errors="replace"): text.decode(errors="replace")
        for key, text in (field.metadata or {}).items()
    }
    return period_unit(field) or unit_in(attributes)


def period_unit(field: Any) -> str | None:
    """Return the unit of a field of pandas' periods, such as `period[M]`; None for any other."""
    name, parameters = _extension(field)
    if name != "pandas.period" or not isinstance(options := parsed(parameters), dict):
        return None
    count, frequency, end = re.split(r"([A-Za-z]+|$)", str(options.get("freq")), maxsplit=1)
    return f"period[{count}{_OLD_FREQUENCIES.get(frequency, frequency)}{end}]"


def flat_tensor_shape(field: Any) -> tuple[int, ...]:
    """Return the stored shape of tensors that are each one flat list; () for any other field."""
    if isinstance(field.type, pa.FixedShapeTensorType):
        return tuple(field.type.shape)
    name, parameters = _extension(field)
    if name not in _RAY_TENSORS:
        return ()
    shape = _pickled_integers(parameters) if parameters.startswith(b"\x80") else parsed(parameters)
    if isinstance(shape, list) and all(type(n) is int and n >= 0 for n in shape):
        return tuple(shape)
    return ()


def _pickled_integers(pickled: bytes) -> list[int] | None:
    """Return the integers in a pickle, as some releases of Ray write a shape. Nothing is run."""
    try:
        codes = list(pickletools.genops(pickled))
    except ValueError:
        return None
    return [n for code, n, _ in codes if code.name in _PICKLED_INTEGERS and isinstance(n, int)]


def nested_tensor_shape(field: Any) -> tuple[int | None, ...]:
    """Return the shape of tensors that are lists of lists, as Hugging Face's are, or else ()."""
    name, parameters = _extension(field)
    if not _HUGGING_FACE_ARRAY.fullmatch(name):
        return ()
    match parsed(parameters):
        case [[*shape], _]:
            return tuple(n if type(n) is int else None for n in shape)
    return ()


def has_shape_in_each_row(field: Any) -> bool:
    """Tell whether a struct's `data` and `shape` are a tensor's, in C order."""
    name, parameters = _extension(field)
    if name == "arrow.variable_shape_tensor":
        if b"permutation" in parameters or "permutation" in str(field.type):
            return False
    elif name != "ray.data.arrow_variable_shaped_tensor":
        return False
    return sorted(member.name for member in storage_type(field.type)) == ["data", "shape"]
