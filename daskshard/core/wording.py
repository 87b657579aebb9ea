"""The wording that messages share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join the first few names, and count the rest."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence with the known name nearest to a misspelt one, or else the known names."""
    choices = list(known)
    folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.7)
    if near:
        return f"Did you mean {folded[near[0]]!r}?"
    choices.sort(key=str.isdigit)
    return f"Choose from {listing(map(repr, choices))}." if choices else "There are none."


def size_text(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{plural * (count != 1)}"


def printable(text: object) -> str:
    """Spell out control characters, so that a name from a file can't drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
