"""One build at a time in a folder, also where there are no file locks.

A build writes a lease of its own, and then looks for others. Of two that start at once, at least
one sees the other. A lease is void once its process is gone or, on another machine, once it hasn't
been renewed for a while. One that can't be read or understood is never taken for void at once.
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
from typing import NamedTuple

import psutil

from daskshard.core.storage.files import Folder
from daskshard.core.storage.remote import TEMPORARY_ENDING
from daskshard.errors import DaskshardError, MissingFileError

RENEW_SECONDS = 5.0
EXPIRE_SECONDS = 30.0
_ATTEMPTS = 4

_given_up: set[str] = set()  # this process' leases that it failed to remove


def _machine() -> str:
    """Return what two processes must share for their ids to mean the same."""
    space = ""
    with contextlib.suppress(OSError):
        space = os.readlink("/proc/self/ns/pid")
    return f"{socket.gethostname()} {space}"


class _Holder(NamedTuple):
    machine: str
    pid: int
    started: float
    renewed: float


class Lease:
    """The right to write to `output`, kept as a file in `folder`."""

    def __init__(self, folder: Folder, output: Folder) -> None:
        self.folder, self._output = folder, output
        self._name = f"{secrets.token_hex(8)}.json"
        self._machine, self._started = _machine(), _start_of(psutil.Process())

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
            self._release()

    def _release(self) -> None:
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(DaskshardError):
                self.folder.remove(self._name)
                break
        else:
            _given_up.add(self._name)
        self.folder.remove_if_empty()

    def check(self) -> None:
        """Refuse to go on if another build took over while this one was suspended."""
        if self.folder.find(self._name) is None:
            raise DaskshardError(f"Another build has taken over {self._output}. Let it finish.")

    def _write(self) -> None:
        holder = _Holder(self._machine, os.getpid(), self._started, time.time())
        content = json.dumps(holder._asdict()).encode()
        self.folder.write(self._name, [content], sync=False)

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
        self.folder.create()
        self._write()
        names = self.folder.files().keys() - {self._name}
        for name in names:
            if name.endswith(".json") and (holder := self._live_holder(name)):
                self.folder.remove(self._name)
                raise DaskshardError(
                    f"Another build is writing to {self._output}: {holder}. Wait for it, or choose "
                    "another folder."
                )
        for name in names:
            if name.endswith(TEMPORARY_ENDING):
                self.folder.remove(name)

    def _live_holder(self, name: str) -> str | None:
        """Say who holds a lease, or remove the lease if it is void."""
        unknown = f"it holds {self.folder / name}"
        try:
            content = self.folder.read(name)
            holder = _parsed(content)
            lives = False if name in _given_up else None
            if lives is None and holder and holder.machine == self._machine:
                lives = _is_running(holder)
            if lives is None:
                lives = self._is_renewed(name, content, holder.renewed if holder else 0)
        except MissingFileError:
            # Some filesystems show no file for a moment while a renewal replaces it.
            return unknown if name in self.folder.files() else None
        if not lives:
            self.folder.remove(name)
            return None
        return f"process {holder.pid} on {holder.machine.partition(' ')[0]}" if holder else unknown

    def _is_renewed(self, name: str, content: bytes, renewed: float) -> bool:
        """Watch a lease until it is renewed or expires."""
        # Its holder's clock may be off, so even an old lease gets the time for one renewal.
        left = min(EXPIRE_SECONDS, renewed + EXPIRE_SECONDS - time.time())
        end, state = time.monotonic() + max(left, 1.5 * RENEW_SECONDS), self.folder.find(name)
        while time.monotonic() < end:
            time.sleep(RENEW_SECONDS / 10)
            if self.folder.read(name) != content or self.folder.find(name) != state:
                return True
        return False


def _parsed(content: bytes) -> _Holder | None:
    """Return a lease's holder; None if it is cut short, as by a power cut or in a slow copy."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        data = json.loads(content)
        times = float(data["started"]), float(data["renewed"])
        return _Holder(str(data["machine"]), int(data["pid"]), *times)
    return None


def _is_running(holder: _Holder) -> bool | None:
    """Tell whether a process of this machine still runs; None if the system doesn't show it."""
    try:
        process = psutil.Process(holder.pid)
        return abs(_start_of(process) - holder.started) < 2 and process.status() != "zombie"
    except (psutil.Error, OSError):
        pass
    try:
        os.kill(holder.pid, 0)  # this sends nothing, and finds other users' hidden processes too
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return None


def _start_of(process: psutil.Process) -> float:
    return float(process.create_time() - psutil.boot_time())
