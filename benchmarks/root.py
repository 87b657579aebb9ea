"""Time builds of simulated ROOT files beside uproot's plain read, and their memory at two sizes."""

import argparse
import sys
from pathlib import Path

from benchmarks import inputs
from benchmarks.measuring import DATA, race_with_plain_read, run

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


def read(source):
    """Read every value in one process, as uproot's manual does for a large file."""
    import uproot

    with uproot.open(source / "events.root", array_cache=None) as file:
        tree = file["Events"]
        # Whole clusters, so that none is decoded twice.
        rows = sum(len(arrays) for arrays in tree.iterate(step_size=4 * CLUSTER_ROWS))
        assert rows == tree.num_entries


def compare(kind, options):
    rows = round(options.size * 1e9 / ROW_BYTES)
    large, small, tiny = (
        inputs.kept(options.data / f"root-{kind}-{count}", events, kind, count)
        for count in (rows, rows // 4, TINY_ROWS)
    )
    print(f"{kind}, {rows:,} rows, {(large / 'events.root').stat().st_size / 1e9:.2f} GB on disk")
    race_with_plain_read(
        lambda: run(sys.executable, "-m", "benchmarks.root", "--only-read", large),
        (large, small, tiny),
        options.data / "root-out",
        options.runs,
        *("--batch-size", options.batch_size),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--size", type=float, default=1, help="GB of values in the large file")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--only-read", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only_read:
        return read(options.only_read)
    for kind in KINDS:
        compare(kind, options)


if __name__ == "__main__":
    main()
