"""Build 25 GB of simulated rows and a quarter of them, shuffled and not, and check each dataset.

Each build splits and standardizes. The study fails if a dataset is wrong and, at full size, if the
shuffle takes no regroup pass, or memory grows with the rows.
"""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path

import daskshard
from benchmarks.comparison import DATA, Settings, program
from benchmarks.large_build import building, checking, rows
from benchmarks.measuring import run
from benchmarks.report import describe_machine

FILES, ROWS = 100, 49_000_000
MOST_GROWTH = 1.5  # of all processes' memory, for four times the rows
ORDERS = ["shuffled", "in order"]
HEADINGS = [
    *("rows", "order", "written", "build", "client and scheduler", "launcher", "each worker"),
    *("all at once", "check"),
]


def megabytes(sizes):
    return ", ".join(f"{size / 1e6:,.0f}" for size in sizes) + " MB"


def route_of(job):
    """Return what the dry run says of the rows' route."""
    return " ".join(re.search(r"route +(.*(\n {5,}.*)*)", str(daskshard.plan(job)))[1].split())


def measure(folder, files, file_rows, order, out):
    """Print a build's row of the table once its dataset is found right, and return its peak."""
    count = files * file_rows
    shutil.rmtree(out, ignore_errors=True)
    built = run(program(building.program, folder, files, order, out))
    checked = run(program(checking.program, out, count, rows.checksum_of(folder, files), order))
    shutil.rmtree(out)
    found = json.loads(built.output.splitlines()[-1])
    cells = [
        *(f"{count:,}", order, f"{found['bytes'] / 1e9:.2f} GB", f"{built.seconds:.1f} s"),
        *map(megabytes, [*found["peaks"].values(), [built.peak]]),
        f"right, in {checked.seconds:.1f} s and {megabytes([checked.peak])}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return built.peak


def main(settings):
    files = 4 * settings.scaled(FILES // 4)
    file_rows = 10 * settings.scaled(ROWS / files / 10, 20)
    folder = settings.input("large-build", rows.write, files, file_rows).ready()
    builds = [(count, order) for order in ORDERS for count in (files // 4, files)]
    print(describe_machine(), end="\n\n")
    routes = {own: route_of(building.job_of(folder, *own)) for own in builds}
    for (count, order), route in routes.items():
        print(f"{count * file_rows * rows.ROW_BYTES / 1e9:.2f} GB, {order}: {route}")
    if settings.scale >= 1 and "regroup" not in routes[files, "shuffled"].lower():
        sys.exit("The large shuffle takes no regroup pass.")
    print(f"\n| {' | '.join(HEADINGS)} |\n|{'---|' * len(HEADINGS)}", flush=True)
    peaks = {own: measure(folder, own[0], file_rows, own[1], settings.out) for own in builds}
    growth = max(peaks[files, order] / peaks[files // 4, order] for order in ORDERS)
    print(f"\nFour times the rows take at most {growth:.2f} times the memory.")
    if settings.scale >= 1 and growth > MOST_GROWTH:
        sys.exit("Memory grows with the rows.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.large_build", description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="a folder for input and output")
    parser.add_argument("--scale", type=float, default=1, help="the share of the full input")
    options = parser.parse_args()
    main(Settings(options.data, options.scale))
