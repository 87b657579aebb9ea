import json
import shutil

import h5py
import numpy as np
import pytest

import daskshard
from daskshard import recipes
from daskshard.errors import DaskshardError, DaskshardWarning
from tests.support import manifest_of, shard_paths

DAYS = {
    "t15.2023.08.11": {"train": [0]},
    "t15.2023.12.01": {"train": [0, 1, 2, 5, 9], "val": [0, 1], "test": [0, 3]},
    "t15.2024.01.05": {"train": [0, 1, 2], "val": [4], "test": [1]},
}
KEYS = {"input_features", "seq_class_ids", "transcriptions", "n_time_steps", "phone_seq_lens"}
KEYS |= {"day_indices", "block_nums", "trial_nums"}
BLOCKS = {"train": 1, "val": 2, "test": 3}


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Simulate trials, and return their folder and their values by (day, block, trial)."""
    folder, rng, trials = tmp_path_factory.mktemp("days"), np.random.default_rng(0), {}
    for day, (name, files) in enumerate(DAYS.items()):
        (folder / name).mkdir()
        for split, numbers in files.items():
            with h5py.File(folder / name / f"data_{split}.hdf5", "w") as file:
                for number in numbers:
                    group = file.create_group(f"trial_{number:04}")
                    trials[day, BLOCKS[split], number] = write_trial(group, split, number, rng)
    return folder, trials


def write_trial(group, split, number, rng):
    group["input_features"] = features = rng.standard_normal((rng.integers(3, 30), 6), "f4")
    group.attrs.update(n_time_steps=len(features), block_num=BLOCKS[split], trial_num=number)
    if split == "test":
        return features.tolist(), [], []
    ids = [*rng.integers(1, 41, rng.integers(2, 9)).tolist(), 0]  # the length tells this 0 apart
    text = rng.integers(97, 123, rng.integers(9, 20)).tolist()
    group.attrs["seq_len"] = len(ids)
    for name, values in (("seq_class_ids", ids), ("transcription", text)):
        group[name] = np.pad(np.array(values, "i4"), (0, 500 - len(values)))
    return features.tolist(), ids, text


def trials_in(out, split):
    """Return a split's trials as `recordings` has them, checking each batch on the way."""
    found = []
    for batch in daskshard.load(out, split):
        assert set(batch) == KEYS
        assert len(set(batch["day_indices"])) == 1
        for name, values in batch.items():
            assert values.dtype == ("float32" if name == "input_features" else "int32")
        for index in range(len(batch["day_indices"])):
            row = {name: values[index] for name, values in batch.items()}
            features, padding = np.split(row["input_features"], [row["n_time_steps"]])
            ids, more = np.split(row["seq_class_ids"], [row["phone_seq_lens"]])
            assert not padding.any()
            assert not more.any()
            text = [letter for letter in row["transcriptions"].tolist() if letter]
            key = (int(row["day_indices"]), int(row["block_nums"]), int(row["trial_nums"]))
            found.append((key, (features.tolist(), ids.tolist(), text)))
    return found


@pytest.fixture(scope="module")
def out(build, recordings):
    return build(recipes.brain2text(recordings[0], batch_size=3))


@pytest.mark.parametrize("split", BLOCKS)
def test_every_trial_comes_back_once_with_its_values_lengths_and_labels(recordings, out, split):
    expected = [(key, trial) for key, trial in recordings[1].items() if key[1] == BLOCKS[split]]
    assert trials_in(out, split) == expected


def test_shards_may_end_anywhere_in_a_file(build, recordings, out, monkeypatch):
    fifth = shard_paths(out)[0].stat().st_size // 5
    monkeypatch.setattr("daskshard.planning.shards.SHARD_BYTES", fifth)
    small = build(recipes.brain2text(recordings[0]))
    assert len(shard_paths(small)) > 3
    assert b"".join(p.read_bytes() for p in shard_paths(small)) == shard_paths(out)[0].read_bytes()


def test_plain_tensorflow_finds_the_trials_without_padding(recordings, out):
    import tensorflow as tf

    record = next(iter(tf.data.TFRecordDataset(str(shard_paths(out)[0]))))
    lists = tf.train.Example.FromString(record.numpy()).features.feature
    features, ids, text = recordings[1][0, 1, 0]
    assert list(lists["input_features"].float_list.value) == np.ravel(features).tolist()
    assert list(lists["seq_class_ids"].int64_list.value) == ids
    assert list(lists["transcriptions"].int64_list.value) == text


@pytest.mark.parametrize("files", ["*", "*/data_train.hdf5"])
def test_the_trials_are_read_only_once(recordings, files):
    job = recipes.brain2text(recordings[0] / files)
    assert "Rows are read once, and written in the order" in str(daskshard.plan(job))


def test_bad_trials_are_gone_and_counted_and_other_entries_are_named(build, recordings, tmp_path):
    listed = {"t15.2023.12.01": {"1": [1, 9], "3": [0], "7": [2]}, "t15.2023.08.11": {"1": [0]}}
    (tmp_path / "bad.json").write_text(json.dumps(listed))
    with pytest.warns(DaskshardWarning, match=r"t15\.2023\.12\.01, block_num 7, trial_num 2"):
        out = build(recipes.brain2text(recordings[0], bad_trials=tmp_path / "bad.json"))
    bad = {(1, 1, 1), (1, 1, 9), (1, 3, 0), (0, 1, 0)}
    found = sorted(trial for split in BLOCKS for trial in trials_in(out, split))
    assert found == sorted(item for item in recordings[1].items() if item[0] not in bad)
    assert manifest_of(out)["dropped"] == {"listed to be skipped": 4}


@pytest.mark.slow
@pytest.mark.parametrize(("held", "apart"), [("val", "test"), ("test", "unlabelled")])
def test_fractions_divide_each_day_and_lose_no_unlabelled_trial(build, recordings, held, apart):
    folder, trials = recordings
    out = build(recipes.brain2text(folder, split={"train": 0.95, held: 0.05}, shuffle=True))
    found = {split: trials_in(out, split) for split in ("train", held, apart)}
    assert sorted(trial for own in found.values() for trial in own) == sorted(trials.items())
    assert sorted(key[0] for key, _ in found[held]) == [1, 2]
    assert sorted(key for key, _ in found[apart]) == [key for key in trials if key[1] == 3]


def test_a_subset_of_the_channels_comes_in_its_own_order(build, recordings):
    out = build(recipes.brain2text(recordings[0], feature_subset=np.array([4, 0])))
    for key, (features, _, _) in trials_in(out, "val"):
        assert features == np.array(recordings[1][key][0])[:, [4, 0]].tolist()


def test_test_files_alone_have_empty_labels(build, recordings):
    out = build(recipes.brain2text(recordings[0] / "t15.2024.01.05/data_test.hdf5"))
    assert trials_in(out, "test") == [((0, 3, 1), recordings[1][2, 3, 1])]


@pytest.mark.parametrize("fault", ["no features", "no labels", "damaged"])
def test_an_unreadable_trial_stops_the_build_with_its_name(build, recordings, tmp_path, fault):
    folder = shutil.copytree(recordings[0], tmp_path / "days")
    with h5py.File(folder / "t15.2023.12.01/data_val.hdf5", "r+") as file:
        trial = file["trial_0001"]
        del trial["seq_class_ids" if fault == "no labels" else "input_features"]
        if fault == "damaged":
            dataset = trial.create_dataset("input_features", (30, 6), "f4", compression="gzip")
            dataset.id.write_direct_chunk((0, 0), b"no gzip")
    with pytest.raises(DaskshardError, match=r"12\.01/data_val\.hdf5: 'trial_0001"):
        build(recipes.brain2text(folder), tmp_path / "out")
    assert not (tmp_path / "out/manifest.json").exists()
