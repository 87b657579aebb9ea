"""`preprocessing` on one row and on many, for a job on simulated taxi trips."""

import numpy as np
import pandas as pd

import daskshard
from benchmarks.comparison import Comparison, Contender, program
from benchmarks.programs.preprocessing import median_call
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


def fitted_model(folder, rows):
    daskshard.build(taxi_job(write_trips(folder, rows)), folder / "dataset", quiet=True)
    daskshard.preprocessing(folder / "dataset").save(folder / "model.json")


def preprocessing(settings):
    many = settings.scaled(100_000, 100)
    model = settings.input("taxi", fitted_model, many)
    for title, rows, calls in (("One row", 1, 2000), (f"{many:,} rows", many, 20)):
        contenders = [
            Contender(f"{form}, {fields}", program(median_call, model, rows, form, fields, calls))
            for form in ("arrays", "lists", "dataframe")
            for fields in ("features", "all fields")
        ]
        yield Comparison(title, contenders, "printed", "ms", 1e3)
