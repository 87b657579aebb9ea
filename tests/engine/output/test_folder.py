import json
import os
import shutil

import pytest

import daskshard
from daskshard import DaskshardError, DaskshardWarning, recipes
from daskshard.recipes import _smartpixels_sample as sample_data
from tests.cluster.builds import contents, job_of, write_input

FIRST = "train-00000-of-00002.tfrecord"


@pytest.fixture(scope="module")
def input(tmp_path_factory):
    return write_input(tmp_path_factory.mktemp("input"))


@pytest.fixture(scope="module")
def dataset(build, input):
    return build(job_of(input, 2))


@pytest.fixture
def out(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "out")


class NoCluster:
    def start(self, progress):
        raise AssertionError("a cluster was started")


def test_the_same_job_again_is_up_to_date_and_touches_nothing(input, out):
    changed = out.stat().st_mtime_ns
    same = job_of(input / "part-*.parquet", 2)
    assert daskshard.build(same, out, cluster=NoCluster()).up_to_date
    assert out.stat().st_mtime_ns == changed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shards": 2, "seed": 3}, "seed was the default, now 3"),
        ({"shards": 4}, "batches.size was 100, now 50"),
    ],
)
def test_changed_options_are_named(options, words, input, out, dataset):
    with pytest.raises(DaskshardError, match=f"{words}.*--overwrite"):
        daskshard.build(job_of(input, **options), out, cluster=NoCluster())
    assert contents(out) == contents(dataset)


def test_changed_inputs_are_named(build, tmp_path):
    input = write_input(tmp_path / "in")
    out = build(job_of(input, 2))
    os.utime(input / "part-0.parquet", (0, 0))
    (input / "part-1.parquet").rename(input / "part-9.parquet")
    words = r"new input \S*part-9.*no longer read \S*part-1.*changed input \S*part-0.*--overwrite"
    with pytest.raises(DaskshardError, match=words):
        build(job_of(input, 2), out)


def test_a_dataset_that_lost_a_shard_is_not_up_to_date(build, input, out, dataset):
    (out / FIRST).unlink()
    with pytest.raises(DaskshardError, match=f"missing or cut short: {FIRST}"):
        build(job_of(input, 2), out)
    assert contents(build(job_of(input, 2), out, overwrite=True)) == contents(dataset)


def test_overwrite_deletes_only_what_the_manifest_lists(build, input, out):
    (out / ".build").mkdir()
    mine = ["notes.txt", "mine.tfrecord", "metadata.json", ".build/a.o", ".build/b.partial"]
    for name in mine:
        (out / name).write_text("mine")
    with pytest.warns(DaskshardWarning, match="aren't this dataset's: mine.tfrecord"):
        build(job_of(input, 4), out, overwrite=True)
    expected = contents(build(job_of(input, 4))) | dict.fromkeys(mine, b"mine")
    assert contents(out) == expected | {".build": None}


def test_a_manifest_cannot_have_files_outside_deleted(build, input, out):
    (out.parent / "precious").touch()
    manifest = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(manifest | {"other_files": ["../precious"]}))
    with pytest.raises(DaskshardError, match="outside its folder"):
        build(job_of(input, 4), out, overwrite=True)
    assert (out.parent / "precious").exists()


@pytest.mark.parametrize("name", [FIRST, "manifest.json", f"{FIRST}/inner"])
def test_unknown_files_are_never_replaced(name, build, input, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    before = contents(tmp_path)
    with pytest.raises(DaskshardError, match=name.split("/")[0]):
        build(job_of(input, 2), tmp_path, overwrite=True)
    assert {n: c for n, c in contents(tmp_path).items() if ".build" not in n} == before


def test_a_file_that_appears_during_the_build_is_not_replaced(build, input, tmp_path, monkeypatch):
    replace = os.replace

    def meanwhile(source, target):
        if str(target).endswith(FIRST):
            (tmp_path / FIRST).write_text("mine")
        replace(source, target)

    monkeypatch.setattr(os, "replace", meanwhile)
    with pytest.raises(DaskshardError, match=f"no manifest lists: {FIRST}"):
        build(job_of(input, 2), tmp_path)
    assert (tmp_path / FIRST).read_text() == "mine"


def test_a_folder_that_holds_the_input_is_refused(build, tmp_path):
    input = write_input(tmp_path / "data" / "in")
    (tmp_path / "link").symlink_to(input)
    before = contents(tmp_path / "data")
    for source, out in [
        (input, input),
        (input, input.parent),
        (input, tmp_path / "link"),
        (tmp_path / "link", input),
    ]:
        with pytest.raises(DaskshardError, match="holds the input"):
            build(job_of(source), out, overwrite=True)
    with pytest.raises(DaskshardError, match="is a file"):
        build(job_of(input), input / "part-0.parquet", overwrite=True)
    assert contents(tmp_path / "data") == before


def test_the_output_may_be_inside_the_input_folder(build, tmp_path):
    out = build(job_of(write_input(tmp_path), 2), tmp_path / "out")
    assert daskshard.build(job_of(tmp_path, 2), out, cluster=NoCluster()).up_to_date


def test_a_folder_of_the_generator_is_replaced_only_with_overwrite(build, input, dataset, tmp_path):
    sample_data.write_clusters(tmp_path / "pixels", files=1, rows=40)
    out = build(recipes.smartpixels(tmp_path / "pixels", time_slices=[19], batch_size=10))
    (out / "manifest.json").unlink()
    (out / "notes.txt").write_text("mine")
    assert (out / "batch_1.tfrecord").exists()
    with pytest.raises(DaskshardError, match="that OptimizedDataGenerator wrote"):
        build(job_of(input, 2), out)
    build(job_of(input, 2), out, overwrite=True)
    assert contents(out) == contents(dataset) | {"notes.txt": b"mine"}
