import json
import shlex
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from daskshard import DaskshardWarning, Job, recipes, steps
from daskshard.sources import HDF5, NetCDF, Parquet, PathField
from tests.datasets import numbered, write_dataset
from tests.sources.netcdf.support import write
from tests.support import environment, invoke_cli


def lines(*words):
    result = invoke_cli("inspect", *words)
    assert result.exit_code == 0, result.output
    return [" ".join(line.split()) for line in result.stdout.split("\n")]


def data(*words):
    return json.loads(invoke_cli("inspect", *words, "--json").stdout)


def test_numbered_columns_take_one_line(tmp_path):
    table = pd.DataFrame(np.zeros((3, 1200), "float32")).rename(columns=str)
    table = table.astype({"1199": "int8"}).copy().assign(**{"a\n\x1b[2J": "text"})
    for name in ("a.parquet", "b.parquet"):
        table.to_parquet(tmp_path / name)
    title, *fields = lines(tmp_path)[:5]
    assert title.startswith("2 parquet files")
    assert title.endswith("6 rows, 1,201 fields")
    assert fields == ["0 to 1198 float32, 1,199 fields", "1199 int8", r"a\n\x1b[2J bytes", ""]
    assert list(data(tmp_path)["fields"]) == list(table.columns)


def test_hdf5_arrays_of_different_lengths_are_shown_as_choices(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["x"], file["it's, y"] = np.zeros((5, 2, 3), "f4"), np.zeros(5, "u1")
        file["grid"] = np.zeros(4)
    assert {"x float32 (2, 3)", "--fields grid", "grid float64"} <= set(lines(path))
    choices = [(choice["rows"], sorted(choice["fields"])) for choice in data(path)["choices"]]
    assert choices == [(5, ["it's, y", "x"]), (4, ["grid"])]


def test_files_with_different_fields_are_shown_apart(tmp_path):
    for name, column in (("1", "a"), ("2", "b"), ("3", "a")):
        pd.DataFrame({column: [1]}).to_parquet(tmp_path / f"{name}.parquet")
    assert "has no field" in invoke_cli("inspect", tmp_path).stderr
    choices = [(len(part["files"]), list(part["fields"])) for part in data(tmp_path)["choices"]]
    assert choices == [(2, ["a"]), (1, ["b"])]


def test_netcdf_rows_run_along_time(tmp_path):
    xr.Dataset({"t": (("x", "time"), np.zeros((3, 7), "f4"))}).to_netcdf(tmp_path / "a.nc")
    found = data(tmp_path)
    assert (found["kind"], found["rows"]) == ("netcdf", 7)
    assert found["fields"]["t"] == {"dtype": "float32", "shape": [3], "unit": None}


def test_a_dataset_shows_its_splits_and_fields(tmp_path):
    folder = write_dataset(tmp_path / "set", numbered(10), compression="gzip")
    shown = lines(folder)
    assert {"x float32 (3)", "steps int16 (ragged)"} <= set(shown)
    assert any(line.startswith("train 10 rows, 3 batches of 4, 2 shards") for line in shown)
    found = data(folder / "manifest.json")
    assert found["fields"]["steps"]["shape"] == [None]
    assert found["splits"]["train"]["bytes"] == sum(
        path.stat().st_size for path in folder.glob("*.tfrecord")
    )


def test_another_programs_manifest_hides_no_input(tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    assert "manifest.json is damaged" in invoke_cli("inspect", tmp_path).stderr
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "a.parquet")
    assert data(tmp_path)["rows"] == 1


def test_a_missing_path_is_an_error(tmp_path):
    result = invoke_cli("inspect", tmp_path / "none")
    assert (result.exit_code, "No files found" in result.stderr) == (1, True)


@pytest.mark.slow
def test_inspect_and_init_import_neither_dask_nor_tensorflow(tmp_path):
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "a.parquet")
    write_dataset(tmp_path / "set", numbered(3))
    script = """
import sys
from daskshard.cli import cli
for words in (["inspect", "a.parquet"], ["inspect", "set"], ["init", "a.parquet"]):
    cli(words, standalone_mode=False)
assert not {"dask", "distributed", "tensorflow"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment(), check=True)


@pytest.fixture
def described(tmp_path):
    celsius = {"units": "degC", "_FillValue": np.float32(-9999.9), "valid_min": np.float32(-90)}
    kinds = {"flag_values": np.int8([0, 2]), "flag_meanings": "sea ice\x1b[2J"}
    variables = {
        "level": ("level", np.float32([1000, 850, 500])),
        "t": ("time level", np.eye(2, 3, dtype="f4"), celsius),
        "kind": ("time", np.int8([0, 2]), kinds),
    }
    return write(tmp_path / "a.nc", variables)


def test_inputs_show_units_class_names_and_missing_values(described):
    text = invoke_cli("inspect", described).stdout
    assert "in degC; missing where stored as -9999.9; valid at least -90" in text
    assert "along level (1000 to 500)" in text
    assert "classes sea=0, ice\\x1b[2J=2" in text
    fields = json.loads(invoke_cli("inspect", described, "--json").stdout)["fields"]
    assert (fields["t"]["unit"], fields["t"]["missing"]) == ("degC", [-9999.9])
    assert fields["kind"]["classes"] == [["sea", 0], ["ice\x1b[2J", 2]]


def test_a_dataset_shows_them_too_but_no_unit_for_scaled_values(described, build):
    out = build(recipes.auto(described, standardize="t"))
    written, as_read = invoke_cli("inspect", out).stdout.split("As they were read")
    assert "classes sea=0" in written
    assert "degC" not in written
    assert "in degC; missing where stored as -9999.9" in as_read
    data = json.loads(invoke_cli("inspect", out, "--json").stdout)
    assert (data["fields"]["t"]["unit"], data["input_fields"]["t"]["unit"]) == (None, "degC")


def fields_in(dataset):
    return json.loads(invoke_cli("inspect", dataset, "--json").stdout)["fields"]


def test_units_and_classes_last_through_steps_that_keep_the_values(described, build):
    own = [
        steps.Rename("t", "air"),
        steps.Transpose("air", (0, 1)),
        steps.Copy("kind", "ground"),
        steps.Cast("ground", "int64"),
        steps.Standardize("kind"),
    ]
    out = build(Job(NetCDF(described), steps=own))
    fields = fields_in(out)
    assert (fields["air"]["unit"], fields["ground"]["classes"][0]) == ("degC", ["sea", 0])
    assert "classes" not in fields["kind"]
    written, as_read = invoke_cli("inspect", out).stdout.split("As they were read")
    assert "along level" not in written
    assert "along level" in as_read


def test_an_enum_loses_its_names_to_a_function(tmp_path, build):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("k", data=[5, 7], dtype=h5py.enum_dtype({"cat": 5, "dog": 7}, "i1"))
    out = build(Job(HDF5(tmp_path / "a.h5"), steps=[lambda batch: {"k": batch["k"] - 5}]))
    written, as_read = invoke_cli("inspect", out).stdout.split("As they were read")
    assert "cat=5" not in written
    assert "enum[cat=5, dog=7]" in as_read


def test_tags_that_are_their_own_numbers_show_no_classes(tmp_path, build):
    pd.DataFrame({"x": [1]}).to_parquet(path := tmp_path / "sub-03.parquet")
    out = build(Job(Parquet(path, path_fields={"pid": PathField(r"sub-(\d+)", numbers=True)})))
    assert "classes" not in fields_in(out)["pid"]
    assert "03=3" not in invoke_cli("inspect", out).stdout


def suggested(*words):
    """The commands that `inspect` ends with, as a shell would split them."""
    advice = invoke_cli("inspect", *words).stdout.rpartition("\n\n")[2]
    commands = [line for line in advice.splitlines() if line.startswith("  daskshard ")]
    return [shlex.split(line.removesuffix(" > job.yaml"))[1:] for line in commands]


def test_the_commands_that_come_next_work_whatever_the_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"a": [1]}).to_parquet("it's $HOME; a.parquet")
    init, build = suggested("it's $HOME; a.parquet")
    (tmp_path / "job.yaml").write_text(invoke_cli(*init).stdout)
    assert "1 row" in invoke_cli(*build, "--dry-run").stdout

    write_dataset(tmp_path / "-my set", numbered(3))
    report, verify = suggested("--", "-my set/manifest.json")
    assert (report, invoke_cli(*verify).exit_code) == (["report", "./-my set"], 0)


def test_of_several_choices_the_next_command_takes_the_largest(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["it's, y"], file["grid"] = np.zeros(5), np.zeros(4)
    assert '["it\'s, y"]' in invoke_cli(*suggested(path)[0]).stdout

    (folder := tmp_path / "tables").mkdir()
    for name, rows in (("a", 1), ("b", 2)):
        pd.DataFrame({name: range(rows)}).to_parquet(folder / f"{name}.parquet")
    assert suggested(folder)[0] == ["init", str(folder / "b.parquet")]


def test_an_option_of_a_choice_is_pointed_to_init(tmp_path):
    result = invoke_cli("inspect", tmp_path, "--tree", "Events")
    assert (result.exit_code, "`daskshard init`" in result.stderr) == (2, True)
    assert "--json" in invoke_cli("inspect", tmp_path, "--jsn").stderr


def test_a_dataset_shows_its_vocabularies_and_the_warnings_of_its_build(tmp_path, build):
    table = {"pet": ["dog", "cat\x1b[2J"], "size": [7, 5], "flat": [1.0, 1.0]}
    pd.DataFrame(table).to_parquet(path := tmp_path / "a.parquet")
    own = [
        steps.Vocabulary("pet", unknown="extra"),
        steps.Rename("pet", "label"),
        steps.Vocabulary("size"),
        steps.Standardize("size"),
        steps.Standardize("flat"),
    ]
    with pytest.warns(DaskshardWarning, match="constant") as warned:
        out = build(Job(Parquet(path), steps=own))
    assert {
        r"label: cat\x1b[2J became 0, dog became 1, any other became 2",
        str(warned[0].message),
    } <= set(lines(out))
    assert "size (before later steps): 5 became 0, 7 became 1" in lines(out)
    assert data(out)["vocabularies"] == {
        "label": ["cat\x1b[2J", "dog", None],
    }
    assert data(out)["warnings"] == [str(warned[0].message)]
