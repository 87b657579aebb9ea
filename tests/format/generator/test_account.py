"""A folder is told by its metadata, and nothing is made of metadata that doesn't tell all."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import daskshard
from daskshard import DaskshardError, DaskshardWarning, steps
from tests.generator_scripts import (
    LABELS,
    V2P5_KEYS,
    add_keys,
    assert_close,
    charges_of,
    logarithm,
    metadata_of,
    scales_of,
    standardized,
    write_file,
    write_folder,
)

ASKS = '"log_compression": true'


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clusters")
    return folder, write_file(folder, rows=60)


@pytest.fixture
def frame(clusters):
    return clusters[1]


@pytest.fixture
def job(clusters):
    def make(before=(), after=(), **options):
        plain = daskshard.recipes.smartpixels(clusters[0], time_slices=[0, 19], **options)
        return replace(plain, steps=[*before, *plain.steps, *after])

    return make


@pytest.fixture
def v2_folder(tmp_path, frame):
    """Its scales are wider than the file's own, so that a job which measures anew shows."""
    x = logarithm(charges_of(frame))
    scales = scales_of(2 * x)
    scales["dataset_min"], scales["dataset_max"] = -9.0, 9.0
    return write_folder(tmp_path / "v2", frame, standardized(x, scales), scales)


def assert_restores(folder, frame):
    loader = daskshard.load(folder)
    np.testing.assert_allclose(loader.restore("X", loader[0]["X"]), charges_of(frame), rtol=1e-4)
    assert_close(loader.restore("y", loader[0]["y"]), frame[LABELS])


def test_a_v2_folder_has_logarithms_for_every_reader(v2_folder, frame, job, build):
    assert_restores(v2_folder, frame)
    (stored,) = daskshard.load(v2_folder)
    assert_close(daskshard.preprocessing(v2_folder)(frame)["X"], stored["X"])
    taken = build(job(log_compress=True, standardize=True, statistics_from=v2_folder))
    for name, values in daskshard.load(taken)[0].items():
        assert_close(values, stored[name])
    with pytest.raises(DaskshardError, match="after log_compress"):
        build(job(standardize=True, statistics_from=v2_folder))


def test_a_v2p5_folder_asks_only_where_the_logarithm_counts(v2_folder, frame, job, build):
    add_keys(v2_folder, **V2P5_KEYS)
    loader = daskshard.load(v2_folder)
    assert_close(loader.restore("y", loader[0]["y"]), frame[LABELS])
    taker = job(log_compress=True, standardize=True, statistics_from=v2_folder)
    for needs_the_answer in (
        lambda: loader.restore("X", loader[0]["X"]),
        lambda: daskshard.preprocessing(v2_folder),
        lambda: build(taker),
    ):
        with pytest.raises(DaskshardError, match=ASKS):
            needs_the_answer()
    expected = loader[0]["X"]
    add_keys(v2_folder, log_compression=True)
    assert_restores(v2_folder, frame)
    assert_close(daskshard.load(build(taker))[0]["X"], expected)


def test_the_labels_scales_need_no_answer(v2_folder, frame, job, build):
    add_keys(v2_folder, **V2P5_KEYS, labels_scale=[1, 2, 3, 4])
    with pytest.warns(DaskshardWarning, match="Only the labels' scales are taken"):
        (batch,) = daskshard.load(build(job(statistics_from=v2_folder)))
    assert_close(batch["X"], charges_of(frame))
    assert_close(batch["y"], frame[LABELS] / [1, 2, 3, 4])


def test_a_fork_that_stores_raw_charges_has_scales_that_fit_none(tmp_path, frame, job, build):
    x = charges_of(frame)
    folder = write_folder(tmp_path / "raw", frame, x, scales_of(logarithm(x)), **V2P5_KEYS)
    with pytest.raises(DaskshardError, match='"raw_charges": true'):
        daskshard.preprocessing(folder)
    add_keys(folder, raw_charges=True)
    assert_restores(folder, frame)
    assert_close(daskshard.load(taken := build(job(statistics_from=folder)))[0]["X"], x)
    assert_close(metadata_of(taken)["dataset_mean"], [x[x != 0].mean()])
    with pytest.raises(DaskshardError, match="scales of logarithms"):
        build(job(standardize=True, statistics_from=folder))


@pytest.mark.parametrize(("answer", "above"), [("zero", 0), ("clip", 900)])
def test_preprocessing_asks_what_became_of_large_charges(tmp_path, frame, answer, above):
    x = charges_of(frame)
    expected = np.where(x < 100, 0, np.where(x > 900, above, x))
    keys = {"min_threshold": 100, "max_threshold": 900, "log_compression": False}
    folder = write_folder(
        tmp_path / "v3", frame, expected, scales_of(x), to_standardize=False, **keys
    )
    with pytest.raises(DaskshardError, match="above_max_threshold"):
        daskshard.preprocessing(folder)
    add_keys(folder, above_max_threshold=answer)
    assert_close(daskshard.preprocessing(folder)(frame)["X"], expected)


@pytest.mark.filterwarnings("ignore:The scales in")
def test_scales_that_were_measured_with_other_noise_get_a_warning(v2_folder, job, build):
    add_keys(v2_folder, **V2P5_KEYS | {"noise": [0, 80], "log_compression": True})
    options = {"log_compress": True, "standardize": True, "statistics_from": v2_folder}

    def warnings_of(job):
        return json.loads((build(job) / "manifest.json").read_text()).get("warnings")

    assert not warnings_of(job([steps.GaussianNoise("X", 80, seed=5)], **options))
    (warning,) = warnings_of(job(**options))
    assert "noise [0, 80], and this job has noise -1" in warning


def test_the_first_versions_folders_are_recognized(v2_folder, job, build):
    (v2_folder / "metadata.json").unlink()
    with pytest.raises(DaskshardError, match="v1 and New"):
        daskshard.load(v2_folder)
    with pytest.raises(DaskshardError, match="v1 and New"):
        build(job(statistics_from=v2_folder))


def without_manifest(out, tmp_path):
    return shutil.copytree(out, tmp_path / "alone", ignore=lambda *_: ["manifest.json"])


def test_our_metadata_tells_noise_and_thresholds_well_enough_to_repeat_them(
    job, build, frame, tmp_path
):
    noise = steps.GaussianNoise("X", 80, mean=5, correlation=0.5, seed=7)
    out = build(job([noise, steps.Threshold("X", maximum=900)], standardize=True))
    found = [metadata_of(out)[key] for key in (*V2P5_KEYS, "log_compression")]
    assert found == [[5, 80, 0.5], None, 900, False]
    prepare = daskshard.preprocessing(without_manifest(out, tmp_path))
    assert_close(prepare(frame, noise=np.arange(len(frame)))["X"], daskshard.load(out)[0]["X"])


def test_a_cut_on_labels_is_no_containment_and_no_secret(job, build, frame, tmp_path):
    by_pixels = metadata_of(build(job(contained_by="pixels")))
    assert by_pixels["select_contained"] is True
    assert not {"other_steps", "other_cuts"} & by_pixels.keys()
    out = build(job(cut="abs(cotBeta) <= 0.5"))
    assert metadata_of(out)["select_contained"] is False
    with pytest.raises(DaskshardError, match="had cuts"):
        daskshard.preprocessing(without_manifest(out, tmp_path)).keep(frame)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "lost"),
    [
        ({"before": [steps.LogCompress("y")]}, "y"),
        ({"before": [steps.Standardize("X", mean=0, std=2)]}, "X"),
        ({"after": [steps.LogCompress("X"), steps.Cast("X", "float32")]}, "X"),
        ({"after": [steps.Digitize("X", [0.5])]}, "X"),
    ],
)
def test_metadata_alone_restores_no_field_with_other_steps(
    job, build, frame, tmp_path, changes, lost
):
    alone = without_manifest(build(job(**changes)), tmp_path)
    assert metadata_of(alone)["log_compression"] is False
    loader = daskshard.load(alone)
    for name, expected in (("X", charges_of(frame)), ("y", frame[LABELS])):
        if name == lost:
            with pytest.raises(DaskshardError, match=r"manifest\.json"):
                loader.restore(name, loader[0][name])
        else:
            assert_close(loader.restore(name, loader[0][name]), expected)
    with pytest.raises(DaskshardError, match=r"manifest\.json"):
        daskshard.preprocessing(alone)


def test_a_splits_folder_gives_its_statistics_only_with_all_their_steps(job, build, tmp_path):
    clip = [steps.Clip("X", maximum=500)]
    split = {"split": {"train": 0.5, "val": 0.5}, "standardize": True}
    train = build(job(clip, **split)) / "train"
    with pytest.raises(DaskshardError, match="after clip"):
        build(job(statistics_from=train, **split))
    again = build(job(clip, statistics_from=train, **split))
    assert_close(daskshard.load(again, "train")[0]["X"], daskshard.load(train)[0]["X"])

    alone = shutil.copytree(train, tmp_path / "alone")
    with pytest.raises(DaskshardError, match="clip of 'X'"):
        build(job(statistics_from=alone, **split))
    X = daskshard.load(alone)[0]["X"]
    assert_close(daskshard.load(alone).restore("X", X), daskshard.load(train).restore("X", X))


def test_a_function_before_the_scalings_is_restored_to_with_a_warning(job, build, frame, tmp_path):
    double = steps.Function(lambda batch: {**batch, "y": 2 * batch["y"]})
    loader = daskshard.load(without_manifest(build(job([double])), tmp_path))
    with pytest.warns(DaskshardWarning, match="function of your own"):
        assert_close(loader.restore("y", loader[0]["y"]), 2 * frame[LABELS])
