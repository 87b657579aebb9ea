"""Run a command, for its time and its memory."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

DATA = Path(__file__).parent / "data"
PIXELS = ["--recipe", "smartpixels", "--log-compress", "--standardize", "--transpose", "0,2,3,1"]


class Run(NamedTuple):
    seconds: float
    output: str
    peak: int  # the most that all its processes held at once, shared pages counted in each
    largest: int  # the most that one process held


def run(*command):
    os.sync()
    peak = largest = 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=errors)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                held = [p.memory_info().rss for p in [process, *process.children(recursive=True)]]
                peak, largest = max(peak, sum(held)), max(largest, *held)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=0.1)
        seconds = time.perf_counter() - start
        output.seek(0), errors.seek(0)
        said = errors.read()
        if process.returncode or "Warning: Replaced" in said:  # a worker was killed
            sys.exit(f"{command} failed:\n{said[-2000:]}")
        return Run(seconds, output.read(), peak, largest)


def build(source, out, *options):
    shutil.rmtree(out, ignore_errors=True)
    return run(sys.executable, "-m", "daskshard", "build", source, "-o", out, *options)


def race_with_plain_read(read, inputs, out, rounds, *options):
    """Print how builds compare with a library's own read, in alternating runs.

    `inputs` are the one that `read` takes, a quarter of it, and one that only times start-up.
    """
    whole, quarter, tiny = inputs
    contenders = {
        "the plain read": read,
        "our start-up": lambda: build(tiny, out, *options),
        "a build": lambda: build(whole, out, *options),
        "a build of a quarter": lambda: build(quarter, out, *options),
    }
    runs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            runs[name].append(contender())
    shutil.rmtree(out)
    for name, own in runs.items():
        seconds, peak, largest = (
            statistics.median(getattr(one, measure) for one in own)
            for measure in ("seconds", "peak", "largest")
        )
        print(
            f"  {name:<21} {seconds:5.1f} s, {peak / 1e9:.2f} GB in all, "
            f"{largest / 1e9:.2f} GB in the largest"
        )
    each = zip(runs["the plain read"], runs["our start-up"], runs["a build"], strict=True)
    ratios = [(ours.seconds - start.seconds) / plain.seconds for plain, start, ours in each]
    print(
        f"  After its start-up, a build takes {statistics.median(ratios):.2f} times the plain read "
        f"({min(ratios):.2f} to {max(ratios):.2f}). The target is at most 2."
    )


def radioml_options(folder):
    lists = ["--train-indexes", folder / "train.csv", "--test-indexes", folder / "test.csv"]
    return ["--recipe", "radioml", *lists]
