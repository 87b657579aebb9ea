"""Hundreds of reads in one system call, by Linux's `io_submit`.

A call for each small row costs more than the row, and gives the GIL away each time. A memory map
would spare those too, but it kills the process if the file is cut or its server fails.
"""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import sys

import numpy as np

from daskshard.core.batch import Array

# The numbers of io_setup, io_destroy, io_submit and io_getevents.
_CALLS = {"x86_64": (206, 207, 209, 208), "aarch64": (0, 1, 2, 4)}.get(platform.machine())
_SETUP, _DESTROY, _SUBMIT, _GET_EVENTS = _CALLS or range(4)
AVAILABLE = sys.platform == "linux" and sys.maxsize > 2**32 and _CALLS is not None

_AT_ONCE = 256  # a host has 65,536 of these places by default, for all of its processes
_NO_WAIT = 8  # RWF_NOWAIT
# `struct iocb` and `struct io_event` of linux/aio_abi.h. The operation that reads is 0.
_REQUEST = np.dtype(
    {
        "names": ["number", "flags", "file", "address", "size", "start"],
        "formats": ["u8", "u4", "u4", "u8", "u8", "i8"],
        "offsets": [0, 12, 20, 24, 32, 40],
        "itemsize": 64,
    }
)
_EVENT = np.dtype([("number", "i8"), ("request", "u8"), ("result", "i8"), ("unused", "i8")])

_idle: list[int] = []  # contexts are kept, since the kernel takes tens of milliseconds to end one
if AVAILABLE:
    _syscall = ctypes.CDLL(None, use_errno=True).syscall
    _syscall.argtypes, _syscall.restype = [ctypes.c_long] * 6, ctypes.c_long
    os.register_at_fork(after_in_child=_idle.clear)  # a child inherits no context


def read_together(files: Array, starts: Array, sizes: Array, into: Array, places: Array) -> Array:
    """Read spans of open files to their `places` in `into`. Return the numbers of those left over.

    Those failed, came short or weren't taken: a plain read gets them, or says what is wrong.
    """
    if places.min() < 0 or sizes.min() < 0 or (places + sizes).max() > len(into):
        raise ValueError("a read would go past its buffer")
    numbers = np.arange(len(sizes))
    if not (context := _context()):
        return numbers
    requests, events = np.zeros(len(sizes), _REQUEST), np.empty(len(sizes), _EVENT)
    requests["number"], requests["file"], requests["start"] = numbers, files, starts
    requests["address"], requests["size"] = into.ctypes.data + places, sizes
    left = np.ones(len(sizes), bool)
    try:
        # The first round takes what is in the page cache, and sets the disk to work on the rest.
        for flags in _NO_WAIT, 0:
            requests["flags"] = flags
            pointers = requests.ctypes.data + numbers * _REQUEST.itemsize
            done = events[: _run(context, pointers, events)]
            left[done["number"]] = done["result"] != sizes[done["number"]]
            if not len(numbers := left.nonzero()[0]):
                break
    except BaseException:
        _syscall(_DESTROY, context, 0, 0, 0, 0)  # waits until nothing more can reach the buffer
        raise
    _idle.append(context)
    return numbers


def _context() -> int:
    """Return a context that no other thread uses, or 0 if the kernel gives none."""
    try:
        return _idle.pop()
    except IndexError:
        context = ctypes.c_long(0)
        _syscall(_SETUP, _AT_ONCE, ctypes.addressof(context), 0, 0, 0)
        return context.value


def _run(context: int, pointers: Array, events: Array) -> int:
    """Submit requests for as long as the kernel takes them, and return how many have ended."""
    first_pointer, first_event, ended = pointers.ctypes.data, events.ctypes.data, 0
    while ended < len(pointers):
        count = min(_AT_ONCE, len(pointers) - ended)
        taken = _syscall(_SUBMIT, context, count, first_pointer + ended * pointers.itemsize, 0, 0)
        if taken <= 0:
            break
        stop = ended + taken
        while waiting := stop - ended:
            place = first_event + ended * _EVENT.itemsize
            if (count := _syscall(_GET_EVENTS, context, waiting, waiting, place, 0)) >= 0:
                ended += count
            elif (code := ctypes.get_errno()) != errno.EINTR:
                raise OSError(code, os.strerror(code))
    return ended
