"""What a build costs its scheduler and client, beside the work of very many simulated workers.

Usage: python -m benchmarks.simulation [TERABYTES:WORKERS ...]
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.simulation.building import SPAWN, simulate
from benchmarks.simulation.sample import PIECE_ROWS, measure


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=["1:100", "10:500"], metavar="TERABYTES:WORKERS")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()))
    parser.add_argument("--sample", type=int, default=16, help="pieces in the real build")
    options = parser.parse_args()
    options.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.data) as folder:
        sample = in_a_new_process(measure, Path(folder), options.sample)
    times = {
        name: own * (1 if name == "survey" else PIECE_ROWS) for name, own in sample.seconds.items()
    }
    listed = ", ".join(f"{name} {seconds * 1000:.1f} ms" for name, seconds in times.items())
    print(f"Measured for a file's header, and for a piece in each pass: {listed}", flush=True)
    runs = [run.split(":") for run in options.runs]
    met = [in_a_new_process(simulate, float(tb), int(n), sample, options.data) for tb, n in runs]
    if not all(met):
        raise SystemExit("The scheduler and client took 1 ms a second or more, or 2 GB.")


if __name__ == "__main__":
    main()
