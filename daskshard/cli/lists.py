"""Flags that take a list."""

from __future__ import annotations

import re


def comma_separated(text: str) -> list[str]:
    """Split at commas; a name that holds one spells it `\\,`."""
    words = (word.replace("\\,", ",").strip() for word in re.split(r"(?<!\\),", text))
    return [word for word in words if word]
