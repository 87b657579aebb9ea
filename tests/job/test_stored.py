"""A dataset gives back its job, and runs no code that it only names."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import pytest
from daskshard.engine.output.origin import origin_of

from daskshard import Job, Split, filters, sources, steps
from daskshard.cli.function_option import asking_for_functions, handed_in
from daskshard.core.declarations import as_data
from daskshard.core.storage.files import Folder
from daskshard.errors import DaskshardError, UsageError
from daskshard.format.manifest import Manifest, Origin
from daskshard.job.stored import stored_job
from daskshard.planning.origin import origin_of
from daskshard.steps.stored import Withheld

DATASETS = sorted((Path(__file__).parents[1] / "promises" / "datasets").iterdir())


def manifest_of(job, fitted=None):
    """Return a manifest as a build of the job would leave it, as far as the job goes."""
    model = Manifest.find(Folder(str(DATASETS[0])))
    fitted = (*job.derive, *job.steps) if fitted is None else fitted
    manifest = dataclasses.replace(
        model, origin=Origin(as_data(job), {}), steps=tuple(as_data(fitted))
    )
    return Manifest.from_json(manifest.to_json(), "out")


@pytest.mark.parametrize("folder", DATASETS, ids=lambda path: path.name)
def test_released_datasets_give_their_jobs(folder):
    manifest = Manifest.find(Folder(str(folder)))
    job = stored_job(manifest, "out")
    assert as_data([*job.derive, *job.steps]) == list(manifest.steps)
    assert job.split_names == tuple(manifest.splits)
    assert as_data(job.source) == manifest.origin.job["source"]


@pytest.mark.parametrize(
    "source",
    [
        sources.Parquet("s3://b/x", path_fields={"c": sources.PathField(r"(\w+)/")}),
        sources.HDF5("/a.h5", fields=["x"]),
        sources.NetCDF("/a.nc"),
        sources.ROOT("/a.root"),
        sources.Zarr("/a.zarr"),
        sources.Custom("/a.npy", "numpy"),
    ],
    ids=lambda source: source.type,
)
def test_the_job_comes_back_with_its_fitted_steps(source):
    job = Job(
        source,
        derive=[steps.Compute("r", "2 * x")],
        filters=[filters.Where("r", above=0)],
        steps=[steps.Standardize("x")],
        split=Split({"a": 0.5, "b": 0.5}, by="k"),
        statistics_from="/other",
        seed=3,
    )
    fitted = steps.Standardize("x", mean=1.0, std=2.0)
    found = stored_job(manifest_of(job, (*job.derive, fitted)), "out")
    assert found == dataclasses.replace(job, steps=[fitted], statistics_from=None)


def test_a_reader_runs_only_if_handed_in_and_never_from_the_datasets_folder(tmp_path):
    manifest = manifest_of(Job(sources.Custom("/a.csv", "theirs:read", folder=tmp_path)))
    with pytest.raises(Withheld, match="theirs:read") as caught:
        stored_job(manifest, "out")
    assert caught.value.function == "theirs:read"
    source = stored_job(manifest, "out", {"theirs:read": "mine:read"}).source
    assert (source.read, source.folder) == ("mine:read", None)
    assert stored_job(manifest, "out", {"theirs:read": np.loadtxt}).source.read.endswith("loadtxt")
    assert "theirs" not in sys.modules


@pytest.mark.parametrize("data", [{"x": np.arange(3)}, "theirs:rows"])
def test_data_comes_back_without_rows(data):
    source = stored_job(manifest_of(Job(sources.Data(data, ["x"]))), "out").source
    assert (source.data.get(), source.fields) == ({}, ("x",))


def test_secrets_stay_out_and_a_filter_that_lost_one_is_refused():
    job = Job(sources.Parquet("https://me:secret@host/a.parquet?key=1"))
    manifest = dataclasses.replace(manifest_of(job), origin=origin_of(job, []))
    assert stored_job(manifest, "out").source.paths == ("https://host/a.parquet",)
    job = dataclasses.replace(job, filters=[filters.Where("u", one_of=["https://host/?page=1"])])
    with pytest.raises(DaskshardError, match=r"filters\[0\]"):
        stored_job(dataclasses.replace(manifest, origin=origin_of(job, [])), "out")


def test_a_damaged_job_is_a_plain_error():
    manifest = manifest_of(Job(sources.Parquet("/a")))
    manifest.origin.job["seed"] = "many"
    with pytest.raises(DaskshardError, match=r"out has a job that is damaged.*seed"):
        stored_job(manifest, "out")


def test_the_flag_finds_the_datasets_name_for_a_function():
    own = [steps.Function(name) for name in ("a:f", "__main__:g", "b:<lambda>")]
    manifest = manifest_of(Job(sources.Custom("/a.csv", "a:read"), steps=own))
    assert handed_in(["a:f", "script:g", "b:<lambda>=c:h"], manifest, "out") == {
        "a:f": "a:f",
        "__main__:g": "script:g",
        "b:<lambda>": "c:h",
    }
    with pytest.raises(UsageError, match="names no function b:f"):
        handed_in(["b:f"], manifest, "out")
    with pytest.raises(UsageError, match="add --function a:read"), asking_for_functions():
        stored_job(manifest, "out")
