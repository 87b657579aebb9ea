"""An export holds what `load` gives, under names that are safe, in flat memory."""

import json
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskshard
from daskshard.core.batch import Ragged, offsets_of, values_of
from daskshard.loading import blocks
from daskshard.loading.export import arrays, drafts
from daskshard.loading.export.names import file_stems
from tests.datasets import FORMS, every_type, numbered, write_dataset
from tests.loading.export.support import assert_dat, assert_npy, export, loaded
from tests.loading.programs import run_program
from tests.sources.zarr.support import served
from tests.support import ROOT, manifest_of

RELEASED = sorted(path.parent for path in ROOT.glob("tests/promises/datasets/*/manifest.json"))


def assert_exports_as_loaded(dataset, out, split=None):
    """Export all fields as npy, and those of real numbers as dat."""
    batch, words = loaded(dataset, split), ["--split", split] if split else []
    real = [name for name, values in batch.items() if values.dtype.kind in "biuf"]
    export(dataset, out, *words)
    export(dataset, out, *words, "--format", "dat", "--fields", ",".join(real))
    stems = {name: name.replace("/", "_") for name in batch}
    for name, values in batch.items():
        assert_npy(out / f"{stems[name]}.npy", values)
    for name in real:
        assert_dat(out / f"{stems[name]}.dat", batch[name])
    assert len(list(out.iterdir())) == len(batch) + len(real)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "chunk_bytes"), list(zip(FORMS, (56, 2**18, 3000, 500), strict=True))
)
def test_every_type_and_shape_is_as_loaded(tmp_path, monkeypatch, form, chunk_bytes):
    monkeypatch.setattr(arrays, "_CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(drafts, "_BUFFER_BYTES", 20 * chunk_bytes)
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 20_000)
    columns = every_type() | {"empty": Ragged(np.zeros((0, 2)), np.zeros(8, np.int64))}
    for values in map(values_of, columns.values()):
        if values.dtype == object:
            values.flat = [text.rstrip(b"\0") for text in values.flat]
    dataset = write_dataset(tmp_path / "in", columns, 2, layout=form[0], compression=form[1])
    assert_exports_as_loaded(dataset, tmp_path / "out")


@pytest.mark.parametrize("dataset", RELEASED, ids=lambda path: path.name)
def test_released_datasets_are_exported(tmp_path, dataset):
    assert_exports_as_loaded(dataset, tmp_path, "val")


def test_a_url_is_read(tmp_path):
    with served(write_dataset(tmp_path / "in", numbered(20))) as server:
        assert_exports_as_loaded(server.url, tmp_path / "out")


def test_a_generators_folder_is_read(tmp_path):
    rng = np.random.default_rng(0)
    columns = {"X": rng.random((10, 2, 3), "f"), "y": rng.random((10, 1), "f")}
    folder = write_dataset(tmp_path / "in", columns, shard_batches=1)
    (folder / "manifest.json").unlink()
    for number in range(3):
        (folder / f"train-{number}.tfrecord").rename(folder / f"batch_{number}.tfrecord")
    metadata = {"batch_size": 4, "input_shape": [2, 3], "recon_cols": [], "labels_list": ["a"]}
    (folder / "metadata.json").write_text(json.dumps(metadata | {"batch_metadata": [{}] * 3}))
    export(folder, tmp_path / "out")
    for name, values in columns.items():
        assert_npy(tmp_path / f"out/{name}.npy", values)


def test_appended_rows_and_null_masks_follow_the_input(build, tmp_path):
    (source := tmp_path / "in").mkdir()
    parts = [{"n": [1, None], "hits": [[1.5], []]}, {"n": [None, 4], "hits": [[2.0, 3.0], [4.0]]}]
    for number, part in enumerate(parts):
        pd.DataFrame(part).astype({"n": "Int64"}).to_parquet(source / f"{number}.parquet")
        build(daskshard.recipes.auto(source), tmp_path / "dataset", append=bool(number))
    assert len(manifest_of(tmp_path / "dataset")["segments"]) == 2
    export(tmp_path / "dataset", tmp_path / "out", "--format", "dat")
    assert {path.stem: path.read_text() for path in (tmp_path / "out").iterdir()} == {
        "n": "1\n0\n0\n4\n",
        "n_missing": "0\n1\n1\n0\n",
        "hits": "1.5 0\n0 0\n2 3\n4 0\n",
        "hits_length": "1\n0\n2\n1\n",
    }


def test_floats_of_any_bits_read_back_and_those_not_finite_are_counted(tmp_path):
    bits = np.random.default_rng(0).bytes(2**16 * 8)
    columns = {
        "half": np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 64),
        "single": np.frombuffer(bits, np.float32).reshape(-1, 128).copy(),
        "double": np.frombuffer(bits, np.float64).reshape(-1, 64),
    }
    # This one's shortest digits, parsed as a double and then narrowed, give its neighbour.
    columns["single"][0, 0] = np.uint32(0x15AE43FD).view(np.float32)
    dataset = write_dataset(tmp_path / "in", columns, 500)
    said = export(dataset, tmp_path / "out", "--format", "dat")
    for name, values in columns.items():
        assert_dat(tmp_path / f"out/{name}.dat", values)
        assert f"{np.sum(~np.isfinite(values)):,} values of {name!r}" in said


@pytest.mark.parametrize(
    ("format", "unfit"),
    [
        ("dat", np.ones(2, "c8")),
        ("dat", np.array([b"a", b""], "O")),
        ("npy", np.array([b"a\0", b""], "O")),
    ],
)
def test_what_a_format_cannot_hold_is_refused_with_the_fields_that_work(tmp_path, format, unfit):
    columns = {"a,b": np.arange(2), "unfit": Ragged(unfit, offsets_of([2, 0])), " c": np.ones(2)}
    dataset, out = write_dataset(tmp_path / "in", columns), tmp_path / "out"
    said = export(dataset, out, "--format", format, status=2)
    assert "'unfit'" in said
    assert not out.exists()
    export(dataset, out, "--format", format, *shlex.split(said[said.index("--fields") :]))
    assert {path.stem for path in out.iterdir()} == {"a,b", " c"}


def test_awkward_names_get_files_of_their_own_and_are_listed(tmp_path):
    stems = {
        "a/b": "a_b~3",
        "a_b": "a_b",
        "a_b~2": "a_b~2",
        "../up": "_._up",
        "/root": "_root",
        "..": "_.",
        "jets.pt": "jets.pt",
        "y local": "y local",
        "x": "x",
        "X": "X~2",
        "\x1b[31m\n": "_[31m_",
        "é" * 200: "é" * 120,
        "é" * 201: "é" * 120 + "~2",
    }
    columns = {name: np.full(3, number) for number, name in enumerate(stems)}
    dataset = write_dataset(tmp_path / "in", columns)
    lines = export(dataset, tmp_path / "out").splitlines()[2:]
    assert len(list((tmp_path / "out").iterdir())) == len(stems)
    for (name, stem), line in zip(stems.items(), lines, strict=True):
        assert_npy(tmp_path / f"out/{stem}.npy", columns[name])
        assert line.startswith(f"  {repr(name)[1:-1]} ")
        assert f" {stem}.npy " in line
        assert line.endswith("int64 (3,)")
    export(dataset, tmp_path / "one", "--fields", "X")
    assert [path.name for path in (tmp_path / "one").iterdir()] == ["X~2.npy"]


@given(st.lists(st.text("aA./\\_~2\0", max_size=4) | st.text(), unique=True, max_size=30))
def test_any_names_stay_distinct_and_in_the_folder(names):
    stems = file_stems(names)
    assert len({stem.casefold() for stem in stems.values()}) == len(names)
    for stem in stems.values():
        assert stem[0] != "."
        assert not set(stem) & set("/\\\0")


MEASURE = """
import resource, sys, tracemalloc
from daskshard.cli import cli

def export(*words):
    cli(["export", sys.argv[1], "-o", sys.argv[2], "--overwrite", *words], standalone_mode=False)

resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
export("--format", "dat", "--fields", "row")  # so that all imports are done
tracemalloc.start()
export("--format", sys.argv[3])
assert not {"dask", "distributed", "tensorflow", "keras", "torch"} & set(sys.modules)
print(tracemalloc.get_traced_memory()[1])
"""


@pytest.mark.slow
@pytest.mark.parametrize("format", ["npy", "dat"])
def test_memory_and_open_files_stay_few_whatever_the_padding_and_the_fields(tmp_path, format):
    lengths = np.array([1] * 99 + [250_000])
    columns = {
        "row": np.arange(100),
        "long": Ragged(np.ones(lengths.sum(), "f4"), offsets_of(lengths)),
    }
    columns |= {f"field{number}": np.arange(100) for number in range(100)}
    dataset, out = write_dataset(tmp_path / "in", columns, 100), tmp_path / "out"
    peak = int(run_program(MEASURE, dataset, out, format).split()[-1])
    assert peak < 30e6 < 50e6 <= (out / f"long.{format}").stat().st_size
    shutil.rmtree(out)
