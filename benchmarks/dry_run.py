"""Build inputs of many shapes, and hold what each takes against what its dry run said.

Usage: python -m benchmarks.dry_run [SHAPE ...]. It fails if a figure is out of its bounds.
"""

import argparse
import contextlib
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import psutil

import daskshard
from benchmarks.comparison import DATA, Input
from benchmarks.shapes import SHAPES
from daskshard.cluster import Local

MOST_MEMORY, MOST_BYTES = 1.2, 2  # times the dry run's figure


def worker_peaks():
    """The kernel's high-water mark of each worker's resident size, by its process id."""
    peaks = {}
    with contextlib.suppress(psutil.Error, OSError):
        for launcher in psutil.Process().children():
            for worker in launcher.children():
                status = Path(f"/proc/{worker.pid}/status").read_text()
                if found := re.search(r"VmHWM:\s*(\d+) kB", status):
                    peaks[worker.pid] = int(found[1]) * 1024
    return peaks


def size_of(paths):
    with contextlib.suppress(FileNotFoundError):  # the build moves and removes files
        return sum(path.stat().st_size for path in paths if path.is_file())
    return 0


def watch(out, done):
    """Return the workers' peaks, and the most that staged rows and checkpoints took."""
    peaks, staging = {}, 0
    while not done.wait(0.05):
        peaks |= worker_peaks()
        with contextlib.suppress(FileNotFoundError):
            files = {*out.glob(".build/*/staged/**/*"), *out.glob(".build/*/**/*.checkpoint")}
            staging = max(staging, size_of(files))
    return peaks, staging


def megabytes(size):
    return f"{size / 1e6:,.{0 if size >= 10**7 else 2}f}"


def measure(name, data):
    """Print a shape's row of the table, and tell whether its figures are within their bounds."""
    write, declare = SHAPES[name]
    job = declare(Input(data / f"shape-{name}", write).ready())
    plan, done = daskshard.plan(job), Event()
    cluster = Local(1, f"{int(plan.worker_bytes * MOST_MEMORY)}B", dashboard_address="0")
    with tempfile.TemporaryDirectory(dir=data) as folder, ThreadPoolExecutor(1) as pool:
        out = Path(folder, "out")
        watching = pool.submit(watch, out, done)
        try:
            daskshard.build(job, out, cluster=cluster, quiet=True)
        finally:
            done.set()
        peaks, staging = watching.result()
        output = size_of(out.rglob("*.tf*"))
    pairs = [(plan.worker_bytes, max(peaks.values())), (plan.output_bytes, output)]
    pairs.append((plan.staging_bytes, staging))
    ratios = [took / said for said, took in pairs]
    cells = [
        f"{megabytes(said)} | {megabytes(took)} ({ratio:.2f})"
        for (said, took), ratio in zip(pairs, ratios, strict=True)
    ]
    print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    never_replaced = len(peaks) == 1
    bytes_fit = all(1 / MOST_BYTES <= ratio <= MOST_BYTES for ratio in ratios[1:])
    return never_replaced and ratios[0] <= MOST_MEMORY and bytes_fit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, help=f"of {', '.join(SHAPES)}")
    parser.add_argument("--data", type=Path, default=DATA)
    options = parser.parse_args()
    print("| Shape | Memory said | took | Output said | took | Staging said | took |")
    print("|---" * 7 + "|")
    if missed := [name for name in options.shapes if not measure(name, options.data)]:
        sys.exit(f"Out of bounds: {', '.join(missed)}")
