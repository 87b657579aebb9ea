"""The names that are reserved in a dataset's folder."""

from __future__ import annotations

import re

MANIFEST = "manifest.json"
BUILD = ".build"  # the folder of unfinished work


def is_inside(name: str) -> bool:
    """Tell whether a relative path stays in its folder, and out of the hidden work there."""
    return not re.search(r"[\\:\0]", name) and all(
        part and not part.startswith(".") for part in name.split("/")
    )
