import inspect
import pickle
import shutil

import numpy as np
import pytest

from daskshard import DaskshardWarning, UsageError, compat
from daskshard.compat import v2, v2p5
from tests.generator_scripts import (
    LABELS,
    SHAPE,
    V2P5_KEYS,
    add_keys,
    assert_close,
    charges_of,
    labels_scale_of,
    logarithm,
    metadata_of,
    scales_of,
    standardized,
    write_file,
    write_folder,
)

V2, V2P5, V3 = (module.OptimizedDataGenerator for module in (v2, v2p5, compat))
pytestmark = pytest.mark.filterwarnings("error::daskshard.DaskshardWarning")


def whole(generator):
    return [np.concatenate(side) for side in zip(*generator, strict=True)]


def test_each_version_has_its_scripts_order_and_v3s_defaults():
    first = (
        "dataset_base_dir batch_size optimize_batch_size file_count labels_list to_standardize "
        "input_shape transpose files_from_end shuffle load_from_tfrecords_dir tfrecords_dir "
        "use_time_stamps select_contained"
    )
    last = "quantize max_workers label_scale_pctl norm_pos_pctl norm_neg_pctl tail_tol"
    defaults = {name: own.default for name, own in inspect.signature(V3).parameters.items()}
    for cls, middle in ((V2, "seed"), (V2P5, "noise seed min_threshold max_threshold")):
        parameters = inspect.signature(cls).parameters.values()
        found = [(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        assert found == [(name, defaults.get(name)) for name in f"{first} {middle} {last}".split()]
    assert V3.__module__ == "daskshard.compat"
    assert v2.QKeras_data_prep_quantizer is v2p5.QKeras_data_prep_quantizer


@pytest.mark.parametrize("standardize", [False, True])
def test_a_v2_program_gets_the_logarithm_and_v2s_cut(one_file, client, tmp_path, standardize):
    folder, frame = one_file
    kept = frame[~frame["original_atEdge"]]
    assert len(kept) != (frame["chargeOriginal_atEdge"] < 50).sum()
    arguments = (folder, 32, False, None, LABELS, standardize, (2, 16, 16), (0, 2, 3, 1), False)
    with client.as_current():
        generator = V2(*arguments, False, None, tmp_path / "out", [0, 19], True)
    X, y = whole(pickle.loads(pickle.dumps(generator)))
    x = logarithm(charges_of(kept))
    assert_close(X, (standardized(x, scales_of(x)) if standardize else x).transpose(0, 2, 3, 1))
    assert_close(y, kept[LABELS] / labels_scale_of(kept))
    assert metadata_of(tmp_path / "out")["log_compression"] is generator.select_contained is True


@pytest.mark.parametrize(("base", "calls"), [(V2, [1]), (V2P5, [1]), (V3, [])])
def test_a_subclass_may_set_itself_up_in_on_epoch_end(one_file, tmp_path, base, calls):
    class Own(base):
        def on_epoch_end(self):
            super().on_epoch_end()
            seen.append(self.epoch_count)

    seen, x = [], charges_of(one_file[1])
    folder = write_folder(tmp_path / "v2", one_file[1], x, scales_of(x))
    assert Own(load_from_tfrecords_dir=folder).epoch_count == 1
    assert seen == calls


def test_every_class_tells_a_folder_by_its_metadata(one_file, tmp_path):
    x = logarithm(charges_of(one_file[1]))
    folder = write_folder(tmp_path / "old", one_file[1], x, scales_of(x))
    for keys, expected in (({}, True), (V2P5_KEYS, None), ({"log_compression": False}, False)):
        add_keys(folder, **keys)
        for cls in (V2, V2P5, V3):
            generator = cls(load_from_tfrecords_dir=folder)
            assert generator.log_compression is expected
            assert_close(generator[0][0], x)
    (folder / "metadata.json").unlink()
    with pytest.raises(FileNotFoundError, match="v1 and New"):
        V2(load_from_tfrecords_dir=folder)


@pytest.mark.parametrize("noise", [[5, 80], np.array([5, 80, 0.6])])
def test_v2p5s_noise_has_its_mean_spread_and_correlation(created, one_file, tmp_path, noise):
    slices = [0, 7, 19]
    options = {"input_shape": (3, 16, 16), "use_time_stamps": slices, "transpose": (0, 2, 3, 1)}
    X, _ = whole(created(V2P5, noise=noise, log_compression=False, **options))
    clean = one_file[1][[str(256 * time + cell) for time in slices for cell in range(256)]]
    added = X - clean.to_numpy().reshape(-1, 3, 16, 16).transpose(0, 2, 3, 1)
    by_slice, rho = added.reshape(-1, 3).T, [*noise, 0][2]
    assert by_slice.mean(1) == pytest.approx([5] * 3, abs=2)  # 30,720 values each
    assert by_slice.std(1) == pytest.approx([80] * 3, abs=1.5)
    assert np.corrcoef(by_slice)[0] == pytest.approx([1, rho, rho**2], abs=0.025)
    assert np.corrcoef(added[:-1].ravel(), added[1:].ravel())[0, 1] == pytest.approx(0, abs=0.025)

    loaded = V2P5(load_from_tfrecords_dir=tmp_path / "out", noise=noise)
    loaded.on_epoch_end()
    assert loaded.noise == list(noise)
    assert np.array_equal(whole(loaded)[0], X)
    with pytest.warns(DaskshardWarning, match="only when creating"):
        V2P5(load_from_tfrecords_dir=tmp_path / "out", noise=[0, 1])
    with pytest.warns(DaskshardWarning, match="hold noise already"):
        V3(load_from_tfrecords_dir=tmp_path / "out", noise=[5, 80])


def test_v2p5_thresholds_the_noisy_charges_and_then_takes_the_logarithm(created):
    options = {"noise": [0, 80], "select_contained": True}
    noisy, _ = whole(created(V2P5, "noisy", log_compression=False, **options))
    options |= {"min_threshold": np.float32(100), "max_threshold": 900, "to_standardize": True}
    with pytest.warns(DaskshardWarning, match="as with log_compression=True"):
        generator = created(V2P5, **options)
    x = logarithm(np.where((noisy < 100) | (noisy > 900), 0, np.float64(noisy)))
    assert len(x) == 80
    assert_close(whole(generator)[0], standardized(x, scales_of(x)))
    assert (generator.min_threshold, generator.max_threshold) == (100, 900)


def test_v2p5_without_standardizing_stores_raw_charges_and_says_so(created, one_file):
    with pytest.warns(DaskshardWarning, match="as with log_compression=False"):
        generator = created(V2P5, min_threshold=0)
    assert_close(whole(generator)[0], charges_of(one_file[1]).clip(0))


def test_other_files_or_another_seed_get_other_noise(created, one_file, tmp_path):
    (tmp_path / "other").mkdir()
    shutil.copy(one_file[0] / "part.0.parquet", tmp_path / "other" / "part.1.parquet")
    options = {"noise": [0, 80], "log_compression": False}
    train = created(V2P5, "train", **options)
    others = [{"seed": 1}, {"dataset_base_dir": tmp_path / "other"}]
    for more in others:
        other = created(V2P5, statistics_from=train.tfrecords_dir, **options, **more)
        assert (whole(other)[0] - whole(train)[0]).std() == pytest.approx(80 * 2**0.5, rel=0.02)


@pytest.mark.slow
def test_noisy_records_are_the_same_with_1_and_2_workers_and_from_a_moved_folder(tmp_path):
    for number in range(3):
        write_file(tmp_path / "1", rows=30 + 10 * number, seed=number, number=number)
    shutil.copytree(tmp_path / "1", tmp_path / "2")
    options = {"noise": [0, 80, 0.5], "min_threshold": 50, "to_standardize": True, **SHAPE}
    found = []
    for workers in (1, 2):
        out = tmp_path / f"out{workers}"
        folders = {"dataset_base_dir": tmp_path / str(workers), "tfrecords_dir": out}
        V2P5(**folders, **options, log_compression=True, max_workers=workers)
        files = [*out.glob("*.tfrecord"), out / "metadata.json"]
        found.append({file.name: file.read_bytes() for file in files})
    assert len(found[0]) == 5
    assert found[0] == found[1]


SCALES = {
    "dataset_mean": np.array([3.0]),
    "dataset_std": np.array([4.0]),
    "dataset_max": np.float64(0.75),
    "dataset_min": np.float32(-0.5),
    "norm_factor_pos": 2,
    "norm_factor_neg": [1.5],
}


@pytest.mark.parametrize("switch", [False, True])
def test_given_scales_count_just_with_their_switch(created, one_file, switch):
    options = {"to_standardize": True, "log_compression": True, "custom_standardization": switch}
    generator, x = created(V3, **options, **SCALES), logarithm(charges_of(one_file[1]))
    scales = SCALES if switch else scales_of(x)
    assert_close(whole(generator)[0], standardized(x, scales))
    assert_close(generator.dataset_std, scales["dataset_std"])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"dataset_std": None}, "Give dataset_std"),
        ({"dataset_std": 0}, "dataset_std must be one positive"),
        ({"dataset_mean": [1, 2]}, "dataset_mean must be one finite"),
        ({"dataset_min": 5}, "swapped"),
    ],
)
def test_a_wrong_scale_is_named(created, wrong, message):
    with pytest.raises(UsageError, match=message):
        created(V3, to_standardize=True, custom_standardization=True, **SCALES | wrong)


@pytest.mark.slow
def test_batch_metadata_leads_to_each_rows_source_or_says_why_not(created, tmp_path):
    frames = [write_file(tmp_path / "two", 40, seed=number, number=number) for number in range(2)]
    options = {"dataset_base_dir": tmp_path / "two", "select_contained": True, "batch_size": 20}
    generator = created(V2, **options)
    kept = [frame[~frame["original_atEdge"]][LABELS] for frame in frames]
    for (_, y), batch in zip(generator, generator.batch_metadata, strict=True):
        parts = [kept[s["file_idx"]][s["row_start"] : s["row_end"] + 1] for s in batch["segments"]]
        assert_close(y * generator.labels_scale, np.concatenate(parts))
    shuffled = pickle.loads(pickle.dumps(created(V2, shuffle=True, **options)))
    with pytest.warns(DaskshardWarning, match="row_id"):
        assert [segment for segment in shuffled.batch_metadata[0]["segments"]] == []  # noqa: C416
