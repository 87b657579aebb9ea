"""One build at a time in a folder, also where there are no file locks.

A build writes a lease of its own, and then looks for others. Of two that start at once, at least
one sees the other. A lease is void once its process is gone or, on another machine, once it hasn't
been renewed for a while.
"""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

import psutil

from daskshard.core.storage.files import Folder
from daskshard.core.storage.remote import TEMPORARY_ENDING
from daskshard.errors import DaskshardError, MissingFileError

RENEW_SECONDS = 5.0
EXPIRE_SECONDS = 30.0
_ATTEMPTS = 4


def _machine() -> str:
    """Return what two processes must share for their ids to mean the same."""
    space = ""
    with contextlib.suppress(OSError):
        space = os.readlink("/proc/self/ns/pid")
    return f"{socket.gethostname()} {space}"


class Lease:
    """The right to write to `output`, kept as a file in `folder`."""

    def __init__(self, folder: Folder, output: Folder) -> None:
        self._folder, self._output = folder, output
        self._name = f"{secrets.token_hex(8)}.json"
        started = psutil.Process().create_time() - psutil.boot_time()
        self._holder = {"machine": _machine(), "pid": os.getpid(), "started": started}

    @contextlib.contextmanager
    def held(self) -> Iterator[Lease]:
        """Hold and renew the lease for the block, or raise if another build has one."""
        stop = threading.Event()
        renewer = threading.Thread(target=self._renew_until, args=(stop,), daemon=True)
        try:
            self._acquire()
            renewer.start()
            yield self
        finally:
            stop.set()
            if renewer.is_alive():
                renewer.join()
            with contextlib.suppress(DaskshardError):
                self._folder.remove(self._name)
            self._folder.remove_if_empty()

    def check(self) -> None:
        """Refuse to go on if another build took over while this one was suspended."""
        if self._folder.find(self._name) is None:
            raise DaskshardError(f"Another build has taken over {self._output}. Let it finish.")

    def _write(self) -> None:
        content = json.dumps({**self._holder, "renewed": time.time()}).encode()
        self._folder.write(self._name, [content], sync=False)

    def _renew_until(self, stop: threading.Event) -> None:
        while not stop.wait(RENEW_SECONDS):
            with contextlib.suppress(DaskshardError):  # a full disk is the writers' to report
                self.check()
                self._write()

    def _acquire(self) -> None:
        for attempt in range(1, _ATTEMPTS):
            # Both of two rivals may step back, and one may tidy away what the other is writing.
            with contextlib.suppress(DaskshardError):
                return self._try_to_acquire()
            time.sleep(attempt * secrets.randbelow(100) / 1000)
        self._try_to_acquire()

    def _try_to_acquire(self) -> None:
        self._folder.create()
        self._write()
        names = self._folder.files().keys() - {self._name}
        for name in names:
            if name.endswith(".json") and (other := self._live_holder(name)):
                self._folder.remove(self._name)
                raise DaskshardError(
                    f"Another build is writing to {self._output}: process {other['pid']} on "
                    f"{other['machine'].split()[0]}. Wait for it, or choose another folder."
                )
        for name in names:
            if name.endswith(TEMPORARY_ENDING):
                self._folder.remove(name)

    def _live_holder(self, name: str) -> dict[str, Any] | None:
        """Return the holder of a lease, or remove the lease if it is void."""
        with contextlib.suppress(MissingFileError, ValueError, KeyError, psutil.NoSuchProcess):
            holder: dict[str, Any] = json.loads(self._folder.read(name))
            if holder["machine"] == self._holder["machine"]:
                process = psutil.Process(holder["pid"])
                started = process.create_time() - psutil.boot_time()
                if abs(started - holder["started"]) < 2 and process.status() != "zombie":
                    return holder
            elif self._is_renewed(name, holder):
                return holder
        self._folder.remove(name)
        return None

    def _is_renewed(self, name: str, holder: dict[str, Any]) -> bool:
        """Watch another machine's lease until it is renewed or expires."""
        # Its clock may be off, so even an old lease gets the time for one renewal.
        left = min(EXPIRE_SECONDS, holder["renewed"] + EXPIRE_SECONDS - time.time())
        end = time.monotonic() + max(left, 1.5 * RENEW_SECONDS)
        while time.monotonic() < end:
            time.sleep(RENEW_SECONDS / 10)
            if json.loads(self._folder.read(name)) != holder:
                return True
        return False
