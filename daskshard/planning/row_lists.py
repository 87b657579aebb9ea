"""Files of row numbers, as NumPy, pandas, R and spreadsheets save them."""

from __future__ import annotations

import io
import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskshard.core.batch import Array, offsets_of
from daskshard.core.storage.files import read_file
from daskshard.core.storage.urls import redact
from daskshard.core.text import plain_lines
from daskshard.errors import DaskshardError, warn

SIZE_LIMIT = 256 * 2**20
NUMBER_LIMIT = 25_000_000  # in all lists together

_BLOCK_BYTES = 2**19
_HEAD_BYTES = 2**16  # where titles, headers and the style of numbers are looked for
_MOST_HEADINGS = 10
_GAPS = b" \t,;|\"'[]"
_TO_SPACES = bytes.maketrans(_GAPS, b" " * len(_GAPS))
_NUMBER = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_NO_VALUE = re.compile(rb"(?i)[+-]?(nan?|n/a|<na>|null|none|inf|true|false|#.*)")
_COMMENT = re.compile(
    rb"#(?!N/A|[A-Z/0]{1,8}[!?]|#{2,40} *$).*", re.MULTILINE
)  # but Excel's errors
_DECIMAL_COMMA = re.compile(rb"\d,(0|00|0{4,}|\d+[eE][+-]\d+)\"?[ \t;]*$")
_THOUSANDS = re.compile(rb'"[1-9]\d{0,2}(,\d{3}){1,5}"')
_NO_BREAK_THOUSANDS = re.compile(rb"(?<=\d)(\xc2?\xa0|\xe2\x80\xaf)(?=\d{3}\b)")
_UNNAMED_INDEX = re.compile(rb'(""|Unnamed: 0)?[,;\t|][^,;\t|]+([,;\t|][,;\t| ]*)?')


@dataclass(frozen=True)
class _List:
    """A file's numbers, and the line of each; an array's file has no lines."""

    where: str
    numbers: Array
    lines: Array | None = None
    opens_with_zero: bool = False

    def place(self, index: int) -> str:
        spot = f"item {index}" if self.lines is None else f"line {self.lines[index]}"
        return f"{self.where}, {spot}"

    def __getitem__(self, part: slice) -> _List:
        lines = None if self.lines is None else self.lines[part]
        return _List(self.where, self.numbers[part], lines)


def read_row_lists(paths: dict[str, str], rows: int) -> dict[str, Array]:
    """Each split's row numbers, which are below `rows` and come once in all."""
    lists, room = {}, NUMBER_LIMIT
    for name, path in paths.items():
        lists[name] = _checked(_read(path, room), rows)
        room -= len(lists[name].numbers)
    if sum(np.count_nonzero(found.numbers == 0) for found in lists.values()) > 1:
        for name, found in lists.items():
            if found.opens_with_zero:
                warn(f"{found.place(0)}: took this 0 for pandas' header, since row 0 comes again.")
                lists[name] = found[1:]
    _refuse_repeats(lists)
    return {name: found.numbers for name, found in lists.items()}


def _read(path: str, room: int) -> _List:
    where, content = redact(path), read_file(path, SIZE_LIMIT)
    if content.startswith(b"\x93NUMPY"):
        return _from_array(content, where, room)
    content = plain_lines(content, where)
    return _from_text(content, where, room)


def _checked(found: _List, rows: int) -> _List:
    numbers = found.numbers
    if not numbers.size:
        raise DaskshardError(f"{found.where} holds no row numbers. Give it one a line.")
    good = (numbers >= 0) & (numbers < rows)
    if numbers.dtype.kind == "f":
        good &= numbers == np.floor(numbers)
    if not good.all():
        index = int(good.argmin())
        number = float(numbers[index])
        cause = "is negative" if number < 0 else "is out of range"
        if not number.is_integer():
            cause = "is not a whole number"
        hint = "If the list counts from 1, subtract 1." if number == rows else "Correct the list."
        raise DaskshardError(
            f"{found.place(index)}: {number:.16g} {cause}. "
            f"The input has rows 0 to {rows - 1}. {hint}"
        )
    return replace(found, numbers=numbers.astype(np.int64))


def _refuse_repeats(lists: dict[str, _List]) -> None:
    ordered = np.concatenate([found.numbers for found in lists.values()])
    ordered.sort()
    repeats = ordered[1:] == ordered[:-1]
    if not repeats.any():
        return
    row, count = ordered[repeats.argmax()], int(repeats.sum())
    (first, before), (second, again), *_ = (
        (name, found.place(index))
        for name, found in lists.items()
        for index in np.flatnonzero(found.numbers == row)[:2].tolist()
    )
    cause = "comes twice" if first == second else f"is in both {first!r} and {second!r}"
    more = f", and there are {count:,} repeats in all" * (count > 1)
    raise DaskshardError(
        f"{again}: row {row} {cause} (first at {before}){more}. List each row once."
    )


def _too_many(where: str) -> DaskshardError:
    return DaskshardError(
        f"{where} takes the lists past their limit of {NUMBER_LIMIT:,} numbers. "
        "Split by fractions or by files."
    )


def _from_array(content: bytes, where: str, room: int) -> _List:
    # Not `numpy.load`: it evaluates the header, and takes the memory that the header claims.
    stream = io.BytesIO(content)
    length = int.from_bytes(stream.read(10 if content[6:7] == b"\x01" else 12)[8:], "little")
    header = stream.read(min(length, _HEAD_BYTES))
    dtype = re.search(rb"'descr': *'([<>|](?:[iu][1248]|f[248]))'", header)
    shape = re.search(rb"'shape': *\(((?:\d{1,19}L?\b[, ]*){0,32})\)", header)
    lengths = [int(digits) for digits in re.findall(rb"\d+", shape[1])] if shape else []
    if not (dtype and shape) or sum(length > 1 for length in lengths) > 1:
        raise DaskshardError(
            f"{where} isn't one column or one row of numbers. Save the row numbers alone; "
            "numpy.flatnonzero gives those of a mask."
        )
    item, count = np.dtype(dtype[1].decode()), math.prod(lengths)
    if len(content) - stream.tell() != count * item.itemsize:
        raise DaskshardError(f"{where} is cut short, or holds several arrays. Save it again.")
    if count > room:
        raise _too_many(where)
    numbers = np.frombuffer(content, item, count, stream.tell())
    with np.errstate(invalid="ignore"):
        return _List(where, numbers.astype(np.float64))


def _from_text(content: bytes, where: str, room: int) -> _List:
    headings, start = _headings(content)
    head = content[start : start + _HEAD_BYTES].split(b"\n")
    sample = [line for line in head[:-1][:1000] or head if _words(line)]
    decimal_comma = len(sample) > 1 and all(_DECIMAL_COMMA.search(line) for line in sample)
    found = _scan(content, start, where, room, decimal_comma)
    header = headings[-1] if headings else b""
    if not found.numbers.size:
        return found
    if not _UNNAMED_INDEX.fullmatch(header) and any(map(_NUMBER.fullmatch, _words(header))):
        warn(f"{where}: took {header[:60].decode(errors='replace')!r} for a title, not for a row.")
    if head[0].lstrip().startswith(b"[") and content.count(b"[", start) == 1:
        return found  # a list as JSON or NumPy prints it, wrapped anywhere
    found = _without_index(found, header, head[0])
    return replace(found, opens_with_zero=not headings and _words(head[0]) == [b"0"])


def _without_index(found: _List, header: bytes, first_line: bytes) -> _List:
    """The numbers of one column, of one row, or of the column beside an index."""
    lines = np.asarray(found.lines)
    shared = lines[1:] == lines[:-1]
    indexed = _UNNAMED_INDEX.fullmatch(header) and re.match(rb' *"?\d', first_line)
    if not (indexed or shared.any()):
        return found
    names = [cell for cell in re.split(rb"[,;\t|]", header) if _words(cell)]
    if len(lines) % 2 == 0 and shared[::2].all() and not shared[1::2].any():
        if indexed or (len(names) == 1 and re.match(rb'"\d+"\s+\d', first_line)):  # R's table
            return found[1::2]
        first = found.numbers[::2]
        if len(names) < 2 and len(first) > 1 and first[0] in (0, 1) and (np.diff(first) == 1).all():
            warn(f"{found.where}: took the second column, since the first only counts the lines.")
            return found[1::2]
    if shared.all() and not (indexed or len(names) == len(lines) or _grouped(first_line)):
        return found
    # Beside an index, the fault is the first line that is no pair.
    faults = np.append(shared != (np.arange(len(shared)) % 2 == 0), True) if indexed else shared
    index = int(faults.argmax())
    count = int((lines == lines[index]).sum())
    raise DaskshardError(
        f"{found.place(index)} has {count:,} number{'s' * (count > 1)}, so it isn't clear which "
        "are rows. Save one column or one row of whole numbers, without separators for thousands."
    )


def _grouped(row: bytes) -> bool:
    """Whether a row's numbers seem to have separators inside them, as in `17;1 200`."""
    gaps = re.findall(rb"(?<=\d)([ \t,;|']+)(?=(\d+))", _THOUSANDS.sub(b"0", row))
    inside = {gap for gap, _ in gaps} & {b",", b" ", b"'"}
    inside -= {gap for gap, digits in gaps if len(digits) != 3 and digits.strip(b"0")}
    return bool(inside) and any(gap.strip(b" ") for gap, _ in gaps if gap not in inside)


def _words(line: bytes) -> list[bytes]:
    return _cleaned(line).translate(_TO_SPACES).split()


def _cleaned(text: bytes) -> bytes:
    """Without comments, and without the spaces that can't be told from plain ones or seen."""
    if not text.isascii():
        text = _NO_BREAK_THOUSANDS.sub(b"", text)
        for space in ("\N{NO-BREAK SPACE}", "\N{ZERO WIDTH SPACE}", "\ufeff"):
            text = text.replace(space.encode(), b" ")
    return _COMMENT.sub(b"", text) if b"#" in text else text


def _headings(content: bytes) -> tuple[list[bytes], int]:
    """The titles and the header above the numbers, and where the numbers start."""
    headings: list[bytes] = []
    start, lines = 0, content[:_HEAD_BYTES].split(b"\n")
    for number, line in enumerate(lines[:-1] if len(content) > _HEAD_BYTES else lines):
        if words := _words(line.replace(b"Unnamed: 0", b"Unnamed")):
            # pandas heads an unnamed column with 0.
            indexed = len(words) == 1 and _UNNAMED_INDEX.fullmatch(line)
            below = next(filter(None, map(_words, lines[number + 1 :])), []) if indexed else []
            if len(headings) == _MOST_HEADINGS or not (len(below) == 2 or _is_heading(words)):
                break
            headings.append(line)
        start += len(line) + 1
    return headings, start


def _is_heading(words: list[bytes]) -> bool:
    """Whether a line is mostly words. A mistyped or missing number is no heading."""
    numbers = [bool(_NUMBER.fullmatch(word)) for word in words]
    texts = (word.decode(errors="replace") for word in words if not _NO_VALUE.fullmatch(word))
    names = sum(bool(re.match(r"\W*([^\W\d]|\ufffd)|[-=*]{3,}$", text)) for text in texts)
    return names > 0 and names >= sum(numbers) + numbers[0]


def _scan(content: bytes, start: int, where: str, room: int, decimal_comma: bool) -> _List:
    """Every number from `start` on, a block at a time."""
    numbers, lines = [np.zeros(0)], [np.zeros(0, np.int32)]
    line = content.count(b"\n", 0, start) + 1
    while start < len(content):
        block = _block(content, start, f"{where}, line {line}")
        start += len(block)
        block = _cleaned(block)
        if decimal_comma:
            block = re.sub(rb"(?m),(?=(0|00|0{4,}|\d+[eE][+-]\d+)\"?[ \t;]*$)", b".", block)
        elif b'"' in block:
            block = _THOUSANDS.sub(lambda cell: cell[0].replace(b",", b""), block)
        codes = np.frombuffer(block.translate(_TO_SPACES), np.uint8)
        breaks = codes == ord("\n")
        inside = ~breaks & (codes != ord(" "))
        edges = np.flatnonzero(np.diff(inside, prepend=False, append=False))
        starts, stops = edges[::2], edges[1::2]
        if (room := room - len(starts)) < 0:
            raise _too_many(where)
        lines.append(np.cumsum(breaks, dtype=np.int32)[starts] + np.int32(line))
        buffers = [None, pa.py_buffer(offsets_of(stops - starts)), pa.py_buffer(codes[inside])]
        words = pa.Array.from_buffers(pa.large_binary(), len(starts), buffers)
        numbers.append(_parsed(words, lines[-1], where))
        line += int(np.count_nonzero(breaks))
    return _List(where, np.concatenate(numbers), np.concatenate(lines))


def _block(content: bytes, start: int, place: str) -> bytes:
    """The next lines; or, of a very long line, the next numbers."""
    block = content[start : start + _BLOCK_BYTES]
    if start + len(block) == len(content):
        return block
    stop = block.rfind(b"\n") + 1
    if not stop and b"#" not in block:
        if block.count(b'"') % 2 and block.rfind(b'"') > 0:
            block = block[: block.rfind(b'"')]
        stop = block.translate(_TO_SPACES).rfind(b" ") + 1
    if not stop:
        raise DaskshardError(f"{place} is very long, and no list of numbers. Check the file.")
    return block[:stop]


def _parsed(words: Any, lines: Array, where: str) -> Array:
    try:
        return np.asarray(words.cast(pa.float64()))
    except pa.ArrowInvalid:
        texts = words.to_pylist()
    index = next((n for n, text in enumerate(texts) if not _NUMBER.fullmatch(text)), 0)
    raise DaskshardError(
        f"{where}, line {lines[index]}: {texts[index][:40].decode(errors='replace')!r} is no row "
        "number. Below its header, a list holds whole numbers only."
    )
