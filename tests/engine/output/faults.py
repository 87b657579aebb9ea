"""A disk that fills up, and what a commit leaves if it is killed at any moment."""

import builtins
import contextlib
import itertools
import os
import shutil
import threading

import pytest
from fsspec.implementations.memory import MemoryFileSystem as Store

from daskshard.core.storage.files import Folder
from daskshard.engine.output.workspace import Workspace


@contextlib.contextmanager
def full_disk(start, spared=0):
    """Past `spared` files with `start` in their path, writes go to a device that is always full."""
    if not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    full, real_open, seen = threading.Event(), builtins.open, itertools.count()

    def opened(path, mode="r", *args, **options):
        ours = mode == "wb" and "/.build/" in str(path)
        if ours and start in str(path) and next(seen) >= spared:
            full.set()
        if ours and full.is_set():
            real_open(path, mode).close()
            path = "/dev/full"
        return real_open(path, mode, *args, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builtins, "open", opened)
        yield


@contextlib.contextmanager
def _before_each(owner, names, call):
    def after_the_call(operation):
        def run(*arguments, **options):
            call()
            return operation(*arguments, **options)

        return run

    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            patch.setattr(owner, name, after_the_call(getattr(owner, name)))
        yield


@contextlib.contextmanager
def cuts_on_a_disk(out):
    """Give a list that gains a copy of `out` before each file operation of a commit."""
    cuts, commit = [], Workspace.commit

    def copy():
        if threading.current_thread() is threading.main_thread():
            cuts.append(shutil.copytree(out, out.parent / str(len(cuts))))

    def watched(*arguments):
        with _before_each(os, ("replace", "remove", "unlink", "rmdir"), copy):
            commit(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workspace, "commit", watched)
        yield cuts


def stored():
    """Return the content of each file in the store in memory."""
    return {name: file.getvalue() for name, file in list(Store.store.items())}


@contextlib.contextmanager
def cuts_in_a_store(url):
    """Give a list that gains all that is `stored` before each operation of a commit."""
    cuts = []

    def copy():
        if Folder(url).find(".build/commit.json"):
            cuts.append({n: c for n, c in stored().items() if "/leases/" not in n})

    with _before_each(Store, ("cp_file", "rm_file"), copy):
        yield cuts
