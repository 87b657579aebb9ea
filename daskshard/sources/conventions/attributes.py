"""The meaning that an array's attributes give its values, and its role as a coordinate."""

from __future__ import annotations

import math
import posixpath
import re
from dataclasses import replace
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.meaning.coordinate import Coordinate, Role, rounding_of
from daskshard.core.meaning.meaning import Meaning, Numbering
from daskshard.sources.conventions.coding import Coding, as_stored, numbers_in

_LABELS = ("axis", "standard_name", "units", "positive")
_LEVEL = re.compile(
    r"lev|height|depth|altitude|pressure|isobaric|surface|^(z|alt|pres)$"
    r"|band|wavelength|channel|area_type|^type"
)
_SITE = re.compile(r"(station|site)(_?id|_name)?")
# The names and the units by which a coordinate is known without its standard name.
_STANDARD_NAMES = {
    "latitude": re.compile(r"(nav_|x)?(lats?|latitude)|degrees?_?(north|n)"),
    "longitude": re.compile(r"(nav_|x)?(lons?|long|longitude)|degrees?_?(east|e)"),
    "realization": re.compile(r"number|reali[sz]ation|ens|ensemble|(ens_|ensemble_)?member(_id)?"),
}


def meaning_of(
    attributes: dict[str, Any], coding: Coding, unapplied: tuple[str, ...] = ()
) -> Meaning:
    """Return what attributes say of an array's values, but for its axes. Their text must be `str`.

    The values are taken to be decoded, unless `unapplied` names the attributes that would do that.
    """
    if coding.field.numpy_dtype.kind not in "iuf":
        return Meaning()
    packed = (coding.scale, coding.offset) != (1, 0)
    named = not (packed or coding.clock)  # names are given to the stored numbers
    is_bits = "flag_masks" in attributes
    return Meaning(
        unit=None if coding.field.unit else unit_in(attributes),
        scale=coding.scale,
        offset=coding.offset,
        missing=tuple(_plain(fill) for fill in coding.fills),
        unapplied=unapplied,
        valid_range=None if coding.clock else _valid_range(attributes, coding, not unapplied),
        classes=_flags(attributes, "flag_values", coding) if named and not is_bits else (),
        bits=_flags(attributes, "flag_masks", coding) if named else (),
    )


def attribute_text(stored: bytes) -> str:
    """Return an attribute's text, which is UTF-8 or else Latin-1, as older degree signs are."""
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored.decode("latin-1")


def unit_in(attributes: dict[str, Any]) -> str | None:
    """Return the words for an array's unit, if it has any."""
    words = (attributes.get(key) for key in ("units", "unit", "Units", "Unit", "UNITS"))
    return next((text.strip() for text in words if isinstance(text, str) and text.strip()), None)


def _plain(number: Any) -> int | float:
    """Return a NumPy number as Python's, a float32 by its shortest digits."""
    return int(number) if isinstance(number, np.integer) else float(str(number))


def _flags(attributes: dict[str, Any], key: str, coding: Coding) -> Numbering:
    """Return the names in `flag_meanings`, each with its number in another attribute."""
    given = attributes.get(key, ())
    if isinstance(given, str):  # as some writers leave them: "0b, 1b, 2b"
        given = re.findall(r"-?\d+(?:\.\d*)?", given)
    numbers = [as_stored(n, coding.stored, True) for n in numbers_in({key: given}, key)]
    listed = list(map(str, np.ravel(attributes.get("flag_meanings", ()))))
    words = " ".join(listed)
    readings = words.replace(",", " ").split(), listed, words.split(",")  # names may have spaces
    names = next(
        ([name.strip() for name in own] for own in readings if len(own) == len(numbers)), []
    )
    if not (words and names) or any(n is None or n % 1 for n in numbers):
        return ()
    return tuple(zip(names, map(int, numbers), strict=True))


def _valid_range(
    attributes: dict[str, Any], coding: Coding, decoded: bool
) -> tuple[int | float | None, int | float | None] | None:
    """Return the ends of the valid range among the field's values, or None if it has none."""
    ends = numbers_in(attributes, "valid_range")
    if len(ends) != 2:
        ends = [next(iter(numbers_in(attributes, key)), None) for key in ("valid_min", "valid_max")]
    low, high = (_valid_end(end, coding, decoded) for end in ends)
    if decoded and coding.scale < 0 and not any(_is_physical(end, coding) for end in ends):
        low, high = high, low
    if decoded and any(_is_physical(end, coding) for end in ends):  # packing has rounded the values
        slack = abs(coding.scale) / 2
        low, high = None if low is None else low - slack, None if high is None else high + slack
    empty = low is not None and high is not None and low >= high  # which no writer can have meant
    return None if empty or (low is None and high is None) else (low, high)


def _is_physical(end: Any, coding: Coding) -> bool:
    """Tell an end that isn't in stored numbers, as the conventions ask, by its being a float."""
    packed = (coding.scale, coding.offset) != (1, 0)
    return packed and coding.stored.kind in "iu" and isinstance(end, (float, np.floating))


def _valid_end(end: Any, coding: Coding, decoded: bool) -> int | float | None:
    if end is None or not math.isfinite(end):
        return None
    end = np.asarray(end)[()]
    if _is_physical(end, coding):
        return end.item() if decoded else None
    # An end of the stored type's width is read as the values are, with or without a sign.
    same_width = isinstance(end, np.integer) and end.itemsize == coding.stored.itemsize
    stored = as_stored(end, coding.stored, same_width)
    if not decoded or (coding.scale, coding.offset) == (1, 0):
        return (stored if stored is not None and math.isfinite(stored) else end).item()
    if stored is None or not math.isfinite(stored):
        return end.item() * coding.scale + coding.offset
    without_fills = replace(coding, fills=(), implied_fills=())
    return without_fills.decode("", np.array([stored]), coding.field).item()


def coordinate_of(
    name: str, axes: tuple[str, ...], raw: Array, coding: Coding, attributes: dict[str, Any]
) -> Coordinate:
    """Decode a coordinate's stored values, and find how much their stored type has rounded them."""
    field = coding.field
    if coding.wide and not coding.missing(raw).any():
        field = replace(field, dtype=coding.stored.name)
    values = coding.decode(name, raw.reshape(-1), field).reshape(raw.shape)
    rounding = rounding_of(values)
    if coding.clock:
        rounding = rounding_of(raw[~coding.missing(raw)]) * coding.clock.step
    if standard := standard_name(name, attributes):
        attributes = attributes | {"standard_name": standard}
    return replace(
        Coordinate.of(name, axes, values),
        unit=field.unit or unit_in(attributes),
        rounding=rounding,
        role="time" if field.unit else role_of(name, attributes),
        labels=tuple((key, str(attributes[key])) for key in _LABELS if key in attributes),
    )


def standard_name(name: str, attributes: dict[str, Any]) -> str | None:
    """Return an array's standard name, or the one that its own name or its unit stands for."""
    if "standard_name" in attributes:
        return str(attributes["standard_name"])
    words = posixpath.basename(name).lower(), str(attributes.get("units")).lower()
    implied = (own for own, form in _STANDARD_NAMES.items() if any(map(form.fullmatch, words)))
    return next(implied, None)


def role_of(name: str, attributes: dict[str, Any]) -> Role:
    """Tell a level, or what names a place, by an array's name and attributes."""
    words = [posixpath.basename(name).lower(), str(attributes.get("standard_name", ""))]
    axis = str(attributes.get("axis")).upper()
    if axis == "Z" or "positive" in attributes or any(map(_LEVEL.search, words)):
        return "level"
    said = [*words, str(attributes.get("units")).lower()]
    forms = _SITE, _STANDARD_NAMES["latitude"], _STANDARD_NAMES["longitude"]
    named = any(form.fullmatch(word) for form in forms for word in said)
    return "site" if named or axis in ("X", "Y") or "cf_role" in attributes else "other"
