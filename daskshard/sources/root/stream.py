"""The bytes of a ROOT file, as uproot asks for them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from daskshard.core.storage.remote_file import fetched

CHECKSUM_BYTES = 8
_SMALL_BASKET = 2**20


def verified(content: bytes) -> bytes:
    """Return a part of an RNTuple without the checksum at its end, and raise unless that fits."""
    import xxhash  # which comes with uproot

    body, checksum = content[:-CHECKSUM_BYTES], content[-CHECKSUM_BYTES:]
    if xxhash.xxh3_64_intdigest(body) != int.from_bytes(checksum, "little"):
        raise ValueError("a checksum doesn't match")
    return body


class Stream:
    """What uproot reads from. It is backed by an open file only within `open_root`.

    `checksummed` has the places and sizes of the pages that a checksum follows. uproot verifies
    none, and ROOT's default compression has no check of its own.
    """

    def __init__(self) -> None:
        self.checksummed: set[tuple[int, int]] = set()
        self._file: BinaryIO | None = None
        self._fetched: dict[tuple[int, int], bytes] = {}
        self._place = 0

    def __repr__(self) -> str:  # uproot's errors quote it, so it has no URL
        return "the file"

    @contextlib.contextmanager
    def backed_by(self, file: BinaryIO) -> Iterator[None]:
        self._file = file
        try:
            yield
        finally:
            self._file, self._fetched = None, {}

    def seek(self, place: int) -> None:
        self._place = int(place)

    def read(self, size: int) -> bytes:
        assert self._file is not None
        start, size = self._place, int(size)
        self._place += size
        if (content := self._fetched.pop((start, self._place), None)) is not None:
            return content
        self._file.seek(start)
        if (start, size) in self.checksummed:
            return verified(self._file.read(size + CHECKSUM_BYTES))
        return self._file.read(size)

    def fetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Read small baskets together, which takes a server few requests."""
        assert self._file is not None
        small = sorted({(start, stop) for start, stop in ranges if stop - start <= _SMALL_BASKET})
        with fetched(self._file, ((start, stop + CHECKSUM_BYTES) for start, stop in small)):
            for start, stop in small:
                self.seek(start)
                self._fetched[start, stop] = self.read(stop - start)
