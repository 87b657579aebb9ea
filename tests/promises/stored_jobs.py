"""The simulated input of the datasets that release 0.2.0 stored, and the jobs that wrote them.

`python -m tests.promises.stored_jobs` writes any that datasets/ lacks, and changes no other.
The input lies in memory, so that no manifest names a path of the machine. Every value follows from
its row's number, and none may change, since the tests hold the stored rows against them.
"""

import io
import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

import daskshard
from daskshard import Batches, Job, Layout, Split, filters, sources, steps
from daskshard.cluster.existing import ActiveClient

DATASETS = Path(__file__).with_name("datasets")
SAVED_STUDY = Path(__file__).with_name("preprocessing") / "v1-study.json"
INPUT = "memory://simulated"

# An append adds the last of these files, and the last of these years.
STUDY_FILES = {"a.parquet": range(24), "b.parquet": range(24, 48), "c.parquet": range(48, 60)}
YEARS = {2021: range(12), 2022: range(12, 24), 2023: range(24, 36)}
RUN_FILES = {"run1/a": range(1000), "run1/b": range(1000, 2200), "run2/a": range(2200, 3300)}
FOLDS = ["f1", "f2", "val"]


def visits():
    row = np.arange(60)
    names = [f"p{number:02}" for number in row % 12]
    return pd.DataFrame({"patient": names, "mass": 50.0 + row, "age": 10 + row * 7 % 60})


def patients():
    number = np.arange(12)
    dx = np.where(number % 4, "well", "ill")
    return pd.DataFrame({"patient": visits().patient[:12], "height": 1.5 + number / 32, "dx": dx})


def jets():
    row = np.arange(48)
    tracks = [[one + item * 7 % 5 / 8 for item in range(one % 6)] for one in row.tolist()]
    return pd.DataFrame({"row": row, "b": row % 3 // 2, "pt": 20.0 + row, "tracks": tracks})


def weather():
    month = np.arange(36)
    kelvin = 250 + month[:, None, None] * np.array([[1], [2]]) + np.arange(3) / 4
    variables = {"t": (("time", "level", "lat"), kelvin, {"units": "K"}), "month": ("time", month)}
    times = pd.date_range("2021-01-01", periods=36, freq="MS")
    return xr.Dataset(variables, {"time": times, "level": [500, 850], "lat": [-30.0, 0.0, 30.0]})


def clusters():
    row = np.arange(8)
    return {"X": (row[:, None] * 4 + np.arange(4)) * 100.0, "y": (row[:, None] - 3.0) * [1, 2]}


def with_energy(batch, calibration):
    return {**batch, "energy": 2 * batch["pt"]}


def put(name, content):
    fsspec.filesystem("memory").pipe_file(f"{INPUT}/{name}", content)


def put_table(name, table):
    content = io.BytesIO()
    pq.write_table(table if isinstance(table, pa.Table) else pa.table(table), content)
    put(name, content.getvalue())


def put_patients():
    put("patients.csv", patients().to_csv(index=False).encode())


def put_visits(name, rows, unit="kg"):
    mass = pa.field("mass", pa.float64(), metadata={"unit": unit})
    schema = pa.schema([("patient", pa.string()), mass, ("age", pa.int64())])
    put_table(name, pa.table(visits().iloc[rows].to_dict("list"), schema))


def put_year(folder, year):
    with tempfile.TemporaryDirectory() as scratch:
        weather().isel(time=list(YEARS[year])).to_netcdf(f"{scratch}/year.nc", engine="h5netcdf")
        put(f"{folder}/{year}.nc", Path(scratch, "year.nc").read_bytes())


def study_job():
    put_patients()
    return Job(
        sources.Parquet(f"{INPUT}/visits"),
        derive=[
            steps.Lookup("patient", f"{INPUT}/patients.csv", ["height", "dx"]),
            steps.Compute("bmi", "mass / height**2"),
        ],
        filters=[filters.Where("age", at_least=18)],
        split=Split(dict.fromkeys(FOLDS, 1 / 3), by="patient", stratify="dx", fit_on=FOLDS[:2]),
        steps=[
            steps.Weight("dx"),
            steps.Vocabulary("dx"),
            steps.Stack(["mass", "bmi"], "X"),
            steps.Standardize("X", per_channel=True),
        ],
        shuffle=True,
        batches=Batches(8),
        layout=Layout("rows", compression="gzip"),
        skip_bad_files=1,
        row_id="id",
    )


def study(build, out):
    """Folds by patient, derived fields, weights, row ids, gzip, a skipped file and an append."""
    *first, last = STUDY_FILES
    for name in first:
        put_visits(f"visits/{name}", STUDY_FILES[name])
    put("visits/broken.parquet", b"")
    build(study_job(), out)
    put_visits(f"visits/{last}", STUDY_FILES[last])
    build(study_job(), out, append=True)


def later(build, out):
    """The study's statistics, on its first visits in another unit."""
    for file in (DATASETS / "v2-study").iterdir():
        put(f"study/{file.name}", file.read_bytes())
    put_visits("later.parquet", range(12), unit="lb")
    source, split = sources.Parquet(f"{INPUT}/later.parquet"), Split({"val": 1.0})
    job = replace(study_job(), source=source, split=split, statistics_from=f"{INPUT}/study")
    build(job, out)


def tagging(build, out):
    """A balanced split by file, class names, padding under a mask, bins, and a user's step."""
    features = {"b": {"names": ["light", "b"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for part in range(4):
        table = pa.table(jets().iloc[12 * part : 12 * part + 12].to_dict("list"))
        put_table(f"jets/{part}.parquet", table.replace_schema_metadata(metadata))
    job = Job(
        sources.Parquet(f"{INPUT}/jets"),
        split=Split({"train": 0.75, "val": 0.25}, by_file=True, balance="b"),
        steps=[
            steps.Weight("b", bins={"pt": [20, 44, 68]}),
            steps.Pad(["tracks"], 4, mask="valid", sort_by="tracks"),
            steps.Standardize("tracks", mask="valid"),
            steps.Function(with_energy, options={"calibration": f"{INPUT}/table?version=2"}),
        ],
        batches=Batches(8),
        layout=Layout(compression="gzip"),
    )
    build(job, out)


def forecast(build, out):
    """A series with coordinates, a split by date, a dropped step, scales by level, an append."""
    where = {
        "train": filters.Where("time", below="2022-07-01"),
        "val": filters.Where("time", at_least="2022-07-01"),
    }
    job = Job(
        sources.NetCDF(f"{INPUT}/weather", ["time", "month", "t"]),
        filters=[filters.Where("month", none_of=[5])],
        split=Split(where=where),
        steps=[steps.Standardize("t", axis=1)],
        layout=Layout("rows"),
    )
    put_year("weather", 2021)
    put_year("weather", 2022)
    build(job, out)
    put_year("weather", 2023)
    build(job, out, append=True)


def pixels(build, out):
    """A generator's folder with noise and a threshold, and a step that its metadata can't hold."""
    columns = np.hstack(list(clusters().values())).T
    put_table("clusters.parquet", dict(zip([*"0123", "u", "v"], columns, strict=True)))
    tensors = {"X": sources.Tensor([(0, 3)], (1, 2, 2)), "y": sources.Tensor(["u", "v"])}
    job = Job(
        sources.Parquet(f"{INPUT}/clusters.parquet", [], tensors=tensors),
        split=Split({"train": 0.5, "val": 0.5}, contiguous=True),
        steps=[
            steps.GaussianNoise("X", 1.0),
            steps.Threshold("X", minimum=150),
            steps.Digitize("X", [50, 1050, 2050]),
            steps.ScaleNonzero("X", measure_only=True),
            steps.ScaleByPercentile("y", scale=[2.0, 4.0]),
            steps.Cast("y", "float32"),
        ],
        batches=Batches(4),
        layout=Layout(
            records_per_shard=1, names="{split}/batch_{index}.tfrecord", metadata="generator"
        ),
    )
    build(job, out)


def runs(build, out):
    """Lists of rows, files of breaks, partner files and a field from paths, in version 1."""
    for name, rows in RUN_FILES.items():
        row = np.array(rows, np.int16)
        put_table(f"runs/{name}_signal.parquet", {"row": row})
        put_table(f"runs/{name}_labels.parquet", {"odd": row % 2 == 1})
    row = np.arange(3300)
    for split, listed in {"train": row[row % 3 < 2], "val": row[row % 3 == 2]}.items():
        put(f"{split}.csv", "\n".join(["row", *map(str, listed)]).encode())
    source = sources.Parquet(
        f"{INPUT}/runs/*/*_signal.parquet",
        partner=("signal", "labels"),
        path_fields={"run": sources.PathField(r"run(\d+)", numbers=True)},
    )
    job = Job(
        source,
        steps=[steps.Cast("run", "int8")],
        split=Split(rows={split: f"{INPUT}/{split}.csv" for split in ("train", "val")}),
        batches=Batches(1100),
    )
    build(job, out)


def seasons(build, out):
    """Rows of three steps each, with ids, fractions and an append. It needs no version 2."""
    job = Job(
        sources.NetCDF(f"{INPUT}/seasons", ["month"], window=3),
        split=Split({"train": 0.75, "val": 0.25}),
        row_id="id",
    )
    put_year("seasons", 2021)
    put_year("seasons", 2022)
    build(job, out)
    put_year("seasons", 2023)
    build(job, out, append=True)


WRITERS = {
    "v2-study": study,
    "v2-later": later,
    "v2-jets": tagging,
    "v2-weather": forecast,
    "v2-pixels": pixels,
    "v1-runs": runs,
    "v1-seasons": seasons,
}


def write_missing():
    from distributed import Client

    # Workers in this process see its memory.
    addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with Client(processes=False, protocol="tcp://", host="127.0.0.1", **addresses) as client:

        def build(job, out, **options):
            daskshard.build(job, out, cluster=ActiveClient(client), quiet=True, **options)

        for name, write in WRITERS.items():
            if not (DATASETS / name).exists():
                with tempfile.TemporaryDirectory() as scratch:
                    write(build, scratch)
                    shutil.copytree(scratch, DATASETS / name)
    if not SAVED_STUDY.exists():
        put_patients()
        daskshard.preprocessing(DATASETS / "v2-study").save(SAVED_STUDY)


if __name__ == "__main__":
    from tests.promises import stored_jobs  # so that a step is named by its module

    stored_jobs.write_missing()
