"""`auto` picks its source from a glance at the files."""

import h5py
import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import DaskshardError, UsageError, recipes
from daskshard.sources import HDF5, HDF5Groups, Parquet, kinds
from tests.sources.test_files import arrays, table


def test_several_kinds_get_an_error_whose_advice_works(tmp_path):
    arrays(tmp_path / "a.h5")
    table(tmp_path / "b.parquet")
    both_kinds = r"HDF5 \(.*a\.h5\) and parquet \(.*b\.parquet"
    with pytest.raises(DaskshardError, match=both_kinds) as error:
        recipes.auto(tmp_path)
    advised_glob = str(error.value).split("'")[1]
    assert type(recipes.auto(advised_glob).source) is HDF5


@pytest.mark.parametrize("name", ["part-{}.parquet", "part-{}", "part.{:03}"])
def test_one_of_many_like_files_is_opened(tmp_path, monkeypatch, name):
    paths = [table(tmp_path / name.format(number)) for number in range(12)]
    opened = []
    monkeypatch.setattr(kinds, "open_file", lambda path, _: opened.append(path) or open(path, "rb"))  # noqa: SIM115
    for given in (tmp_path, paths):
        assert type(recipes.auto(given).source) is Parquet
    assert opened == [str(paths[0])] * 2


def test_numbered_groups_are_rows_unless_a_field_names_one(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for number in range(5):
            file[f"run_{number}/x"] = np.arange(3)
    assert type(recipes.auto(tmp_path).source) is HDF5Groups
    assert type(recipes.auto(tmp_path, fields=["run_1/x"]).source) is HDF5


def test_a_dimension_is_for_netcdf(tmp_path):
    with pytest.raises(UsageError, match=r"for NetCDF and Zarr, and .*a\.h5 is HDF5"):
        recipes.auto(arrays(tmp_path / "a.h5"), dimension="time")


def test_only_the_named_fields_are_standardized(tmp_path, build):
    x = np.float32([1, 2, 6])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = file["y"] = x
    batch = daskshard.load(build(recipes.auto(tmp_path, standardize=["x"])))[0]
    np.testing.assert_allclose(batch["x"], (x - x.mean()) / x.std(), rtol=1e-6)
    np.testing.assert_array_equal(batch["y"], x, strict=True)


def test_a_root_file_beside_other_data_is_passed_over(tmp_path):
    (tmp_path / "a.root").write_bytes(b"root\0" + bytes(200))
    np.save(tmp_path / "rows.npy", [1])
    assert recipes.auto(tmp_path).source.type == "root"
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "a.parquet")
    assert recipes.auto(tmp_path).source.type == "parquet"
