"""Files of row numbers."""

from __future__ import annotations

import numpy as np

from daskshard.batch import Array
from daskshard.errors import DaskshardError
from daskshard.storage import read_file

SIZE_LIMIT = 256 * 2**20


def read_row_lists(paths: dict[str, str], rows: int) -> dict[str, Array]:
    """Each split's row numbers, which are below `rows` and come once in all."""
    lists, seen = {}, set()
    for name, path in paths.items():
        numbers = []
        for line, text in enumerate(read_file(path, SIZE_LIMIT).split(b"\n"), 1):
            if text.strip():
                if not text.strip().isdigit() or int(text) >= rows or int(text) in seen:
                    raise DaskshardError(f"{path}, line {line}: expected a new row below {rows}.")
                seen.add(int(text))
                numbers.append(int(text))
        lists[name] = np.array(numbers, np.int64)
    return lists
