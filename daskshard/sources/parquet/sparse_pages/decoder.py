"""Tensors straight from their columns' pages, without ever writing out a sparse one's zeros.

This is quicker than Arrow for floats without nulls, as the common writers store them. Whatever else
it meets, sound or damaged, it leaves to Arrow. The other modules here import LLVM.
"""

from __future__ import annotations

import contextlib
import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence

from daskshard.core.batch import Batch, concat
from daskshard.core.schema import Schema
from daskshard.core.storage.files import File, open_file

LEAST_CELLS = 2**23  # in a piece: smaller ones rarely earn back the time that compiling takes

# Arrow is quicker for a dense tensor, but for a small one it would mostly be parsing the footer.
_DENSE_SHARE = 1 / 16
_MOST_DENSE_CELLS = 2**18  # each takes 28 bytes while it is decoded

logger = logging.getLogger(__name__)


def worth_decoding(tensors: Schema, rows: int) -> list[str]:
    """Return those tensors of floats that the decoder should take, in a piece of so many rows."""
    cells = {name: rows * math.prod(field.item_shape) for name, field in tensors.items()}
    most = max((cells[name] for name in tensors if tensors[name].sparse), default=None)
    if most is None or most < LEAST_CELLS:
        return []
    small = min(most * _DENSE_SHARE, _MOST_DENSE_CELLS)
    return [name for name in tensors if tensors[name].sparse or cells[name] <= small]


def decode(
    file: File, start: int, stop: int, columns: Mapping[str, Sequence[str]], schema: Schema
) -> Batch:
    """Return whole row groups of the tensors that have these `columns`. Arrow must read any other.

    Small local workers turn Numba off, to save memory.
    """
    batch: Batch = {}
    if os.environ.get("DASKSHARD_NO_NUMBA"):
        return batch
    with _or_else_arrow():
        from daskshard.sources.parquet.sparse_pages.footer import Footer
        from daskshard.sources.parquet.sparse_pages.groups import read_group

        with open_file(file.path, file.size) as stream:
            footer = Footer(stream)
            groups = footer.groups(start, stop)
            for name, names in columns.items():
                with _or_else_arrow():
                    chunks = (footer.chunks(group, names) for group in groups)
                    batch[name] = concat([read_group(stream, *own, schema[name]) for own in chunks])
    return batch


@contextlib.contextmanager
def _or_else_arrow() -> Iterator[None]:
    try:
        yield
    except Exception:  # also where Numba fails to import or to compile
        logger.debug("Arrow reads these pages instead.", exc_info=True)
