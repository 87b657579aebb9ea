"""A proxy on loopback that holds each S3 request back for a while, and records it."""

import asyncio
import collections
import contextlib
import socket
import threading
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

_BUFFER_BYTES = 2**19


class Request(NamedTuple):
    kind: str  # GET, HEAD, PUT, DELETE, LIST, COPY, PART, MULTIPART or BULK DELETE
    path: str  # the bucket and the key


class Proxy:
    """Passes requests on to a port of 127.0.0.1, from a thread, for the length of a `with` block.

    Attributes
    ----------
    url
        The endpoint to give to clients.
    delay
        The seconds that each request waits. It may be changed at any time.
    requests, most_at_once
        The requests since `reset`, and the most of them that were held back at one time.
    """

    def __init__(self, port, delay=0.0):
        self._port, self.delay, self._held = port, delay, 0
        self.reset()

    def reset(self):
        self.requests, self.most_at_once = [], 0

    def counts(self, ending=""):
        """Count the requests by kind: all, or those whose path has an ending."""
        return collections.Counter(kind for kind, path in self.requests if path.endswith(ending))

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._listener.setblocking(False)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        self._serving = self._loop.create_task(self._serve())
        self._thread = threading.Thread(target=self._run, name="proxy", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._serving.cancel)
        self._thread.join()

    def _run(self):
        with self._listener, contextlib.closing(self._loop):
            self._loop.run_until_complete(asyncio.wait([self._serving]))

    async def _serve(self):
        connections = set()
        try:
            while True:
                client, _ = await self._loop.sock_accept(self._listener)
                connections.add(task := asyncio.create_task(self._connect(client)))
                task.add_done_callback(connections.discard)
        finally:
            await _cancel(connections)

    async def _connect(self, client):
        """Give a client's connection one of its own to the server, until either side hangs up."""
        with client, socket.socket() as server:
            for side in (client, server):
                side.setblocking(False)
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.sock_connect(server, ("127.0.0.1", self._port))
            ways = self._pass_requests(_Stream(client, server)), _Stream(server, client).pass_on()
            tasks = [asyncio.create_task(way) for way in ways]
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                await _cancel(tasks)

    async def _pass_requests(self, stream):
        while True:
            head = await stream.take_through(b"\r\n\r\n")
            first, *lines = head.decode("latin-1").strip().split("\r\n")
            pairs = (line.lower().partition(":") for line in lines)
            headers = {name: value.strip() for name, _, value in pairs}
            self.requests.append(_request(*first.split()[:2], headers))
            await self._hold()
            await stream.send(head)
            if headers.get("transfer-encoding") == "chunked":
                await _pass_chunks(stream)
            else:
                await stream.pass_on(int(headers.get("content-length", 0)))

    async def _hold(self):
        self._held += 1
        self.most_at_once = max(self.most_at_once, self._held)
        try:
            await asyncio.sleep(self.delay)
        finally:
            self._held -= 1


class _Stream:
    """One way of a connection. Its calls raise EOFError once the sender has hung up."""

    def __init__(self, source, target):
        self._source, self._target, self._loop = source, target, asyncio.get_running_loop()
        self._buffer, self._unsent = memoryview(bytearray(_BUFFER_BYTES)), b""

    async def _receive(self):
        if not (count := await self._loop.sock_recv_into(self._source, self._buffer)):
            raise EOFError
        return self._buffer[:count]

    async def send(self, content):
        await self._loop.sock_sendall(self._target, content)

    async def take_through(self, ending):
        """Return the bytes up to and with an ending, without passing them on."""
        content = bytes(self._unsent)
        while ending not in content:
            content += await self._receive()
        taken, _, self._unsent = content.partition(ending)
        return taken + ending

    async def pass_on(self, count=2**63):
        while count:
            content = self._unsent or await self._receive()
            part, self._unsent = content[:count], content[count:]
            await self.send(part)
            count -= len(part)


async def _pass_chunks(stream):
    """Pass on a body of unknown length, and the trailers after it."""
    while size := int((line := await stream.take_through(b"\r\n")).partition(b";")[0], 16):
        await stream.send(line)
        await stream.pass_on(size + 2)
    await stream.send(line)
    while line != b"\r\n":
        await stream.send(line := await stream.take_through(b"\r\n"))


async def _cancel(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _request(method, target, headers):
    url = urlsplit(target)
    path, query = unquote(url.path).strip("/"), parse_qs(url.query, keep_blank_values=True)
    if "x-amz-copy-source" in headers:
        kind = "COPY"
    elif "partNumber" in query:
        kind = "PART"
    elif "uploads" in query or "uploadId" in query:  # the start or the end of an upload in parts
        kind = "MULTIPART"
    elif "delete" in query:
        kind = "BULK DELETE"
    elif method == "GET" and "/" not in path:
        kind = "LIST"
    else:
        kind = method
    return Request(kind, path)
