"""The build, in a process that tells how much memory it and each of its descendants took."""

import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import psutil

import daskshard
from benchmarks.large_build.checking import SHARES
from benchmarks.large_build.rows import BLOCK_ROWS, COLUMNS, file_name
from daskshard import sources, steps


def job_of(folder, files, order):
    return daskshard.Job(
        sources.Parquet([Path(folder) / file_name(number) for number in range(int(files))]),
        steps=[steps.Stack(COLUMNS, into="x"), steps.Standardize("x", per_channel=True)],
        split=daskshard.Split({name: share / 10 for name, share in SHARES.items()}),
        shuffle=order == "shuffled",
        batches=daskshard.Batches(BLOCK_ROWS),
    )


def _high_water_mark(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(found[1]) * 1024 if (found := re.search(r"VmHWM:\s*(\d+)", status)) else 0


def _watch(done):
    """Return the peak of the launcher and of each worker, which is the launcher's child."""
    peaks = {"launcher": {}, "workers": {}}
    while not done.wait(0.2):
        with contextlib.suppress(psutil.Error, OSError):
            for launcher in psutil.Process().children():
                for kind, members in ("launcher", [launcher]), ("workers", launcher.children()):
                    peaks[kind] |= {
                        one.pid: own for one in members if (own := _high_water_mark(one))
                    }
    return {kind: list(own.values()) for kind, own in peaks.items()}


def program(folder, files, order, out):
    done = Event()
    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(_watch, done)
        try:
            result = daskshard.build(job_of(folder, files, order), out, quiet=True)
        finally:
            done.set()
    peaks = {"client": [_high_water_mark(psutil.Process())], **watching.result()}
    print(json.dumps({"bytes": result.bytes, "peaks": peaks}))
