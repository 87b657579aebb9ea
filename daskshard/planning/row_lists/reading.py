"""Reading each split's list, and checking that it names rows of the input, each once."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.storage.files import read_file
from daskshard.core.storage.urls import redact
from daskshard.core.text import decode_text
from daskshard.errors import DaskshardError, warn
from daskshard.planning.row_lists import row_list
from daskshard.planning.row_lists.npy import is_npy, read_npy
from daskshard.planning.row_lists.row_list import RowList
from daskshard.planning.row_lists.table import read_table

SIZE_LIMIT = 256 * 2**20


def read_row_lists(paths: dict[str, str], rows: int) -> dict[str, Array]:
    """Return each split's row numbers, which are below `rows` and come once in all."""
    lists: dict[str, RowList] = {}
    allowance = row_list.NUMBER_LIMIT
    for name, path in paths.items():
        lists[name] = _as_row_numbers(_read(path, allowance), rows)
        allowance -= len(lists[name].numbers)
    lists = _without_pandas_headers(lists)
    _refuse_repeats(lists)
    _warn_of_doubtful_zero(lists, rows)
    return {name: found.numbers for name, found in lists.items()}


def _read(path: str, allowance: int) -> RowList:
    """Return a file's numbers, of which there may be at most `allowance`."""
    where, content = redact(path), read_file(path, SIZE_LIMIT)
    if is_npy(content):
        return read_npy(content, where, allowance)
    content = b"".join(block.encode() for block in decode_text(content, where).blocks)
    return read_table(content, where, allowance)


def _as_row_numbers(found: RowList, rows: int) -> RowList:
    """Convert a list to integers, or refuse its first number that is no row of the input."""
    numbers = found.numbers
    if not numbers.size:
        raise DaskshardError(f"{found.where} holds no row numbers. Write one number on each line.")
    valid = (numbers >= 0) & (numbers < rows) & (numbers == np.floor(numbers))
    if valid.all():
        return replace(found, numbers=numbers.astype(np.int64))

    index = int(valid.argmin())
    number = float(numbers[index])
    if not number.is_integer():
        cause = "is not a whole number"
    elif number < 0:
        cause = "is negative"
    else:
        cause = "is out of range"
    fix = "If the list counts from 1, subtract 1." if number == rows else "Correct the list."
    raise DaskshardError(
        f"{found.place(index)}: {number:.16g} {cause}. The input has rows 0 to {rows - 1}. {fix}"
    )


def _without_pandas_headers(lists: dict[str, RowList]) -> dict[str, RowList]:
    """Drop each first line `0` if row 0 comes more than once, since pandas heads a column so."""
    if sum(np.count_nonzero(found.numbers == 0) for found in lists.values()) <= 1:
        return lists
    kept = dict(lists)
    for name, found in lists.items():
        if found.opens_with_zero:
            warn(f"{found.place(0)}: took this 0 for pandas' header, since row 0 comes again.")
            kept[name] = found[1:]
    return kept


def _warn_of_doubtful_zero(lists: dict[str, RowList], rows: int) -> None:
    """Warn of a first line `0` that is kept as row 0, unless the other lists bear that out."""
    if sum(len(found.numbers) for found in lists.values()) == rows:
        return  # lists that share out all rows must have row 0 somewhere
    for found in lists.values():
        # Two numbers show no pattern, so there it counts that another list has no such header.
        if found.zero_in_doubt and (len(found.numbers) != 2 or len(lists) == 1):
            warn(
                f"{found.place(0)}: took this 0 for row 0, but it may be pandas' header. If it is, "
                "save the list with header=False; if it is a row, put a line `row` above it."
            )


def _refuse_repeats(lists: dict[str, RowList]) -> None:
    ordered = np.concatenate([found.numbers for found in lists.values()])
    ordered.sort()
    repeats = ordered[1:] == ordered[:-1]
    if not repeats.any():
        return
    row, count = ordered[repeats.argmax()], int(repeats.sum())
    mentions = [
        (name, found.place(index))
        for name, found in lists.items()
        for index in np.flatnonzero(found.numbers == row)[:2].tolist()
    ]
    (first, first_place), (second, second_place) = mentions[:2]
    cause = "comes twice" if first == second else f"is in both {first!r} and {second!r}"
    more = f", and there are {count:,} repeats in all" if count > 1 else ""
    raise DaskshardError(
        f"{second_place}: row {row} {cause} (first at {first_place}){more}. List each row once."
    )
