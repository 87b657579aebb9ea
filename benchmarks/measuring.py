"""Run contenders in turns, for their time and their memory."""

import contextlib
import importlib.util
import os
import resource
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import NamedTuple

import psutil

SAMPLE_SECONDS = 0.1
EXTRAS = {"uproot": "root", "zarr": "zarr"}  # any other module comes with `bench`
ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "3", "HF_HUB_OFFLINE": "1"}


class Run(NamedTuple):
    seconds: float
    cpu: float  # of all its processes, in user and system mode
    peak: int  # the most that all its processes held at once, shared pages counted in each
    largest: int  # the most that one process held
    output: str

    @property
    def printed(self):
        return float(self.output.split()[-1])


def run(command):
    """Measure a command with all the processes that it starts, and exit if it fails."""
    words, ended = list(map(str, command)), Event()
    os.sync()
    cpu_before, start = _cpu_of_ended_children(), time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        psutil.Popen(words, env=os.environ | ENVIRONMENT, **pipes) as process,
        ThreadPoolExecutor(1) as pool,
    ):
        watching = pool.submit(_watch, process, ended)
        try:
            output, errors = process.communicate()
            seconds = time.perf_counter() - start
        finally:
            ended.set()
    if process.returncode or "Replaced" in errors:  # a worker went over its memory
        sys.exit(f"{' '.join(words)} failed:\n{errors[-2000:]}")
    sampled_cpu, peak, largest = watching.result()
    # The kernel's count is exact, but lacks any process whose parent didn't wait for it.
    cpu = max(_cpu_of_ended_children() - cpu_before, sampled_cpu)
    return Run(seconds, cpu, peak, largest, output)


def _cpu_of_ended_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _watch(process, ended):
    """Sample a process and its descendants, for their CPU time, peak memory and largest member."""
    cpu, peak, largest = {}, 0, 0
    while not ended.is_set():
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            held = [member.memory_info().rss for member in family]
            peak, largest = max(peak, sum(held)), max(largest, *held)
            cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
        ended.wait(SAMPLE_SECONDS)
    return sum(cpu.values()), peak, largest


def why_left_out(contender):
    """Say what a contender lacks and how to get it, or return None if it can run."""
    if contender.needs is None or importlib.util.find_spec(contender.needs):
        return None
    extra = EXTRAS.get(contender.needs, "bench")
    return (
        f"{contender.name} is left out, since {contender.needs} isn't installed. "
        f'`pip install ".[{extra}]"` brings it, if it is made for this system and Python.'
    )


def alternate(comparison, out, turns):
    """Run each contender once a turn, so that a machine whose speed drifts treats all alike.

    The result is plain data, for `report`, `picture` and a JSON file.
    """
    left_out = {own.name: why for own in comparison.contenders if (why := why_left_out(own))}
    contenders = [own for own in comparison.contenders if own.name not in left_out]
    for contender in contenders:
        contender.write_inputs()
    results = {
        own.name: {"ours": own.ours, "against": own.against, "without": own.without, "runs": []}
        for own in contenders
    }
    shutil.rmtree(out, ignore_errors=True)
    for turn in range(turns):
        for contender in contenders:
            done = run(contender.command)
            results[contender.name]["runs"].append(
                {
                    "figure": getattr(done, comparison.measure) * comparison.factor,
                    "seconds": done.seconds,
                    "cpu": done.cpu,
                    "peak": done.peak,
                    "largest": done.largest,
                    "written": sum(p.stat().st_size for p in out.rglob("*") if p.is_file()),
                }
            )
            if contender.check and turn == 0:
                try:
                    contender.check(out)
                except AssertionError as error:
                    sys.exit(f"The output of {contender.name}, in {out}, is wrong: {error}")
            shutil.rmtree(out, ignore_errors=True)
    return {
        "title": comparison.title,
        "unit": comparison.unit,
        "contenders": results,
        "left_out": list(left_out.values()),
    }
