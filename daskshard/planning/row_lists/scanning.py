"""Finding every number of a text, and its line.

A list can have millions of lines, so it is cut into words and parsed as arrays, a block at a time.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pyarrow as pa

from daskshard.core.batch import Array, offsets_of
from daskshard.errors import DaskshardError
from daskshard.planning.row_lists.row_list import RowList, too_many_numbers

# 17, 17.0, 1.7e+01
NUMBER = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
# "1,200", with its quotes
QUOTED_THOUSANDS = re.compile(rb'"[1-9]\d{0,2}(,\d{3}){1,5}"')
# What follows the comma of 17,0 or 1,7e+01 at a line's end. 17,000 may be thousands, so isn't this.
DECIMALS = rb"(0|00|0{4,}|\d+[eE][+-]\d+)\"?[ \t;]*$"

_BLOCK_BYTES = 2**19
_SEPARATORS = b" \t,;|\"'[]"
_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
_DECIMAL_COMMA = re.compile(rb"(?m),(?=" + DECIMALS + rb")")
# Excel's #N/A, #DIV/0! and ##### are no comments: each stands where a number was lost.
_COMMENT = re.compile(rb"(?m)#(?!N/A|[A-Z/0]{1,8}[!?]|#{2,40} *$).*")
# The no-break space of 1 200, wide or narrow, in UTF-8
_THOUSANDS_SPACE = re.compile(rb"(?<=\d)(\xc2\xa0|\xe2\x80\xaf)(?=\d{3}\b)")
_ODD_SPACES = ("\N{NO-BREAK SPACE}", "\N{ZERO WIDTH SPACE}", "\N{ZERO WIDTH NO-BREAK SPACE}")


def words_of(line: bytes) -> list[bytes]:
    """Split a line at its separators, quotes and brackets, and leave out any comment."""
    return _cleaned(line).translate(_TO_SPACES).split()


def scan(content: bytes, start: int, where: str, allowance: int, decimal_comma: bool) -> RowList:
    """Return every number of a UTF-8 text from byte `start` on, and refuse any other word."""
    numbers, lines = [np.zeros(0)], [np.zeros(0, np.int32)]
    line = content.count(b"\n", 0, start) + 1
    while start < len(content):
        block = _next_block(content, start, f"{where}, line {line}")
        start += len(block)
        words, offsets = _split(_without_commas_in_numbers(_cleaned(block), decimal_comma))
        allowance -= len(words)
        if allowance < 0:
            raise too_many_numbers(where)
        lines.append(offsets + np.int32(line))
        numbers.append(_parse(words, lines[-1], where))
        line += block.count(b"\n")
    return RowList(where, np.concatenate(numbers), np.concatenate(lines))


def _next_block(content: bytes, start: int, place: str) -> bytes:
    """Return the next whole lines; or, of a very long line, the next whole numbers."""
    block = content[start : start + _BLOCK_BYTES]
    if start + len(block) == len(content):
        return block
    stop = block.rfind(b"\n") + 1
    if not stop and b"#" not in block:
        last_quote = block.rfind(b'"')
        if block.count(b'"') % 2 and last_quote > 0:  # never cut inside "1,200"
            block = block[:last_quote]
        stop = block.translate(_TO_SPACES).rfind(b" ") + 1
    if not stop:
        raise DaskshardError(f"{place} is very long, and isn't a list of numbers. Check the file.")
    return block[:stop]


def _cleaned(text: bytes) -> bytes:
    """Remove comments, and the spaces that can't be seen or told from ordinary ones."""
    if not text.isascii():
        text = _THOUSANDS_SPACE.sub(b"", text)
        for space in _ODD_SPACES:
            text = text.replace(space.encode(), b" ")
    return _COMMENT.sub(b"", text) if b"#" in text else text


def _without_commas_in_numbers(block: bytes, decimal_comma: bool) -> bytes:
    """Rewrite 17,0 or "1,200", so that every comma that is left parts two numbers."""
    if decimal_comma:
        return _DECIMAL_COMMA.sub(b".", block)
    if b'"' in block:
        return QUOTED_THOUSANDS.sub(lambda cell: cell[0].replace(b",", b""), block)
    return block


def _split(block: bytes) -> tuple[Any, Array]:
    """Return a block's words as an Arrow array, and the number of line ends before each."""
    codes = np.frombuffer(block.translate(_TO_SPACES), np.uint8)
    line_ends = codes == ord("\n")
    in_word = ~line_ends & (codes != ord(" "))
    edges = np.flatnonzero(np.diff(in_word, prepend=False, append=False))
    starts, stops = edges[::2], edges[1::2]
    buffers = [None, pa.py_buffer(offsets_of(stops - starts)), pa.py_buffer(codes[in_word])]
    words = pa.Array.from_buffers(pa.large_binary(), len(starts), buffers)
    return words, np.cumsum(line_ends, dtype=np.int32)[starts]


def _parse(words: Any, lines: Array, where: str) -> Array:
    try:
        return np.asarray(words.cast(pa.float64()))
    except pa.ArrowInvalid:
        texts = words.to_pylist()
    index = next((n for n, text in enumerate(texts) if not NUMBER.fullmatch(text)), 0)
    raise DaskshardError(
        f"{where}, line {lines[index]}: {texts[index][:40].decode(errors='replace')!r} is not a "
        "row number. Below its header, a list holds whole numbers only."
    )
