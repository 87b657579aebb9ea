"""Time an epoch of stride-1 windows beside a plain epoch, on simulated maps and a table."""

import argparse
import itertools
import statistics
import time
from pathlib import Path

import h5py
import numpy as np

import daskshard
from benchmarks import inputs
from benchmarks.measuring import DATA
from daskshard.samplers import Windows

# Each kind's fields, the shape of a row in each, its batch size, and its share of `--size`
KINDS = {"maps": (2, (128, 256), 32, 1), "table": (16, (), 1024, 1 / 16)}
LAYOUTS = ("batches", "rows")


def datasets(folder, kind, size):
    fields, shape, batch_size, share = KINDS[kind]
    rows = int(size * share * 1e6 / (4 * fields * np.prod(shape)))
    rng, source = np.random.default_rng(0), folder / "input.h5"
    names = [f"x{number}" for number in range(fields)]
    with h5py.File(source, "w") as file:
        for name in names:
            file[name] = rng.standard_normal((rows, *shape), "f4")
    for layout in LAYOUTS:
        job = daskshard.recipes.auto(source, fields=names, layout=layout, batch_size=batch_size)
        daskshard.build(job, folder / layout, quiet=True)
    source.unlink()


def rate(folder, **options):
    """Return the bytes a second that one epoch gives."""
    start = time.perf_counter()
    loader = daskshard.load(folder, **options)
    given = sum(values.nbytes for batch in loader for values in batch.values())
    return given / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--size", type=int, default=1000, help="MB of maps; the table has 1/16")
    parser.add_argument("--lengths", type=int, nargs="+", default=[2, 3, 12])
    options = parser.parse_args()
    for kind, layout, shuffle in itertools.product(KINDS, LAYOUTS, (False, True)):
        both = options.data / f"windows-{kind}-{options.size}"
        folder = inputs.kept(both, datasets, kind, options.size) / layout
        rate(folder)  # so that all contenders find the shards in the page cache
        rates = {length: [] for length in (None, *options.lengths)}
        for _, length in itertools.product(range(options.runs), rates):
            rates[length].append(rate(folder, shuffle=shuffle, sampler=length and Windows(length)))
        plain = rates.pop(None)
        order = "shuffled" if shuffle else "in order"
        print(f"{kind}, {layout}, {order}: plain {statistics.median(plain) / 1e6:,.0f} MB/s")
        for length, own in rates.items():
            ratios = [one / other for one, other in zip(own, plain, strict=True)]
            print(
                f"  windows of {length:<3} {statistics.median(own) / 1e6:7,.0f} MB/s, "
                f"{statistics.median(ratios):.2f} times plain "
                f"({min(ratios):.2f} to {max(ratios):.2f})"
            )


if __name__ == "__main__":
    main()
