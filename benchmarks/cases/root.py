"""Builds of simulated ROOT files beside uproot's plain read, and their memory at two sizes."""

from benchmarks.cases.plain_read import beside_plain_read
from benchmarks.comparison import Comparison, program
from benchmarks.programs import baselines

KINDS = ("TTree", "RNTuple")
FLAT, JAGGED, MEAN_JETS = 20, 10, 6
ROW_BYTES = 8 + 4 * (FLAT + JAGGED * MEAN_JETS)
CLUSTER_ROWS, TINY_ROWS = 25_000, 100


def events(folder, kind, rows):
    import awkward as ak
    import numpy as np
    import uproot

    with uproot.recreate(folder / "events.root") as file:
        for start in range(0, rows, CLUSTER_ROWS):
            rng, count = np.random.default_rng(start), min(CLUSTER_ROWS, rows - start)
            lengths = rng.poisson(MEAN_JETS, count)
            cluster = {"event": np.arange(start, start + count)}
            cluster |= {f"x{n}": rng.standard_normal(count, "f4") for n in range(FLAT)}
            jets = {f"y{n}": rng.standard_normal(lengths.sum(), "f4") for n in range(JAGGED)}
            cluster["Jet"] = ak.unflatten(ak.zip(jets), lengths)
            if start:
                file["Events"].extend(cluster)
            else:
                (file.mktree if kind == "TTree" else file.mkrntuple)("Events", cluster)


def root(settings):
    rows = settings.scaled(1e9 / ROW_BYTES, 4 * TINY_ROWS)
    for kind in KINDS:
        sizes = [
            settings.input(f"root-{kind}-{count}", events, kind, count)
            for count in (rows, rows // 4, TINY_ROWS)
        ]
        # Whole clusters, so that none is decoded twice.
        read = program(baselines.root_read, sizes[0], 4 * CLUSTER_ROWS)
        contenders = beside_plain_read(read, sizes, "uproot", settings.out, "--batch-size", 256)
        yield Comparison(f"{kind}, {rows:,} rows", contenders)
