"""The recipe against NumPy on the whole input, read back by TensorFlow."""

import json

import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import DaskshardError, DaskshardWarning
from daskshard.recipes import smartpixels
from daskshard.recipes._smartpixels_sample import simulate_clusters
from tests.support import manifest_of, tensorflow_batches

LABELS = ["x-midplane", "y-midplane", "cotAlpha", "cotBeta"]
SMALL = {"sensor": (4, 5)}


def clusters(rows, seed, sensor=(4, 5), slices=3):
    return pd.DataFrame(simulate_clusters(rows, seed, sensor, slices))


def save(folder, frames):
    """Write the frames, and return their rows in the order of the files' names as text."""
    folder.mkdir(exist_ok=True)
    for number, frame in enumerate(frames):
        frame.to_parquet(folder / f"part.{number}.parquet")
    return pd.concat([frames[n] for n in sorted(range(len(frames)), key=str)], ignore_index=True)


def right_result(frame, sensor=(4, 5), slices=(0, 1, 2), contained=False, log=True, scale=True):
    """Return X, y and the generator's statistics, as NumPy computes them from all rows at once."""
    columns = [name for name in frame if name.isdigit()]
    pixels = frame[columns].to_numpy("f8").reshape(len(frame), -1, *sensor)
    x, y = pixels[:, list(slices)], frame[LABELS].to_numpy("f8")
    keep = np.isfinite(x).all((1, 2, 3)) & np.isfinite(y).all(1)
    if contained:
        keep &= ~frame["original_atEdge"].to_numpy()
    x, y = x[keep], y[keep]
    if log:
        x = np.sign(x) * np.log2(1 + np.abs(x))
    mean, std = x[x != 0].mean(), np.sqrt(x[x != 0].var() + 1e-10)
    z = np.where(x != 0, (x - mean) / std, 0)
    positive, negative = np.percentile(z[z > 0], 99.7), np.percentile(-z[z < 0], 99.7)
    if scale:
        x = np.clip(z / np.where(z > 0, positive, negative), min(z.min(), 0), max(z.max(), 0))
    labels_scale = np.percentile(np.abs(y), 99, axis=0)
    statistics = {
        "dataset_mean": [mean],
        "dataset_std": [std],
        "dataset_min": z.min(),
        "dataset_max": z.max(),
        "norm_factor_pos": positive,
        "norm_factor_neg": negative,
        "labels_scale": labels_scale,
    }
    return x, y / labels_scale, statistics


def stored(folder, split="train"):
    batches = tensorflow_batches(folder, {"X": "float32", "y": "float32"}, split)
    return [np.concatenate([batch[name] for batch in batches]) for name in "Xy"]


def metadata_of(folder):
    return json.loads((folder / "metadata.json").read_text())


def assert_right(folder, expected):
    for found, wanted in zip(stored(folder), expected, strict=False):
        np.testing.assert_allclose(found, wanted, rtol=2e-7, atol=1e-12)
    for key, value in expected[2].items():
        np.testing.assert_allclose(metadata_of(folder)[key], value, rtol=1e-10)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Write twelve unequal files, with float32, NaN and infinities, and one all at the edge."""
    frames = [clusters(rows, seed) for seed, rows in enumerate([40, 3, 75, 1, 22, 9] * 2)]
    for number in (0, 7):
        floats = frames[number].select_dtypes("float")
        frames[number] = frames[number].astype(dict.fromkeys(floats, "float32"))
    frames[2].loc[[0, 50], "7"] = np.nan
    frames[2].loc[[50, 51], "cotBeta"] = np.nan
    frames[4].loc[3, "45"] = np.inf
    frames[10][["chargeOriginal_atEdge", "original_atEdge"]] = 99.0, True
    folder = tmp_path_factory.mktemp("input")
    return folder, save(folder, frames)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("contained", "log", "scale"), [(True, True, True), (False, False, True), (False, True, False)]
)
def test_batches_hold_what_numpy_computes_from_the_whole(build, awkward, contained, log, scale):
    folder, frame = awkward
    options = {"contained": contained, "log_compress": log, "standardize": scale}
    out = build(smartpixels(folder, batch_size=32, **SMALL, **options))
    expected = right_result(frame, contained=contained, log=log, scale=scale)
    assert_right(out, expected)
    dropped = manifest_of(out)["dropped"]
    assert (dropped["not finite: X"], dropped["not finite: y"]) == (3, 1)
    assert sum(dropped.values()) == len(frame) - len(expected[0])
    flags = [metadata_of(out)[k] for k in ("select_contained", "log_compression", "to_standardize")]
    assert flags == [contained, log, scale]


def test_slices_are_taken_in_the_order_given_and_then_transposed(build, awkward):
    folder, frame = awkward
    options = {"time_slices": [2, 0], "transpose": (0, 2, 3, 1)}
    out = build(smartpixels(folder, standardize=True, **SMALL, **options))
    x, *rest = right_result(frame, slices=(2, 0), log=False)
    assert_right(out, (x.transpose(0, 2, 3, 1), *rest))
    assert metadata_of(out)["recon_cols"] == [str(n) for n in [*range(40, 60), *range(20)]]
    assert metadata_of(out)["input_shape"] == [2, 4, 5]


@pytest.mark.slow
def test_a_13x21_sensor_is_told_from_its_columns(build, tmp_path):
    frame = save(tmp_path, [clusters(rows, rows, (13, 21), 20) for rows in (30, 11)])
    out = build(smartpixels(tmp_path, time_slices=[0, 19], log_compress=True, standardize=True))
    assert_right(out, right_result(frame, (13, 21), (0, 19)))
    with pytest.raises(DaskshardError, match=r"part\.0\.parquet has 5,460 .* --sensor 13x21"):
        smartpixels(tmp_path, sensor=(16, 16))
    with pytest.raises(DaskshardError, match="aren't slices of a 13x7 sensor"):
        smartpixels(tmp_path, sensor=(13, 7))


def test_pairs_of_files_are_joined_row_by_row(build, tmp_path):
    frames = [clusters(rows, rows) for rows in (31, 8)]
    for number, frame in enumerate(frames):
        frame.filter(regex=r"^\d").to_parquet(
            tmp_path / f"recon3D_d{number}.parquet", row_group_size=7
        )
        frame[[*LABELS, "original_atEdge"]].to_parquet(tmp_path / f"labels_d{number}.parquet")
    options = {"contained": True, "log_compress": True, "standardize": True, **SMALL}
    for paths in (tmp_path, sorted(tmp_path.iterdir()), tmp_path / "recon3D*"):
        assert_right(
            build(smartpixels(paths, **options)), right_result(pd.concat(frames), contained=True)
        )

    frames[1][[*LABELS, "original_atEdge"]][:5].to_parquet(tmp_path / "labels_d1.parquet")
    with pytest.raises(DaskshardError, match=r"d1\.parquet has 8 rows, but .*labels_d1.* has 5"):
        build(smartpixels(tmp_path, **options))
    (tmp_path / "recon3D_d1.parquet").unlink()
    with pytest.raises(DaskshardError, match=r"labels_d1\.parquet has no partner"):
        build(smartpixels(tmp_path, **options))


def test_the_metadata_has_the_generators_batches_and_segments(build, tmp_path):
    frames = [clusters(rows, rows) for rows in (12, 4, 9)]
    frames[1]["cotAlpha"] = np.nan
    save(tmp_path, frames)
    out = build(smartpixels(tmp_path, batch_size=10, **SMALL))
    described = metadata_of(out)["batch_metadata"]
    assert [b["actual_batch_size"] for b in described] == [10, 6, 5]
    assert described[1] == {
        "batch_idx": 1,
        "target_batch_size": 10,
        "actual_batch_size": 6,
        "segments": [
            {"file_idx": 0, "row_start": 10, "row_end": 11},
            {"file_idx": 1, "row_start": 0, "row_end": -1},
            {"file_idx": 2, "row_start": 0, "row_end": 3},
        ],
    }
    names = {f"batch_{n}.tfrecord" for n in range(3)} | {"manifest.json", "metadata.json"}
    assert {path.name for path in out.iterdir()} == names
    optimized = build(smartpixels(tmp_path, batch_size=10, optimize_batch_size=True, **SMALL))
    assert metadata_of(optimized)["batch_size"] == 7


@pytest.mark.parametrize(("from_end", "numbers"), [(False, [0, 1, 10]), (True, [7, 8, 9])])
def test_file_count_picks_files_in_text_order(awkward, from_end, numbers):
    job = smartpixels(awkward[0], file_count=3, files_from_end=from_end, **SMALL)
    assert job.source.paths == tuple(str(awkward[0] / f"part.{n}.parquet") for n in numbers)


def test_a_given_labels_scale_is_used(build, awkward):
    out = build(smartpixels(awkward[0], labels_scale=np.array([75, 18.75, 8, 0.5]), **SMALL))
    _, y, statistics = right_result(awkward[1])
    expected = y * statistics["labels_scale"] / [75, 18.75, 8, 0.5]
    np.testing.assert_allclose(stored(out)[1], expected, rtol=2e-7)


def test_all_zero_pixels_and_labels_give_finite_output_and_warnings(build, tmp_path):
    save(tmp_path, [clusters(5, 0).astype(float) * 0])
    with pytest.warns(DaskshardWarning) as caught:
        out = build(smartpixels(tmp_path, standardize=True, **SMALL))
    assert "'X' is all zero." in [str(warning.message) for warning in caught]
    assert not any(part.any() for part in stored(out))
    assert metadata_of(out)["labels_scale"] == [1, 1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("keep_manifest", [True, False])
def test_statistics_from_gives_other_rows_the_training_scales(build, tmp_path, keep_manifest):
    frames = [clusters(50, 1), clusters(20, 2)]
    save(tmp_path / "all", frames)
    save(tmp_path / "some", frames[1:])
    options = {"log_compress": True, "standardize": True, **SMALL}
    train = build(smartpixels(tmp_path / "all", **options))
    expected = [part[50:] for part in stored(train)]
    if not keep_manifest:  # as the generator leaves a folder
        (train / "manifest.json").unlink()
    out = build(smartpixels(tmp_path / "some", statistics_from=train, **options))
    for found, wanted in zip(stored(out), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)

    for change in ({"log_compress": False}, {"labels": LABELS[::-1]}, {"time_slices": [0]}):
        with pytest.raises(DaskshardError, match="Build both with the same options"):
            build(smartpixels(tmp_path / "some", statistics_from=train, **options | change))


@pytest.mark.parametrize("keep_manifest", [True, False])
def test_statistics_from_other_percentiles_are_taken_with_a_warning(build, tmp_path, keep_manifest):
    save(tmp_path, [clusters(50, 1)])
    options = {"standardize": True, **SMALL}
    train = build(smartpixels(tmp_path, label_scale_pctl=50, norm_pos_pctl=90, **options))
    expected, metadata = stored(train), metadata_of(train)
    if not keep_manifest:
        (train / "manifest.json").unlink()
    with pytest.warns(DaskshardWarning) as caught:
        out = build(smartpixels(tmp_path, statistics_from=train, **options))
    warned = " ".join(str(warning.message) for warning in caught)
    assert "fitted with positive_percentile 90.0, not 99.7 as this job asks" in warned
    assert "fitted with percentile 50.0, not 99" in warned
    with pytest.warns(DaskshardWarning, match="as this job asks"):
        daskshard.plan(smartpixels(tmp_path, statistics_from=train, **options))
    assert metadata_of(out) == metadata
    for found, wanted in zip(stored(out), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_shuffled_splits_are_folders_with_the_training_rows_scales(build, tmp_path):
    frame = save(tmp_path, [clusters(rows, rows) for rows in (60, 40)])
    options = {"split": {"train": 0.8, "val": 0.2}, "shuffle": True, "batch_size": 16, **SMALL}
    out = build(smartpixels(tmp_path, log_compress=True, standardize=True, **options))
    train, val = metadata_of(out / "train"), metadata_of(out / "val")
    assert train["shuffle"] is False
    assert not any(batch["segments"] for batch in train["batch_metadata"])
    assert {**train, "batch_metadata": None} == {**val, "batch_metadata": None}

    def rows_of(split):
        labels = stored(out, split)[1] * train["labels_scale"]
        return np.abs(labels[:, None] - frame[LABELS].to_numpy()).sum(2).argmin(1).tolist()

    assert (len(rows_of("val")), sorted(rows_of("train") + rows_of("val"))) == (20, [*range(100)])
    x, y, _ = right_result(frame.iloc[rows_of("train")])
    for found, wanted in zip(stored(out), (x, y), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=2e-7, atol=1e-12)


def test_bad_input_is_named_and_leaves_no_output(build, tmp_path):
    folder, out = tmp_path / "in", tmp_path / "out"
    save(folder, [clusters(9, 0), clusters(9, 1)])

    def refused(message, **options):
        with pytest.raises(DaskshardError, match=message):
            build(smartpixels(folder, **SMALL | options), out)
        assert not out.exists()

    refused(r"no column 'cotalpha'\. Did you mean 'cotAlpha'\?", labels=["cotalpha"])
    refused("time slices 0 to 2", time_slices=[0, 19])
    refused("fit no known sensor", sensor=None)
    refused("order of 0 to 3", transpose=(1, 0, 2, 3))
    clusters(9, 1, (5, 5)).to_parquet(folder / "part.1.parquet")
    refused(r"part\.1\.parquet has 75 numbered columns, where 60")
    (folder / "part.1.parquet").write_bytes((folder / "part.0.parquet").read_bytes()[:-100])
    refused(r"part\.1\.parquet is cut short")
    with pytest.raises(DaskshardError, match="No files found"):
        smartpixels(tmp_path / "nothing")


def test_the_plan_gives_upper_bounds_from_footers_alone(tmp_path):
    save(tmp_path, [clusters(30, 0)])
    with open(tmp_path / "part.0.parquet", "r+b") as file:
        file.write(b"PAR1" + bytes(2000))
    plan = daskshard.plan(smartpixels(tmp_path, batch_size=8, **SMALL))
    assert (plan.rows, plan.shards) == ({"train": 30}, {"train": 4})
    assert 0 < plan.output_bytes - 30 * 64 * 4 < 4 * 100  # the values, and four records' framing
    assert "at most 30 rows" in str(plan)
