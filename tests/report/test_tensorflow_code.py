import json
import runpy

import numpy as np
import pandas as pd
import pytest

from daskshard import recipes
from daskshard.core.batch import Ragged, offsets_of
from tests.datasets import assert_same, every_type, row_of, write_dataset
from tests.support import invoke_cli

HEADING = "# To read it with TensorFlow alone:\n"


@pytest.fixture
def run_printed(tmp_path):
    def run(folder):
        code = invoke_cli("inspect", folder).stdout.partition(HEADING)[2]
        code = code.rpartition("\n\n")[0]  # the last paragraph says what to type next
        assert "daskshard" not in code.replace(str(folder), "")
        (tmp_path / "printed.py").write_text(code, "utf-8")
        return {**runpy.run_path(str(tmp_path / "printed.py")), "code": code}

    return run


def assert_reads(dataset, columns):
    row = 0
    for batch in dataset.as_numpy_iterator():
        for index in range(len(next(iter(batch.values())))):
            for name, column in columns.items():
                found = batch[name][index : index + 1].reshape(batch[name].shape[1:])
                if isinstance(column, Ragged):
                    found, padding = np.split(found, [batch[f"{name}_length"][index]])
                    assert not any(padding.flat)
                assert_same(found, row_of(column, row))
            row += 1
    assert row == len(next(iter(columns.values())))


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "compression"), [("batches", "gzip"), ("rows", "none")])
def test_the_code_reads_every_dtype_and_shape(tmp_path, run_printed, layout, compression):
    columns = every_type()
    folder = write_dataset(tmp_path / "set", columns, layout=layout, compression=compression)
    assert_reads(run_printed(folder)["dataset"], columns)


@pytest.mark.parametrize(("layout", "compression"), [("batches", "none"), ("rows", "gzip")])
def test_the_code_takes_any_name(tmp_path, run_printed, layout, compression):
    names = [
        "a b",
        "'\"\\",
        "x\nraise SystemExit",
        "{0}",
        "/é/😀",
        "\x1b[2J",
        "",
        "_",
        "0",
        "class",
    ]
    columns = {name: np.arange(5) + number for number, name in enumerate(names)}
    columns['"ragged"'] = Ragged(np.arange(10.0), offsets_of(range(5)))
    folder = tmp_path / 'it\'s [a] "set" {x}'
    write_dataset(folder, columns, layout=layout, compression=compression, tensors=("a b",))
    assert_reads(run_printed(folder)["dataset"], columns)


@pytest.mark.parametrize("layout", ["batches", "rows"])
def test_numbered_fields_keep_the_code_short(tmp_path, run_printed, layout):
    names = [*map(str, range(30)), *(f"px{n:03}" for n in range(90, 120))]
    columns = {name: np.arange(3, dtype="float32") + n for n, name in enumerate(names)}
    printed = run_printed(write_dataset(tmp_path / "set", columns, layout=layout))
    assert printed["code"].count("\n") < 32
    assert_reads(printed["dataset"], columns)


def test_the_code_reads_each_split(tmp_path, build, run_printed):
    pd.DataFrame({"row": np.arange(10)}).to_parquet(tmp_path / "rows.parquet")
    split = {"fit": 0.7, "val": 0.3}
    printed = run_printed(build(recipes.auto(tmp_path, split=split, contiguous=True, batch_size=4)))
    assert_reads(printed["dataset"], {"row": np.arange(7)})
    assert_reads(printed["load"]("val"), {"row": np.arange(7, 10)})


def test_the_code_reads_a_generators_folder_in_order(tmp_path, build, run_printed):
    table = pd.DataFrame(np.arange(24.0 * 5).reshape(24, 5), columns=[*"0123", "label"])
    table.to_parquet(tmp_path / "part.0.parquet")
    options = {"sensor": (2, 2), "labels": ["label"], "labels_scale": [1], "batch_size": 2}
    folder = build(recipes.smartpixels(tmp_path, **options))
    (folder / "manifest.json").unlink()
    values = table.to_numpy("float32")
    columns = {"X": values[:, :4].reshape(24, 1, 2, 2), "y": values[:, 4:]}
    assert_reads(run_printed(folder)["dataset"], columns)
    assert json.loads(invoke_cli("inspect", folder, "--json").stdout)["rows"] == 24
