"""What a command suggests typing next."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

from daskshard.core.storage.urls import redact
from daskshard.core.wording import one_line

_MOST_PATHS = 6  # a shell's glob may have given thousands


def shell_paths(paths: Sequence[str]) -> str:
    """Return paths as words for a shell, without any password. Many become `INPUT...`."""
    if len(paths) > _MOST_PATHS:
        return "INPUT..."
    return shlex.join(f"./{path}" if path.startswith("-") else redact(path) for path in paths)


def next_text(commands: Mapping[str, str]) -> str:
    """Return each purpose, with the command for it on a line of its own."""
    lines = (f"{purpose}:\n  {one_line(command)}" for purpose, command in commands.items())
    return "\n".join(lines)


def load_call(folder: str, split: str) -> str:
    """Return the Python that loads a split."""
    return f"daskshard.load({redact(folder)!r}, {split!r})"
