"""Text as editors and spreadsheets save it."""

from __future__ import annotations

import codecs

from daskshard.errors import DaskshardError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's mark, which it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def plain_lines(content: bytes, where: str) -> bytes:
    """A text without its byte order mark, with LF for line ends, and UTF-8 for UTF-16 or 32."""
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    if encoding is None and content[:2].count(0) == 1:
        encoding = "utf-16-le" if content[0] else "utf-16-be"
    if encoding:
        try:
            content = content.decode(encoding).encode()
        except UnicodeError:
            raise DaskshardError(f"{where} is cut short, or is no text. Save it again.") from None
    if b"\0" in content or content.startswith((b"PK\x03\x04", b"\x1f\x8b", b"PAR1", b"\x89HDF")):
        raise DaskshardError(f"{where} is a binary file. Save it as plain text.")
    content = content.removeprefix(codecs.BOM_UTF8).rstrip(b"\x1a")
    if b"\r" in content:
        for ending in (b"\r\r\n", b"\r\n", b"\r"):  # Python's csv module on Windows gives the first
            content = content.replace(ending, b"\n")
    return content
