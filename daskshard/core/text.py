"""Text as editors and spreadsheets save it."""

from __future__ import annotations

import codecs
import io
import json
from collections.abc import Iterator
from typing import NamedTuple

from daskshard.errors import DaskshardError

# For bytes that aren't Unicode. Latin-1 also takes the five that Windows-1252 leaves undefined.
_CODE_PAGES = ("cp1252", "latin_1")
_BINARY_SIGNATURES = (b"PK\x03\x04", b"\x1f\x8b", b"PAR1", b"\x89HDF")
_DOS_END_OF_FILE = "\x1a"
_BLOCK_LENGTH = 2**20


class Decoded(NamedTuple):
    """A file's text, and whether it was saved in Unicode rather than in a code page.

    The text comes in consecutive blocks, since one wide character makes a whole string wide.
    """

    blocks: Iterator[str]
    is_unicode: bool


def decode_text(content: bytes, where: str) -> Decoded:
    """Return a file's text, without a byte order mark and with LF for every line end."""
    text, encoding = _decode(content.removeprefix(codecs.BOM_UTF8))
    if "\0" in text or content.startswith(_BINARY_SIGNATURES):
        raise DaskshardError(f"{where} is a binary file, or is cut short. Save it as plain text.")
    return Decoded(_with_line_feeds(text.rstrip(_DOS_END_OF_FILE)), encoding not in _CODE_PAGES)


def _with_line_feeds(text: str) -> Iterator[str]:
    text = text.replace("\r\r\n", "\n")  # one line end, as Python's csv writes it on Windows
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for start in range(0, len(text), _BLOCK_LENGTH):
        stop = start + _BLOCK_LENGTH
        yield newlines.decode(text[start:stop], final=stop >= len(text))


def _decode(content: bytes) -> tuple[str, str]:
    """Return the text and its encoding: UTF-8, 16 or 32 if that is valid, or else a code page."""
    import charset_normalizer

    # With a sample of no length, validity alone decides. Left to judge how a text looks, the
    # library takes short UTF-8 such as "# €" for UTF-16, and confuses the two byte orders.
    match = charset_normalizer.from_bytes(
        content,
        cp_isolation=[json.detect_encoding(content).removesuffix("-sig"), *_CODE_PAGES],
        steps=1,
        chunk_size=0,
        preemptive_behaviour=False,
    )[0]
    return str(match), match.encoding
