"""Checks that need a process of their own.

In the tests' process, a Dask cluster and TensorFlow run threads that allocate memory, hold locks
and draw random numbers at any time.
"""

import subprocess
import sys

from tests.support import environment

MEASURE = """
import sys, tracemalloc
import daskshard

def load():
    return daskshard.load(sys.argv[1], {options})

load()[-1]  # so that all imports are done
loader = load()
tracemalloc.start()
kept = [batch["row"] for batch in loader]
print(sum(map(len, kept)), tracemalloc.get_traced_memory()[1])
"""


def run_program(code, *arguments):
    """Run Python code, which must succeed, and return what it prints."""
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.check_output(command, env=environment(), text=True, timeout=300)


def rows_and_peak_bytes(folder, options=""):
    """Return an epoch's rows, and the most memory that it takes to keep the field `row` of all."""
    rows, peak = run_program(MEASURE.format(options=options), folder).split()
    return int(rows), int(peak)
