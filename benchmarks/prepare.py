"""Time `preprocessing` on one row and on many, for the manual's job on simulated taxi trips."""

import argparse
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import daskshard
from daskshard import steps

FEATURES = ["fare", "tips", "trip_miles", "trip_seconds"]


def write_trips(folder, rows):
    rng = np.random.default_rng(0)
    miles, card = rng.exponential(3, rows), rng.random(rows) < 0.4
    trips = {
        "fare": 3 + 2 * miles,
        "tips": card * rng.uniform(1, 5, rows),
        "trip_miles": miles,
        "trip_seconds": np.where(rng.random(rows) < 0.01, np.nan, 200 * miles),
        "payment_type": np.where(card, "Credit Card", "Cash"),
    }
    pd.DataFrame(trips).to_parquet(folder / "trips.parquet")
    return folder / "trips.parquet"


def taxi_job(path):
    """The job of docs/jobs.md."""
    return daskshard.Job(
        daskshard.sources.Parquet(path, [*FEATURES, "payment_type"]),
        steps=[
            steps.Stack(FEATURES, "features"),
            steps.Standardize("features", per_channel=True),
            steps.FillMissing("features", 0),
            steps.Vocabulary("payment_type", unknown="extra"),
            steps.Rename("payment_type", "label"),
        ],
        split=daskshard.Split({"train": 0.8, "val": 0.2}),
        shuffle=True,
        batches=daskshard.Batches(64),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--rows", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        frame = pd.read_parquet(path := write_trips(folder, options.rows))
        daskshard.build(taxi_job(path), folder / "out", quiet=True)
        daskshard.preprocessing(folder / "out").save(folder / "model.json")
        prepare = daskshard.preprocessing(folder / "model.json")
    for rows, calls in ((1, options.calls), (options.rows, 20)):
        some = frame.iloc[:rows]
        forms = {"arrays": {name: own.to_numpy() for name, own in some.items()}}
        forms |= {"lists": some.to_dict("list"), "dataframe": some}
        for form, raw in forms.items():
            for fields in (["features"], None):
                timer = timeit.Timer(lambda raw=raw, fields=fields: prepare(raw, fields=fields))
                median, slow = np.percentile(timer.repeat(calls, 1), [50, 99]) * 1e3
                print(
                    f"{rows:>7,} rows, {form:<9}  {'features' if fields else 'all fields':<10} "
                    f"{median:7.3f} ms (99th percentile {slow:.3f})"
                )


if __name__ == "__main__":
    main()
