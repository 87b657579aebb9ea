"""Restraint with web servers, which may ignore a range and send the whole file for each read."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

_AT_ONCE = 2  # until a server has shown that it heeds ranges

_heeding: set[str] = set()
_turns = threading.Semaphore(_AT_ONCE)


def in_turn(url: str, start: int, length: int, read: Callable[[], bytes]) -> bytes:
    """Return what `read` gets of a range, but never let many whole files come at once."""
    server = "/".join(url.split("/")[:3])
    if server not in _heeding:
        with _turns:
            if server not in _heeding:
                content = read()
                if start and len(content) <= length:
                    _heeding.add(server)
                return content
    return read()


def _renew_turns() -> None:
    global _turns
    _turns = threading.Semaphore(_AT_ONCE)  # the threads that held some aren't in the child


os.register_at_fork(after_in_child=_renew_turns)
