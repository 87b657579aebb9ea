"""Labels in a step's options, which are JSON data, and the values of a field that they match."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from daskshard.errors import UsageError


def as_option(label: Any) -> Any:
    """Return a label as JSON can hold it."""
    if isinstance(label, bytes):
        return label.replace(b"\\", b"\\\\").decode(errors="backslashreplace")
    return label


def numbers_by_text(classes: Sequence[int | str]) -> dict[Any, int]:
    """Return each class's number, by its bytes in a field of text."""
    numbers = {_unescaped(str(label)): n for n, label in enumerate(classes)}
    if len(numbers) < len(classes):
        raise UsageError("List each class once.")
    return numbers


def numbers_by_integer(name: str, classes: Sequence[int | str]) -> dict[Any, int]:
    """Return each class's number, by its value in a field of numbers."""
    try:
        numbers = {int(label): n for n, label in enumerate(classes)}
    except ValueError:
        numbers = {}
    if len(numbers) < len(classes):
        raise UsageError(f"{name!r} holds numbers, so list different whole numbers.")
    return numbers


def _unescaped(text: str) -> bytes:
    """Return the bytes of a label that `as_option` gave."""

    def byte(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 16)]) if match[1] else b"\\"

    return re.sub(rb"\\(?:x([0-9a-f]{2})|\\)", byte, text.encode())
