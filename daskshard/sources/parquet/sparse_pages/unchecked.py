"""What kernels do in one instruction, with no check of the places. The caller checks those.

Here is what each means. `compiling` gives Numba the instructions.
"""

from __future__ import annotations

from daskshard.core.batch import Array


def load_word(data: Array, at: int) -> int:
    """Return the eight bytes from `at` on as a signed number, the first of them lowest."""
    return int.from_bytes(data[at : at + 8].tobytes(), "little", signed=True)


def move_16(data: Array, source: int, to: int) -> None:
    """Read 16 bytes, and then write them at another place."""
    data[to : to + 16] = data[source : source + 16].copy()
