"""Arrow's low-level parquet reader. Its undocumented names are used here and nowhere else.

The documented class reads columns by name, which costs much time where there are thousands.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from daskshard.core.storage.files import File
from daskshard.core.storage.urls import is_url

_FOOTER_LIMIT = 2**31 - 1  # Arrow's own default refuses the footers of very wide files
_BUFFER_BYTES = {False: 2**16, True: 2**22}  # for each column, by whether a read is a request


class _Unindexed(pq.ParquetFile):  # type: ignore[misc]
    """A file that opens without building its index of column names."""

    def _build_nested_paths(self) -> dict[str, list[int]]:
        return {}


@contextlib.contextmanager
def open_reader(
    file: File, stream: BinaryIO, *, in_pages: bool = False, **options: Any
) -> Iterator[Any]:
    """Open a reader that takes columns by number. `stream` is read only for a URL.

    Arrow holds all that a row group stores of each column that it reads, unless `in_pages`.
    The `options` are those of `pyarrow.parquet.ParquetFile`.
    """
    remote = is_url(file.path)
    size = file.size or stream.seek(0, os.SEEK_END)  # the links on a web page tell none
    # Arrow takes a name that isn't UTF-8 only as bytes.
    source = contextlib.nullcontext(stream) if remote else pa.OSFile(os.fsencode(file.path))
    with (
        source as content,
        _Unindexed(
            content,
            pre_buffer=remote and not in_pages,  # on a disk, it only slows wide files down
            buffer_size=_BUFFER_BYTES[remote] if in_pages else 0,
            thrift_string_size_limit=_FOOTER_LIMIT,
            thrift_container_size_limit=min(size + 1, _FOOTER_LIMIT),
            page_checksum_verification=True,
            **options,
        ) as opened,
    ):
        yield opened.reader
