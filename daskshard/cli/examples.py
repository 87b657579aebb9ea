"""The examples that end a command's `--help`."""

from __future__ import annotations


def examples(*commands: str, title: str = "For example:") -> str:
    """Return an epilog for Click, which keeps the lines of a paragraph that starts with `\\b`."""
    return "\n  ".join([f"\b\n{title}", *commands])
