"""The jobs whose shards are pinned: one for each recipe, and one for each route of rows.

They use public names only, so that every release can run them. Their input is simulated with
`RandomState`, whose numbers NumPy never changes, and with arithmetic that is the same on any CPU.
"""

from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from daskshard import Batches, Job, Layout, Split, filters, recipes, sources, steps

HALVES = {"train": 0.7, "val": 0.3}
ROWS = 600


def _numbers(seed, *shape):
    """Multiples of 1/64 between -16 and 16."""
    return np.random.RandomState(seed).randint(-1024, 1024, shape) / 64


def _mostly_zero(seed, *shape):
    values = _numbers(seed, *shape)
    return np.where(np.abs(values) > 15, values * _numbers(seed + 1, *shape), 0) + 0.0


def smartpixels(folder):
    for number, rows in enumerate((70, 50)):
        pixels = _mostly_zero(number, 20 * 16 * 16, rows)
        labels = ("x-midplane", "y-midplane", "cotAlpha", "cotBeta", "chargeOriginal_atEdge")
        columns = {str(cell): values for cell, values in enumerate(pixels)}
        columns |= dict(zip(labels, _numbers(9 + number, 5, rows) * 4, strict=True))
        pq.write_table(pa.table(columns), folder / f"part.{number}.parquet")
    options = {"time_slices": [0, 19], "log_compress": True, "standardize": True}
    return recipes.smartpixels(
        folder, contained=True, transpose=(0, 2, 3, 1), batch_size=25, **options
    )


def smartpixels_split(folder):
    smartpixels(folder)
    return recipes.smartpixels(folder, time_slices=[3], batch_size=20, split=HALVES, shuffle=True)


def calorimeter(folder):
    for seed, tag in enumerate(("RC01", "RC10")):
        layers = np.abs(_mostly_zero(seed, 12, 30, 30, 30))
        with h5py.File(folder / f"showers-10kE10GeV-{tag}-1.hdf5", "w") as file:
            file.update({"30x30/layers": layers, "30x30/energy": np.full((12, 1), 10.0)})
    return recipes.calorimeter(folder, normalize="per_image", batch_size=5, split=HALVES)


def radioml(folder):
    row = np.arange(120)
    with h5py.File(folder / "frames.hdf5", "w") as file:
        file["X"] = _numbers(0, 120, 1024, 2).astype("f4")
        file["Y"] = np.eye(24, dtype="i8")[row // 5]
        file["Z"] = (row % 26 * 2 - 20)[:, None]
    np.savetxt(folder / "train.csv", row[row % 4 > 1], fmt="%d")
    np.savetxt(folder / "test.csv", row[row % 4 == 1], fmt="%d")
    lists = {f"{name}_indexes": folder / f"{name}.csv" for name in ("train", "test")}
    return recipes.radioml(folder / "frames.hdf5", n_per_shard=25, batch_size=16, **lists)


def brain2text(folder):
    for day in (11, 13, 18):
        (own := folder / f"t15.2023.08.{day}").mkdir()
        for split, count in (("train", 9), ("val", 2), ("test", 2)):
            with h5py.File(own / f"data_{split}.hdf5", "w") as file:
                for number in range(count):
                    length, trial = (
                        20 + (day * number) % 17,
                        file.create_group(f"trial_{number:04}"),
                    )
                    trial["input_features"] = _numbers(day * count + number, length, 8).astype("f4")
                    trial.attrs.update(n_time_steps=length, block_num=1, trial_num=number)
                    if split != "test":
                        labels = np.pad(np.arange(1, 4 + number, dtype="i4"), (0, 497 - number))
                        trial["seq_class_ids"] = trial["transcription"] = labels
                        trial.attrs["seq_len"] = 3 + number
    return recipes.brain2text(folder, batch_size=4)


def aerosol(folder):
    axes = {
        "time": pd.date_range("2006-01-01", periods=80, freq="3h"),
        "lat": np.linspace(60, -60, 4),
        "lon": np.arange(6) * 60.0,
    }
    depth = (np.abs(_numbers(0, 80, 4, 6)) + 1).astype("f4")
    count = np.where(_numbers(1, 80, 4, 6) > 8, 2, np.nan).astype("f4")
    xr.Dataset({"TAU_2D_550nm": (list(axes), depth)}, axes).to_netcdf(folder / "CTL_AOD550.nc")
    xr.Dataset({"Count": (list(axes), count)}, axes).to_netcdf(folder / "SPEXone_Mask.nc")
    return recipes.aerosol(folder, n_per_shard=4, batch_size=2)


def _table(folder):
    """Three files of unequal length. `age` has nulls in all, and `count` in the last alone."""
    for number, row in enumerate(np.split(np.arange(ROWS), [250, 257])):
        table = {
            "row": row,
            "count": pa.array(row % 9, mask=(row > 300) & (row % 11 == 0)),
            "age": pa.array(row % 80, mask=row % 7 == 0),
            "value": _numbers(number, len(row)),
            "image": _numbers(3 + number, len(row), 2, 3).tolist(),
            "trace": [[n, None, -n][: n % 4] if n % 13 else None for n in row.tolist()],
            "name": [f"é{n % 5}" if n % 6 else None for n in row],
            "site": row // 40 % 4,
        }
        pq.write_table(pa.table(table), folder / f"part{number}.parquet", row_group_size=100)
    layout = Layout(records_per_shard=4)
    return Job(sources.Parquet(folder), batches=Batches(32), layout=layout, piece_bytes=12_000)


def _wide(folder):
    """Two files whose rows of 4 KiB lie back to back."""
    for number, row in enumerate(np.split(np.arange(90), [50])):
        with h5py.File(folder / f"part{number}.h5", "w") as file:
            file.update(row=row, wave=_numbers(number, len(row), 1024).astype("f4"))
    layout = Layout("rows", records_per_shard=20)
    return Job(sources.HDF5(folder), batches=Batches(8), layout=layout, piece_bytes=60_000)


def auto(folder):
    _table(folder)
    return recipes.auto(folder, standardize=["value", "age"], layout="rows", split=HALVES, seed=5)


def read_once(folder):
    return _table(folder)


def read_once_by_file(folder):
    return replace(_table(folder), split=Split(files={"a": "part2*", "b": "part0*"}))


def read_twice(folder):
    cuts = [filters.Where("age", above=9), filters.Finite("count")]
    return replace(_table(folder), filters=cuts, steps=[steps.Standardize("value")])


def staged_by_split(folder):
    return replace(_table(folder), split=Split(HALVES), seed=3, steps=[steps.ScaleMinMax("image")])


def staged_by_contiguous_split(folder):
    return replace(_table(folder), split=Split(HALVES, contiguous=True))


def staged_by_split_within(folder):
    job = _table(folder)
    source = replace(job.source, path_fields={"part": sources.PathField(r"part(\d)")})
    return replace(job, source=source, split=Split(HALVES, within="part"))


def staged_after_shrinking(folder):
    return replace(
        _wide(folder), steps=[steps.Select("wave", range(16)), steps.Clip("wave", maximum=9)]
    )


def shuffled(folder):
    cuts, layout = [filters.Where("row", at_least=20)], Layout("rows", compression="gzip")
    job = _table(folder)
    return replace(job, filters=cuts, split=Split(HALVES), shuffle=True, seed=7, layout=layout)


def shuffled_in_groups(folder):
    return replace(_table(folder), shuffle=True, batches=Batches(16, group_by="site"))


def wide_rows_split(folder):
    return replace(_wide(folder), split=Split(HALVES), steps=[steps.Clip("wave", maximum=9)])


def wide_rows_shuffled(folder):
    return replace(_wide(folder), shuffle=True, seed=2, steps=[steps.Standardize("wave")])


def chained_fits(folder):
    chain = [steps.Clip("value"), steps.Standardize("value"), steps.ScaleRobust("value")]
    return replace(_table(folder), steps=chain)


def chained_fits_shuffled(folder):
    return replace(chained_fits(folder), split=Split(HALVES), shuffle=True)


def missing_values_through_steps(folder):
    chain = [
        steps.Copy("age_missing", "no_age"),
        steps.Copy("age", "years"),
        steps.FillMissing("age", statistic="median"),
        steps.Rename("count", "visits"),
        steps.Cast("years", "float32"),
        steps.Vocabulary("name", unknown="extra"),
        steps.Stack(["visits", "value"], "pair"),
        steps.Drop("trace_item_missing"),
    ]
    return replace(_table(folder), steps=chain, shuffle=True)


def _uses_masks(batch):
    return {**batch, "known": ~batch["age_missing"] & ~batch["count_missing"]}


def missing_values_by_name(folder):
    chain = [
        steps.Function(_uses_masks),
        steps.Rename("name_missing", "unnamed"),
        steps.Standardize("age"),
        steps.Cast("age_missing", "uint8"),
    ]
    cuts = [filters.Where("trace_missing", equals=False)]
    return replace(_table(folder), filters=cuts, steps=chain)


def split_by_key(folder):
    cuts, split = [filters.Finite("name")], Split(HALVES, by="name")
    return replace(_table(folder), filters=cuts, split=split, seed=4)


def split_by_file(folder):
    return replace(_table(folder), split=Split(HALVES, by_file=True), seed=1)


def stratified_and_balanced(folder):
    return replace(_table(folder), split=Split(HALVES, stratify="site", balance="site"), seed=2)


def groups_by_class_weighted(folder):
    return replace(
        _table(folder),
        derive=[steps.Compute("group", "row // 20")],
        split=Split(HALVES, by="group", stratify="site"),
        steps=[steps.Weight("site", bins={"row": [0, 300, 600]})],
        layout=Layout("rows"),
    )


def noise_and_thresholds(folder):
    chain = [
        steps.GaussianNoise("image", 3, mean=1, correlation=0.6, axis=2, seed=8),
        steps.Threshold("image", minimum=-9, maximum=12),
        steps.GaussianNoise("trace", 0.5),
        steps.Digitize("value", [-4, 0, 4]),
    ]
    return replace(_table(folder), steps=chain, split=Split(HALVES), shuffle=True)


JOBS = {
    make.__name__: make
    for make in (
        *(auto, smartpixels, smartpixels_split, calorimeter, radioml, brain2text, aerosol),
        *(read_once, read_once_by_file, read_twice),
        *(staged_by_split, staged_by_contiguous_split, staged_by_split_within),
        *(staged_after_shrinking, shuffled, shuffled_in_groups),
        *(wide_rows_split, wide_rows_shuffled, chained_fits, chained_fits_shuffled),
        *(missing_values_through_steps, missing_values_by_name),
        *(split_by_key, split_by_file, stratified_and_balanced, groups_by_class_weighted),
        noise_and_thresholds,
    )
}
