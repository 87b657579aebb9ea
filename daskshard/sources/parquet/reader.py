"""Arrow's low-level parquet reader. Its undocumented names are used here and nowhere else.

The documented class reads columns by name, which costs much time where there are thousands.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow.parquet as pq

from daskshard.core.storage.files import File
from daskshard.core.storage.urls import is_url

_FOOTER_LIMIT = 2**31 - 1  # Arrow's own default refuses the footers of very wide files


class _Unindexed(pq.ParquetFile):  # type: ignore[misc]
    """A file that opens without building its index of column names."""

    def _build_nested_paths(self) -> dict[str, list[int]]:
        return {}


@contextlib.contextmanager
def open_reader(file: File, stream: BinaryIO, int96_unit: str | None = None) -> Iterator[Any]:
    """Open a reader that takes columns by number. `stream` is read only for a URL."""
    remote = is_url(file.path)
    with _Unindexed(
        stream if remote else file.path,
        pre_buffer=remote,  # on a disk, it only slows wide files down
        coerce_int96_timestamp_unit=int96_unit,
        thrift_string_size_limit=_FOOTER_LIMIT,
        thrift_container_size_limit=min(file.size + 1, _FOOTER_LIMIT),
        page_checksum_verification=True,
    ) as opened:
        yield opened.reader
