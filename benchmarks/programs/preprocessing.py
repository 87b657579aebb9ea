"""Time calls of a saved `preprocessing`, and print their median in seconds."""

import statistics
import timeit


def median_call(folder, rows, form, fields, calls):
    import pandas as pd

    import daskshard

    prepare = daskshard.preprocessing(f"{folder}/model.json")
    raw = pd.read_parquet(f"{folder}/trips.parquet").iloc[: int(rows)]
    if form == "arrays":
        raw = {name: column.to_numpy() for name, column in raw.items()}
    elif form == "lists":
        raw = raw.to_dict("list")
    wanted = None if fields == "all fields" else [fields]
    timer = timeit.Timer(lambda: prepare(raw, fields=wanted))
    print(statistics.median(timer.repeat(int(calls), 1)))
