"""Run a command, for its time and its memory."""

import contextlib
import os
import shutil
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


def radioml_options(folder):
    lists = ["--train-indexes", folder / "train.csv", "--test-indexes", folder / "test.csv"]
    return ["--recipe", "radioml", *lists]
