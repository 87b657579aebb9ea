"""An epoch of stride-1 windows beside a plain epoch, on simulated maps and a table."""

import itertools

import h5py
import numpy as np

import daskshard
from benchmarks.comparison import Comparison, Contender, program
from benchmarks.programs.epochs import gigabyte_of_windows

# Each kind's fields, the shape of a row in each, its batch size, and its bytes
KINDS = {"maps": (2, (128, 256), 32, 1e9), "table": (16, (), 1024, 1e9 / 16)}
LAYOUTS, ORDERS, LENGTHS = ("batches", "rows"), ("stored", "shuffled"), (2, 3, 12)


def datasets(folder, kind, settings):
    fields, shape, batch_size, size = KINDS[kind]
    rows = settings.scaled(size / (4 * fields * np.prod(shape)), 2 * max(LENGTHS))
    rng, source = np.random.default_rng(0), folder / "input.h5"
    names = [f"x{number}" for number in range(fields)]
    with h5py.File(source, "w") as file:
        for name in names:
            file[name] = rng.standard_normal((rows, *shape), "f4")
    for layout in LAYOUTS:
        job = daskshard.recipes.auto(source, fields=names, layout=layout, batch_size=batch_size)
        daskshard.build(job, folder / layout, quiet=True)
    source.unlink()


def windows(settings):
    for kind, layout, order in itertools.product(KINDS, LAYOUTS, ORDERS):
        store = settings.input(f"windows-{kind}", datasets, kind, settings) / layout
        contenders = [Contender("plain", program(gigabyte_of_windows, store, order, 0))]
        for length in LENGTHS:
            command = program(gigabyte_of_windows, store, order, length)
            contenders.append(Contender(f"windows of {length}", command, against=(["plain"],)))
        yield Comparison(f"Each GB of the {kind}, as {layout}, {order}", contenders, "printed")
