"""What a table's cells stand for: integers, floats, booleans or text. Doubt is an error."""

from __future__ import annotations

import math
import re
from typing import Any, Literal, TypeAlias

import numpy as np

from daskshard.core.batch import Batch, Column, with_masks
from daskshard.core.schema import TEXT, Field, field_of
from daskshard.steps.sheets import Sheet

CellType: TypeAlias = Literal[
    "float64",
    "int64",
    "uint64",
    "bool",
    "bytes",
    "int64 or missing",
    "uint64 or missing",
    "bool or missing",
    "bytes or missing",
]
_OR_MISSING = " or missing"

_NO_VALUE = {"", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
_BOOLEANS = {"true": True, "false": False}
_SIGN = "[-+\N{MINUS SIGN}]?"
_INTEGER = re.compile(rf"{_SIGN}[0-9]{{1,400}}")
_NUMBER = re.compile(rf"(?ai){_SIGN}((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf|infinity)")
_CODE = re.compile(r"0[0-9]+([.,][0-9]+)?")
# Digits in threes, as in 1,234.5 or 1 234. With one comma or point, it may be a fraction too.
_GROUPED = re.compile(rf"{_SIGN}[1-9]\d{{0,2}}([.,'\u2019\s]\d{{3}})+([.,]\d+)?")
# R writes 100000 as 1e+05. A spreadsheet's 1.23457E+15 has lost digits, and is no key.
_WHOLE = re.compile(rf"({_SIGN}[0-9]{{1,400}})(?:[.,]0+|e\+([01][0-9]))?")


def field_of_type(text: str) -> Field:
    """Return the field that a `CellType` stands for."""
    return Field(text.removesuffix(_OR_MISSING), null_rows=text.endswith(_OR_MISSING))


def type_of_field(field: Field) -> str:
    """Return a field's `CellType`."""
    return field.dtype + (_OR_MISSING if field.null_rows else "")


def whole_number(cell: str) -> int | None:
    """Return the integer that a cell such as 7, 007 or 7.0 spells. 7.000 may be seven thousand."""
    match = _WHOLE.fullmatch(cell)
    if not match or _GROUPED.fullmatch(cell):
        return None
    return int(match[1].replace("\N{MINUS SIGN}", "-")) * 10 ** int(match[2] or 0)


def read_column(sheet: Sheet, name: str, stated: str | None) -> Column:
    """Return a column in the `CellType` that is stated, or else in the one that its cells have."""
    field = field_of_type(stated or sheet.dtypes.get(name) or _dtype_of_cells(sheet, name))
    cells = sheet.cells[name]
    values = {cell: _value(cell, field.dtype) for cell in dict.fromkeys(cells)}
    for cell, value in values.items():
        if value is None and cell.lower() not in _NO_VALUE:
            raise sheet.error(
                cells.index(cell),
                f"{name!r} is {field.dtype}, which can't hold {cell!r:.40}. Correct or empty the "
                f"cell, or {_as_text(name)}",
            )
    if field.dtype == "float64":
        _check_decimal_marks(sheet, name, bool(stated))
        return np.array([values[cell] for cell in cells], np.float64)  # None becomes NaN
    missing = np.array([values[cell] is None for cell in cells], bool)
    if stated and not field.null_rows and missing.any():
        raise sheet.error(
            int(missing.argmax()),
            f"{name!r} has no value. Fill it in, or give it the type '{stated}{_OR_MISSING}'.",
        )
    filler = b"" if field.dtype == TEXT else 0
    data = np.array([values[cell] or filler for cell in cells], field.numpy_dtype)
    return with_masks(data, missing if field.null_rows or missing.any() else None)


def warn_of_missing_words(sheet: Sheet, columns: Batch) -> list[str]:
    """Warn of each column of text with a word that may stand for no value. `None` is a class."""
    warnings = []
    for name in (name for name, column in columns.items() if field_of(column).dtype == TEXT):
        cells = sheet.cells[name]
        if word := next((c for c in cells if c.lower() in _NO_VALUE - {"", "none"}), None):
            warnings.append(
                f"{sheet.where}, {sheet.place(cells.index(word))}: {word!r} in {name!r} is taken "
                f"as a text like any other. If it means that there is no value, give the step "
                f"missing=[{word!r}]. If not, give types={{{name!r}: 'bytes'}}."
            )
    return warnings


def _as_text(name: str) -> str:
    return f"read the column as text, with types={{{name!r}: 'bytes'}}."


def _dtype_of_cells(sheet: Sheet, name: str) -> str:
    """Return the type of most cells, so that a stray one is an error and makes no text of all."""
    cells = [cell for cell in sheet.cells[name] if cell.lower() not in _NO_VALUE]
    if not any(sheet.cells[name]):
        raise sheet.error(0, f"{name!r} is empty from here on. Fill it in, or give it a type.")
    if not cells or any(map(_CODE.fullmatch, cells)):
        return TEXT
    if _are_most([cell for cell in cells if cell.lower() in _BOOLEANS], cells):
        return "bool"
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell)]
    if not _are_most(numbers, cells):
        return TEXT
    if not all(map(_INTEGER.fullmatch, numbers)):
        _check_thousands(sheet, name, numbers)
        return "float64"
    # Longer runs of digits are codes, as no type of number holds them.
    fitting = (d for d in ("int64", "uint64") if all(_value(n, d) is not None for n in numbers))
    return next(fitting, TEXT)


def _are_most(some: list[str], cells: list[str]) -> bool:
    """Tell whether some are half of the cells, or of the different ones: `-` may fill many."""
    return 2 * len(some) >= len(cells) or 2 * len(set(some)) >= len(set(cells))


def _value(cell: str, dtype: str) -> Any:
    """Return a cell's value, or None if it has none that the type holds."""
    if dtype == TEXT:
        return cell.encode(errors="surrogateescape") or None
    if dtype == "bool":
        return _BOOLEANS.get(cell.lower())
    if dtype != "float64":
        least = -(2**63) if dtype == "int64" else 0
        whole = whole_number(cell)
        return whole if whole is not None and least <= whole < least + 2**64 else None
    if not _NUMBER.fullmatch(cell):
        return None
    number = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    overflows = math.isinf(number) and "inf" not in cell.lower()
    return (
        None if overflows or (_INTEGER.fullmatch(cell) and number != whole_number(cell)) else number
    )


def _check_thousands(sheet: Sheet, name: str, numbers: list[str]) -> None:
    for cell in numbers:
        if not _NUMBER.fullmatch(cell):
            raise sheet.error(
                sheet.cells[name].index(cell),
                f"{name!r} holds {cell!r:.40}. Save it without separators for thousands, or "
                f"{_as_text(name)}",
            )


def _check_decimal_marks(sheet: Sheet, name: str, stated: bool) -> None:
    """Refuse a column that has both marks, or only numbers like 1,234 that are read two ways."""
    cells = sheet.cells[name]
    commas, points = ([cell for cell in cells if mark in cell] for mark in ",.")
    if commas and points:
        raise sheet.error(
            cells.index(min(commas, points, key=len)[0]),
            f"{name!r} holds both {commas[0]!r:.40} and {points[0]!r:.40}. Save it with one "
            "decimal mark, and without separators for thousands.",
        )
    # Spreadsheets that part cells by semicolons, or write decimal commas, part thousands by points.
    doubtful = commas or (points if sheet.delimiter == ";" or sheet.decimal_commas else [])
    if doubtful and not stated and all(map(_GROUPED.fullmatch, doubtful)):
        raise sheet.error(
            cells.index(doubtful[0]),
            f"{doubtful[0]!r} in {name!r} may be a fraction, or thousands. Save the column without "
            f"separators for thousands. If it has fractions, give types={{{name!r}: 'float64'}}.",
        )
