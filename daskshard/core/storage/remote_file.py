"""A file at a URL, which the readers of formats use as they would one on a disk."""

from __future__ import annotations

import bisect
import collections
import contextlib
import io
import os
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, BinaryIO, TypeAlias

from daskshard.core.storage.drivers import OBJECT_STORES
from daskshard.core.storage.failures import explained
from daskshard.core.storage.remote import info_of, read_range, retried
from daskshard.core.storage.urls import protocol_of, redact
from daskshard.core.storage.waiting import side_by_side
from daskshard.errors import DaskshardError

Range: TypeAlias = tuple[int, int]  # from a first byte up to an end
_Span: TypeAlias = tuple[int, bytes]  # a place, and the bytes from there

LEAST_AHEAD, MOST_AHEAD = 2**18, 2**22
MOST_FETCHED = 2**25  # bytes that `fetched` holds
_SPARE_BYTES = 2**23  # of those, what may lie between the wanted ranges
_REQUEST_BYTES = 2**23  # an object store gives each connection only a part of its speed


@contextlib.contextmanager
def fetched(stream: BinaryIO, ranges: Iterable[Range]) -> Iterator[None]:
    """Fetch the ranges that the block will read, side by side. A file on a disk is left alone."""
    if not isinstance(stream, RemoteFile):
        yield
        return
    stream.hold(ranges)
    try:
        yield
    finally:
        stream.hold(())


class RemoteFile(io.RawIOBase):
    """A file that reads a little ahead, and more while reads follow each other.

    Unlike fsspec's own files, it retries each read, holds no connection, and works with web servers
    that ignore ranges or give no size. A `size` that is known spares the request for it.
    """

    def __init__(self, url: str, size: int = 0) -> None:
        self._url, self._place = url, 0
        self._recent: collections.deque[_Span] = collections.deque(maxlen=8)
        self._held: list[_Span] = []  # in order
        # A web page's listing promises nothing.
        self._size_is_given = size > 0 and not protocol_of(url).startswith("http")
        found = size if self._size_is_given else info_of(url).get("size")
        if found is None:  # a web server need not say
            content = retried(url, lambda fs, path: bytes(fs.cat_file(path)))
            self._recent.append((0, content))
            found = len(content)
        self._size = int(found)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._place, os.SEEK_END: self._size}
        place = origins[whence] + offset
        if place < 0:
            raise OSError("a seek to before the start of the file")
        self._place = place
        return place

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        content = self.read(len(view))
        view[: len(content)] = content
        return len(content)

    def read(self, size: int | None = -1) -> bytes:
        start = self._place
        end = self._size if size is None or size < 0 else min(start + size, self._size)
        if end <= start:
            return b""
        first, content = self._at_hand(start, end) or self._read_ahead(start, end)
        self._place = end
        return content[start - first : end - first]

    def hold(self, ranges: Iterable[Range]) -> None:
        """Fetch as many of these ranges as fit `MOST_FETCHED`, in place of those held so far."""
        self._held = []
        within = ((max(0, int(start)), min(int(end), self._size)) for start, end in ranges)
        wanted, room = [], MOST_FETCHED
        for start, end in _bridged(sorted(own for own in within if own[0] < own[1])):
            if end - start <= room and not self._at_hand(start, end):
                wanted.append((start, end))
                room -= end - start
        self._held = self._fetch(wanted)

    def _at_hand(self, start: int, end: int) -> _Span | None:
        """Return a span that has been fetched and covers a range, if there is one."""
        after = bisect.bisect_right(self._held, start, key=lambda span: span[0])
        for first, content in (*self._held[max(0, after - 1) : after], *self._recent):
            if first <= start and end <= first + len(content):
                return first, content
        return None

    def _read_ahead(self, start: int, end: int) -> _Span:
        """Fetch a span that covers a range."""
        ahead = LEAST_AHEAD
        for first, content in self._recent:
            if first <= start <= first + len(content):
                ahead = max(ahead, min(2 * len(content), MOST_AHEAD))
        # A footer is read backwards, so near the end the span grows the other way.
        last = min(max(end, start + ahead), self._size)
        (span,) = self._fetch([(max(0, min(start, last - LEAST_AHEAD)), last)])
        if len(span[1]) <= MOST_AHEAD:
            self._recent.appendleft(span)
        return span

    def _fetch(self, ranges: list[Range]) -> list[_Span]:
        step = _REQUEST_BYTES if protocol_of(self._url) in OBJECT_STORES else max(1, self._size)
        cuts = [list(pairwise([*range(start, end, step), end])) for start, end in ranges]
        requests = [part for parts in cuts for part in parts]
        answers = iter(side_by_side(self._request, requests, remote=True))
        return [(parts[0][0], b"".join(next(answers) for _ in parts)) for parts in cuts]

    def _request(self, part: Range) -> bytes:
        start, end = part
        beyond = self._size_is_given and end == self._size  # shows a file that has grown
        # Our own error, which the readers of formats won't take for a damaged file.
        with explained(self._url, "read"):
            content = read_range(self._url, start, end - start + beyond)
        if len(content) != end - start:
            raise DaskshardError(
                f"{redact(self._url)} changed while it was read. Run the same command again.",
                file=redact(self._url),
            )
        return content


def _bridged(ranges: list[Range]) -> list[Range]:
    """Join sorted ranges that touch, and those whose gap costs less than a further request."""
    joined: list[Range] = []
    spare = _SPARE_BYTES
    for start, end in ranges:
        if joined and (gap := start - joined[-1][1]) <= min(LEAST_AHEAD, spare):
            spare -= max(0, gap)
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
