import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import Batches, DaskshardError, Job, Layout, sources, steps
from daskshard.core.storage.files import Folder
from daskshard.format.columns import is_one_number, read_columns
from daskshard.format.manifest import Manifest
from daskshard.loading.reading import Reader
from daskshard.samplers import Weighted
from tests.cluster.builds import contents
from tests.datasets import assert_same, every_type, write_dataset
from tests.support import manifest_of, shard_bytes

FIRST = "train-00000-of-00003.tfcolumns"


def draw(folder):
    return [batch["row"].tolist() for batch in daskshard.load(folder, sampler=Weighted("w"))]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    path, row = tmp_path_factory.mktemp("input") / "rows.parquet", np.arange(100)
    pq.write_table(pa.table({"row": row, "w": row % 7}), path)
    options = {"shuffle": True, "batches": Batches(10), "layout": Layout(records_per_shard=4)}
    return Job(sources.Parquet(path), steps=[steps.Cast("w", "float32")], **options)


@pytest.fixture(scope="module")
def build_beside(build):
    """Build with a `Cast` that asks for two side fields."""

    def run(*args, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(steps.Cast, "side_fields", ("row", "w"))
            return build(*args, **options)

    return run


@pytest.fixture(scope="module")
def dataset(build_beside, job):
    return build_beside(job)


@pytest.fixture
def out(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "out")


def test_the_files_hold_the_written_values_field_after_field(dataset):
    manifest, rows = manifest_of(dataset), []
    assert (manifest["format_version"], manifest["side_fields"]) == (2, ["row", "w"])
    for shard in manifest["splits"]["train"]["shards"]:
        content = (dataset / shard["name"]).with_suffix(".tfcolumns").read_bytes()
        row = np.frombuffer(content, "<i8", shard["rows"])
        assert content[row.nbytes :] == (row % 7).astype("<f4").tobytes()
        rows += row.tolist()
    assert rows == daskshard.load(dataset, batch_size=100)[0]["row"].tolist()
    assert daskshard.verify(dataset).rows == 100


def test_every_type_of_number_comes_back_bit_for_bit(tmp_path):
    columns = every_type()
    fields = daskshard.load(write_dataset(tmp_path, columns)).fields
    names = [name for name in columns if is_one_number(fields[name])]
    assert len(names) == 12
    folder = Folder(str(write_dataset(tmp_path, columns, side_fields=names)))
    manifest = Manifest.find(folder)
    for name, values in read_columns(folder, manifest, *manifest.shards).items():
        assert_same(values, columns[name])


def test_a_sampler_reads_no_record_for_a_side_field(dataset, monkeypatch):
    monkeypatch.delattr(Reader, "_columns")
    assert len(daskshard.load(dataset, sampler=Weighted("w"))) == 10


def test_side_fields_change_no_shard_nor_draw_and_go_with_their_dataset(build, job, dataset, out):
    other = Job(job.source, steps=[steps.Cast("w", "float64")])
    assert contents(build(other, out, overwrite=True)) == contents(build(other))
    plain = build(job)
    assert manifest_of(plain)["format_version"] == 1
    assert not list(plain.glob("*.tfcolumns"))
    assert (shard_bytes(plain), draw(plain)) == (shard_bytes(dataset), draw(dataset))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: file.unlink(), "is missing"),
        (lambda file: file.write_bytes(file.read_bytes()[:-12]), "is damaged"),
        (lambda file: file.write_bytes(file.read_bytes() + bytes(12)), "is damaged"),
        (lambda file: file.write_bytes(b"\xff" + file.read_bytes()[1:]), "is damaged"),
        (lambda file: shutil.copy(str(file).replace("-00000-", "-00001-"), file), "is damaged"),
    ],
)
def test_a_damaged_file_is_named_by_those_who_need_it(out, damage, words):
    damage(out / FIRST)
    for check in (daskshard.verify, draw):
        with pytest.raises(DaskshardError, match=f"{FIRST} {words}"):
            check(out)
    assert len(list(daskshard.load(out))) == 10


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.update(side_fields=["row", "absent"]),
        lambda data: data.update(side_fields=["w", "w"]),
        lambda data: data.pop("side_fields"),
        lambda data: data["records"]["fields"]["w"].update(dtype="bytes"),
        lambda data: data["records"]["fields"]["w"].update(shape=[2]),
        lambda data: data["splits"]["train"]["shards"][1].pop("columns_crc32c"),
    ],
)
def test_a_manifest_at_odds_with_its_side_fields_is_refused(out, change):
    manifest = manifest_of(out)
    change(manifest)
    (out / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(DaskshardError, match="damaged: the side fields of split 'train' don't add"):
        daskshard.load(out)


def test_side_fields_are_written_and_read_at_a_url(build_beside, job, dataset, tmp_path):
    assert draw(build_beside(job, f"memory://{tmp_path.name}")) == draw(dataset)
