"""Each day of the aerosol recipe equals NumPy's, as TensorFlow alone reads it."""

import warnings

import numpy as np
import pytest
import xarray as xr

import daskshard
from daskshard import DaskshardError, DaskshardWarning, recipes, transforms
from tests.support import manifest_of, shard_bytes, shard_paths

IMAGES = ("spex_day", "ctl_lat_grad", "ctl_lon_grad", "ctl_day")
DAYS, HEIGHT, WIDTH = 10, 4, 6


def simulate(dtype="f4", steps=8 * DAYS):
    rng = np.random.default_rng(0)
    coordinates = {
        "time": np.datetime64("2006-01-01", "ns") + np.arange(steps) * np.timedelta64(3, "h"),
        "lat": np.linspace(80, -80, HEIGHT),
        "lon": np.arange(WIDTH) * 60.0,
    }
    model = rng.lognormal(size=(steps, HEIGHT, WIDTH)).astype(dtype)
    seen = np.where(rng.random(model.shape) < 0.1, rng.integers(1, 5, model.shape), np.nan)
    return (
        xr.DataArray(model, coordinates, name="TAU_2D_550nm"),
        xr.DataArray(seen.astype(dtype), coordinates, name="Count"),
    )


def save(folder, model, seen):
    model.to_netcdf(folder / "CTL_AOD550.nc")
    seen.to_netcdf(folder / "SPEXone_Mask.nc")
    return folder


def expected_day(model, seen, day):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a cell with no value
        mean, spex = (np.nanmean(a.values[8 * day :][:8], 0, np.float64) for a in (model, seen))
    low, high = np.nanmin(mean), np.nanmax(mean)
    scaled = np.nan_to_num((mean - low) / ((high - low) or 1))
    images = (np.nan_to_num(spex), *np.gradient(scaled), scaled)
    found = {name: image[..., None] for name, image in zip(IMAGES, images, strict=True)}
    return found | {"ctl_min": low, "ctl_max": high, "height": HEIGHT, "width": WIDTH, "depth": 1}


def parsed(folder, split):
    import tensorflow as tf

    types = dict.fromkeys(("height", "width", "depth", "time"), tf.int64)
    types |= dict.fromkeys(("ctl_min", "ctl_max"), tf.float32) | dict.fromkeys(IMAGES, tf.string)
    features = {name: tf.io.FixedLenFeature([], type) for name, type in types.items()}
    for record in tf.data.TFRecordDataset(list(map(str, shard_paths(folder, split)))):
        example = tf.io.parse_single_example(record, features)
        images = {name: tf.io.parse_tensor(example[name], tf.float32) for name in IMAGES}
        yield {name: value.numpy() for name, value in (example | images).items()}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_each_day_equals_numpys(tmp_path, build, dtype):
    model, seen = simulate(dtype, 8 * DAYS + 3)
    model[8:16] = 0.3  # a constant day
    model[16:24, 1, 2] = np.nan  # a cell that is missing all day
    model[25, 0, 0] = np.nan  # and one that is missing once
    with pytest.warns(DaskshardWarning, match="last 3 of the 83 steps"):
        out = build(recipes.aerosol(save(tmp_path, model, seen), n_per_shard=3))

    starts = model.time.values[::8].astype("M8[us]").view("i8").tolist()
    days = {starts.index(day["time"]): day for s in ("train", "test") for day in parsed(out, s)}
    assert sorted(days) == list(range(DAYS))
    for number, day in days.items():
        for name, expected in expected_day(model, seen, number).items():
            assert day[name].shape == np.shape(expected)
            np.testing.assert_allclose(day[name], expected, rtol=1e-6, atol=1e-7, err_msg=name)
    assert not days[1]["ctl_day"].any()

    manifest = manifest_of(out)
    assert manifest["dropped"] == {"incomplete window of 8 steps": 1}
    assert manifest["changed"]["missing values of ctl_day filled"] == 1
    shards = {s["name"]: s["rows"] for v in manifest["splits"].values() for s in v["shards"]}
    assert shards == {
        "train_data/1_3train_data_3.tfrecords": 3,
        "train_data/2_3train_data_3.tfrecords": 3,
        "train_data/3_3train_data_3.tfrecords": 1,
        "test_data/1_1test_data_3.tfrecords": 3,
    }


def test_other_files_of_the_same_values_give_the_same_shards(tmp_path, build):
    model, seen = simulate()
    original = build(recipes.aerosol(save(tmp_path, model, seen)))
    model = model.rename(time="valid_time").rename("depth")
    for number, part in enumerate([slice(0, 21), slice(21, 50), slice(50, None)]):
        model[part].to_netcdf(tmp_path / f"run_{number}.nc", format="NETCDF3_CLASSIC")
    seen[::-1, ::-1].transpose("lon", "lat", "time").to_netcdf(tmp_path / "turned.nc")
    other = build(recipes.aerosol(tmp_path, model="run_*.nc:depth", observed="turned.nc:Count"))
    assert shard_bytes(other) == shard_bytes(original)


def test_a_window_and_contiguous_splits_keep_time_in_order(tmp_path, build):
    model, seen = simulate()
    out = build(recipes.aerosol(save(tmp_path, model, seen), window=4, contiguous=True))
    times = [daskshard.load(out, split)[0]["time"].view("M8[us]") for split in ("train", "test")]
    assert list(map(len, times)) == [14, 6]
    np.testing.assert_array_equal(np.concatenate(times), model.time[::4])


def test_the_adapter_gives_three_channels_and_the_target(tmp_path, build):
    model, seen = simulate()
    out = build(recipes.aerosol(save(tmp_path, model, seen), split={"train": 1}))
    loader = daskshard.load(out, transforms=[transforms.Concatenate(IMAGES[:3], "inputs")])
    ((inputs, target),) = loader.to_tensorflow(x="inputs", y="ctl_day")
    day = expected_day(model, seen, 2)
    np.testing.assert_allclose(inputs[2], np.dstack([day[n] for n in IMAGES[:3]]), atol=1e-6)
    np.testing.assert_allclose(target[2], day["ctl_day"], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda seen: seen[8:], r"time axes 'time' disagree: .*CTL_AOD550.* has 2006-01-01,.*SPEX"),
        (lambda seen: seen.assign_coords(lon=seen.lon - 180), r"grids disagree in 'lon'.*SPEX"),
        (lambda seen: seen[:, 1:].rename(lat="y"), r"grids disagree in 'lat'.*SPEX"),
        (lambda seen: seen.rename("count"), r"no variable 'Count' in .*SPEX.*mean 'count'"),
    ],
)
def test_files_that_disagree_are_named(tmp_path, change, message):
    model, seen = simulate()
    with pytest.raises(DaskshardError, match=message):
        daskshard.plan(recipes.aerosol(save(tmp_path, model, change(seen))))
