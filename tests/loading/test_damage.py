import json
import os
import shutil

import numpy as np
import pytest

import daskshard
from daskshard import DaskshardError
from tests.datasets import FORMS, numbered, write_dataset
from tests.support import invoke_cli


def flip(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 0x10
    path.write_bytes(content)


def cut_at_a_record(shard):
    last = shard.with_suffix(".tfindex").read_text().splitlines()[-1]
    os.truncate(shard, int(last.split()[0]))


def swap(shard):
    other = shard.with_stem("train-2")
    contents = other.read_bytes(), shard.read_bytes()
    for path, content in zip((shard, other), contents, strict=True):
        path.unlink()
        path.write_bytes(content)


DAMAGE = {
    "flipped header": lambda shard: flip(shard, 1),
    "flipped value": lambda shard: flip(shard, shard.stat().st_size // 3),
    "flipped end": lambda shard: flip(shard, -1),
    "missing": os.remove,
    "cut at a record": cut_at_a_record,
    "empty": lambda shard: os.truncate(shard, 0),
    "longer": lambda shard: shard.write_bytes(shard.read_bytes() * 2),
    "swapped": swap,
    "missing index": lambda shard: shard.with_suffix(".tfindex").unlink(),
    "flipped index": lambda shard: flip(shard.with_suffix(".tfindex"), 3),
}


@pytest.mark.parametrize(("layout", "compression"), FORMS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_an_error_that_names_the_shard(tmp_path, layout, compression, damage):
    write_dataset(tmp_path, numbered(32), layout=layout, compression=compression)
    opened_before = daskshard.load(tmp_path)
    DAMAGE[damage](tmp_path / "train-1.tfrecord")
    for check in (daskshard.verify, lambda path: list(daskshard.load(path))):
        with pytest.raises(DaskshardError, match=r"train-1\.tf") as caught:
            check(tmp_path)
        assert "train-0" not in str(caught.value)
    with pytest.raises(DaskshardError, match=r"train-1\.tf"):
        list(opened_before)


@pytest.mark.parametrize(("layout", "compression"), FORMS)
def test_verify_notices_any_one_flipped_byte(tmp_path, layout, compression):
    write_dataset(tmp_path, {"x": np.arange(2)}, 1, layout=layout, compression=compression)
    for path in (tmp_path / "train-0.tfrecord", tmp_path / "train-0.tfindex"):
        for place in range(path.stat().st_size):
            flip(path, place)
            with pytest.raises(DaskshardError, match=path.name):
                daskshard.verify(tmp_path)
            flip(path, place)


def test_a_shuffled_batch_blames_the_shard_of_its_bad_row(tmp_path):
    write_dataset(tmp_path, numbered(32), layout="rows")
    flip(tmp_path / "train-2.tfrecord", 30)
    with pytest.raises(DaskshardError, match=r"train-2\.tfrecord is damaged"):
        daskshard.load(tmp_path, batch_size=32, shuffle=True)[0]


def test_a_shard_that_is_swapped_between_epochs_is_noticed(tmp_path):
    loader = daskshard.load(write_dataset(tmp_path, numbered(32)))
    list(loader)
    os.replace(tmp_path / "train-2.tfrecord", tmp_path / "train-1.tfrecord")
    with pytest.raises(DaskshardError, match=r"train-1\.tfrecord"):
        list(loader)


def test_the_command_names_every_bad_shard(tmp_path):
    write_dataset(tmp_path, numbered(120))
    result = invoke_cli("verify", tmp_path)
    assert result.exit_code == 0
    assert "15 shards, 30 records, 120 rows" in result.stdout
    for number in range(1, 15):
        flip(tmp_path / f"train-{number}.tfrecord", 40)
    result = invoke_cli("verify", tmp_path)
    assert result.exit_code == 1
    assert [n for n in range(15) if f"train-{n}.tfrecord" not in result.stderr] == [0]


def test_a_reader_gets_the_dataset_that_it_opened_or_an_error(tmp_path):
    old = write_dataset(tmp_path / "old", numbered(16))
    # The same last rows, so that sizes and tails can't tell the two apart.
    columns = numbered(16)
    columns["x"][[0, 8]] += 1
    new = write_dataset(tmp_path / "new", columns)
    loader, manifest = daskshard.load(old), old / "manifest.json"

    os.utime(manifest, ns=(1, 1))
    assert loader.batch(0, 0)["x"][0, 0] == 0
    manifest.unlink()
    shutil.copy(new / "train-0.tfrecord", old)
    with pytest.raises(DaskshardError, match="being replaced"):
        loader.batch(0, 0)
    shutil.copytree(new, old, dirs_exist_ok=True)
    with pytest.raises(DaskshardError, match="being replaced"):
        loader.batch(0, 0)
    assert daskshard.load(old)[0]["x"][0, 0] == 1


@pytest.mark.parametrize("layout", ["batches", "rows"])
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data["records"]["fields"]["x"].update(shape=[4]),
        lambda data: data["records"]["fields"]["x"].update(dtype="int32"),
        lambda data: data["records"]["fields"].update(more={"dtype": "bool"}),
        lambda data: data["records"].update(compression="gzip"),
        lambda data: data["splits"]["train"]["shards"][0].update(records=1),
        lambda data: data.update(group_by="row"),
    ],
)
def test_a_manifest_at_odds_with_its_shards_is_an_error(tmp_path, layout, change):
    manifest = write_dataset(tmp_path, numbered(16), layout=layout) / "manifest.json"
    data = json.loads(manifest.read_text())
    change(data)
    manifest.write_text(json.dumps(data))
    for check in (daskshard.verify, lambda path: list(daskshard.load(path))):
        with pytest.raises(DaskshardError, match="is damaged"):
            check(tmp_path)


def test_a_folder_that_is_no_dataset_is_explained(tmp_path):
    with pytest.raises(DaskshardError, match="There is no folder"):
        daskshard.load(tmp_path / "absent")
    with pytest.raises(DaskshardError, match=r"no manifest\.json"):
        daskshard.load(tmp_path)
    (tmp_path / ".build").mkdir()
    (tmp_path / ".build" / "state.json").write_text("{}")
    with pytest.raises(DaskshardError, match="unfinished build"):
        daskshard.verify(tmp_path)


@pytest.mark.parametrize("chunk", [5, 13, 64])
def test_a_record_that_is_read_in_chunks_is_checked_in_every_one(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr("daskshard.loading.shards._CHUNK_BYTES", chunk)
    shard = write_dataset(tmp_path, {"x": np.arange(16)}, 8) / "train-0.tfrecord"
    loader = daskshard.load(tmp_path)
    assert loader.batch(0, 0)["x"].tolist() == list(range(8))
    for place in range(shard.stat().st_size // 2):
        flip(shard, place)
        with pytest.raises(DaskshardError, match="checksum"):
            loader.batch(0, 0)
        flip(shard, place)


@pytest.mark.parametrize(
    "field", [{"\ud800": {"dtype": "int8"}}, {"a": {"dtype": "int8", "shape": [1] * 70}}]
)
def test_a_manifest_with_an_impossible_field_is_damaged(tmp_path, field):
    manifest = write_dataset(tmp_path, numbered(4)) / "manifest.json"
    data = json.loads(manifest.read_text())
    data["records"]["fields"] |= field
    manifest.write_text(json.dumps(data))
    with pytest.raises(DaskshardError, match=r"manifest\.json is damaged"):
        daskshard.load(tmp_path)
