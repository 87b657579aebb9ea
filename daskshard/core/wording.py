"""The wording that messages share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join the first few names, and count the rest."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def closest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that a misspelt one was probably meant to be, or None."""
    folded = {choice.casefold(): choice for choice in known}
    near = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.7)
    return folded[near[0]] if near else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence with the known name nearest to a misspelt one, or else the known names."""
    choices = list(known)
    if (near := closest(name, choices)) is not None:
        return f"Did you mean {near!r}?"
    choices.sort(key=str.isdigit)  # thousands of numbered columns mustn't hide the named ones
    return f"Choose from {listing(map(repr, choices))}." if choices else "There are none."


def size_text(count: float) -> str:
    """Spell a number of bytes in a decimal unit, as in `69.0 kB`."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def counted(count: int, noun: str) -> str:
    """Put a count before a noun in its right number, as in `1 row` or `1,200 batches`."""
    if count == 1:
        return f"{count:,} {noun}"
    ending = "es" if noun.endswith(("s", "x", "sh", "tch", "nch")) else "s"
    return f"{count:,} {noun}{ending}"


def printable(text: object) -> str:
    """Spell out control characters, so that a name from a file can't drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def one_line(text: str) -> str:
    """Spell out control characters, and line ends too."""
    return printable(text).replace("\n", "\\n")
