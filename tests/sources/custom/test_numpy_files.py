""".npy and .npz files give what NumPy loads from them."""

import io
import json
import os
import subprocess
import sys

import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import daskshard
from daskshard import DaskshardError, recipes
from daskshard.job.reading import read_job
from daskshard.sources import Custom
from daskshard.sources.bad_files import BadFiles
from daskshard.sources.custom import laziness
from tests.sources.support import as_lists, rows_of, surveyed
from tests.support import environment, invoke_cli, manifest_of

DTYPES = st.sampled_from(["?", "u1", ">i2", "<i8", ">u8", "<f2", ">f4", "<f8", ">c8"])
ARRAYS = hnp.arrays(DTYPES, hnp.array_shapes(max_dims=3, max_side=7))


def source_of(paths, fields=None):
    return recipes.auto(paths, fields=fields).source


@given(ARRAYS, st.sampled_from("CF"), st.sampled_from([None, np.savez, np.savez_compressed]),
       st.integers(1, 200), st.integers(1, 100))  # fmt: skip
def test_arrays_equal_numpys(tmp_path_factory, values, order, archive, piece_bytes, mapped_bytes):
    folder, values = tmp_path_factory.mktemp("numpy"), np.asarray(values, order=order)
    if archive:
        archive(folder / "a.npz", first=values[::-1], x=values)
    else:
        np.save(folder / "a.npy", values)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(laziness, "_MOST_MAPPED_BYTES", mapped_bytes)
        found = rows_of(source_of(folder), piece_bytes)["x"]
    assert found.dtype == values.dtype.newbyteorder("=")
    np.testing.assert_array_equal(found, values)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("name", ["n", "λ"])
def test_records_text_and_times(tmp_path, name):
    types = [(name, ">i4"), ("word", "U2"), ("day", "M8[D]")]
    records = np.array([(1, "é", "1970-01-03"), (2, "ab", "NaT")], types)
    np.save(tmp_path / "a.npy", records)
    np.savez(tmp_path / "a.npz", t=records)
    assert as_lists(rows_of(source_of(tmp_path / "a.npy"), 1)) == {
        name: [1, 2],
        "word": ["é".encode(), b"ab"],
        "day": [2, 0],
        "day_missing": [False, True],
    }
    assert as_lists(rows_of(source_of(tmp_path / "a.npz", [f"t.{name}"]))) == {f"t.{name}": [1, 2]}


def test_files_without_rows_and_single_values_get_a_warning(tmp_path):
    np.savez(tmp_path / "a.npz", x=[1, 2], rate=8000, notes={"by": "me"})
    np.savez(tmp_path / "b.npz", x=np.zeros(0, int))
    np.save(tmp_path / "c.npy", np.zeros((0, 3)))
    survey = surveyed(source_of(tmp_path))
    assert (list(survey.schema), survey.rows) == (["x"], 2)
    assert survey.warnings == [
        f"{tmp_path}/a.npz: left out members that aren't arrays with rows: 'rate', 'notes'.",
        f"Skipped files with no rows: {tmp_path}/b.npz, {tmp_path}/c.npy.",
    ]


def test_arrays_of_different_lengths_are_listed(tmp_path):
    path = tmp_path / "mnist.npz"
    np.savez_compressed(path, x_test=np.ones((2, 4)), x_train=np.ones((6, 4)), y_train=range(6))
    choices = "  --fields x_train,y_train  # 6 rows\n  --fields x_test  # 2 rows"
    with pytest.raises(DaskshardError, match=f"its arrays differ in length.*\n{choices}"):
        surveyed(source_of(path))
    assert "--fields x_test\n" in invoke_cli("inspect", path).output
    assert surveyed(source_of(path, ["x_train", "y_train"])).rows == 6
    with pytest.raises(DaskshardError, match=r"no field 'xtest'\. Did you mean 'x_test'"):
        surveyed(source_of(path, ["xtest"]))


class Marks:
    """Makes a folder if it is unpickled."""

    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def test_pickles_are_never_loaded(tmp_path):
    objects = np.array([Marks(tmp_path / "loaded")])
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", objects=objects, n=[7])
    for name in ("a.npy", "a.npz"):
        with pytest.raises(BadFiles, match=f"{name}: .* pickled objects, which are never loaded"):
            surveyed(source_of(tmp_path / name))
    assert as_lists(rows_of(source_of(tmp_path / "a.npz", ["n"]))) == {"n": [7]}
    assert not (tmp_path / "loaded").exists()


def saved(save, values):
    save(content := io.BytesIO(), values)
    return content.getvalue()


NPY, NPZ = (saved(save, np.arange(5000)) for save in (np.save, np.savez))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npy", NPY[:-1], "cut short"),
        ("a.npy", NPY[:40], "cut short"),
        ("a.npy", b"", "empty"),
        ("a.npy", NPY + NPY, "several arrays"),
        ("a.npy", saved(np.save, 5), "a single value"),
        ("a.npy", b"PAR1" + bytes(20), "is parquet, and NumPy was expected"),
        ("a.npz", NPZ[:-30], "cut short"),
        ("a.npz", NPZ[:30_000] + b"\xff" + NPZ[30_001:], "damaged.*CRC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_and_can_be_skipped(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadFiles, match=f"{name}.*{message}"):
        surveyed(Custom(tmp_path, "numpy"))


def test_files_are_read_at_a_url_and_without_an_ending(tmp_path):
    fsspec.filesystem("memory").pipe(f"memory://{tmp_path.name}/a.npy", NPY)
    (tmp_path / "values").write_bytes(NPY)
    for paths in (f"memory://{tmp_path.name}", tmp_path):
        assert rows_of(source_of(paths), 8000)["x"].tolist() == list(range(5000))


@pytest.mark.parametrize("name", ["z.parquet", "z.h5", "z", "z.dat"])
def test_numpy_counts_only_where_there_is_no_other_data(tmp_path, name):
    if name == "z.parquet":
        pd.DataFrame({"v": [1, 2]}).to_parquet(tmp_path / name)
    else:
        with h5py.File(tmp_path / name, "w") as file:
            file["v"] = [1, 2]
    strays = {"a.npy": NPY, "b.npz": NPZ, "c.dat": NPY, "LICENSE": b"Use it freely."}
    for stray, content in strays.items():
        (tmp_path / stray).write_bytes(content)
    assert as_lists(rows_of(source_of(tmp_path))) == {"v": [1, 2]}
    assert json.loads(invoke_cli("inspect", tmp_path, "--json").stdout)["rows"] == 2


def test_every_command_takes_them_and_the_dataset_depends_on_no_code(tmp_path, build):
    np.save(path := tmp_path / "a.npy", values := np.arange(12.0).reshape(6, 2))
    assert "float64 (2)" in invoke_cli("inspect", path).output
    assert "float64 (2)" in invoke_cli("build", path, "-o", tmp_path / "no", "--dry-run").output
    (tmp_path / "job.yaml").write_text(text := invoke_cli("init", path).stdout)
    assert "\n  read: numpy\n" in text
    assert read_job(tmp_path / "job.yaml") == recipes.auto(path)
    out = build(recipes.auto(path))
    np.testing.assert_array_equal(daskshard.load(out)[0]["x"], values)
    assert not manifest_of(out)["origin"].get("dependencies")


@pytest.mark.slow
@pytest.mark.parametrize("fortran", [False, True])
def test_memory_stays_flat(tmp_path, fortran):
    path, shape = tmp_path / "a.npy", (100_000, 1000)  # 400 MB, which take no room on the disk
    np.lib.format.open_memmap(path, "w+", "f4", shape, fortran).flush()
    program = f"""
import re
from daskshard.sources import Custom
from daskshard.sources.reading import read_piece
from tests.sources.support import surveyed
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
source = Custom({str(path)!r}, "numpy")
survey, before = surveyed(source), peak()
print(sum(len(read_piece(source, one, survey.schema)["x"]) for one in survey.pieces))
print(peak() - before)
"""
    output = subprocess.check_output([sys.executable, "-c", program], env=environment())
    rows, growth = map(int, output.split())
    assert rows == shape[0]
    assert growth < 150e6
