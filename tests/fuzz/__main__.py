"""Give every fuzzer a short, seeded run. Further words are libFuzzer's flags, which then count.

make fuzz ARGS="-seed=0 -runs=-1 -max_total_time=600"     # a long search, from a random seed
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

# The number of runs, with those of the starting corpus, is a few seconds' worth.
RUNS = {
    "fuzz_parsers manifests": 6_000,
    "fuzz_job_file": 4_000,
    "fuzz_row_lists": 8_000,
    "fuzz_parsers rows": 8_000,
    "fuzz_parsers batches": 15_000,
    "fuzz_parsers examples": 20_000,
    "fuzz_parsers tensors": 30_000,
    "fuzz_parsers records": 50_000,
}


def passes(fuzzer):
    command = [sys.executable, "-m", *f"tests.fuzz.{fuzzer}".split()]
    started = time.monotonic()
    done = subprocess.run(
        [*command, "-seed=1", f"-runs={RUNS[fuzzer]}", "-reload=0", *sys.argv[1:]],
        env={**os.environ, "PYTHONHASHSEED": "0"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    lines = [line for line in done.stdout.splitlines() if "Instrumenting" not in line]
    shown = lines[-60:] if done.returncode else [line for line in lines if "\tDONE" in line]
    print(f"{fuzzer} ({time.monotonic() - started:.0f} s): " + "\n".join(shown), flush=True)
    return done.returncode == 0


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(passes, RUNS))
    sys.exit(None if all(results) else "A fuzzer failed.")
