import json
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from daskshard import DaskshardError, DaskshardWarning, UsageError
from daskshard.compat import OptimizedDataGenerator, QKeras_data_prep_quantizer
from daskshard.compat._tensors import as_tensor
from daskshard.loading.buffers import Pool
from daskshard.recipes._smartpixels_sample import simulate_clusters, write_clusters
from tests.datasets import assert_same
from tests.support import environment, qkeras_python

SIZES = [6] * 11 + [5, 4]
METADATA = {
    "batch_size": 6,
    "input_shape": [2, 64, 64],
    "recon_cols": [str(number) for number in range(2 * 64 * 64)],
    "labels_list": ["a", "b"],
    "to_standardize": True,
    "log_compression": False,
    "transpose": [0, 2, 3, 1],
    "shuffle": False,
    "select_contained": False,
    "seed": 13,
    "label_scale_pctl": 99,
    "norm_pos_pctl": 99.7,
    "norm_neg_pctl": 99.7,
    "tail_tol": 0.75,
    "dataset_mean": [10.0],
    "dataset_std": [2.0],
    "dataset_min": -3.0,
    "dataset_max": 4.0,
    "norm_factor_pos": 5.0,
    "norm_factor_neg": 0.5,
    "labels_scale": [7.0, 8.0],
    "batch_metadata": [{"actual_batch_size": rows} for rows in SIZES],
}


@pytest.fixture
def written(tmp_path):
    """Simulated batches, which TensorFlow writes to `tmp_path` as the script does."""

    def feature(array):
        content = [tf.io.serialize_tensor(array).numpy()]
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=content))

    rng, batches = np.random.default_rng(0), []
    for number, rows in enumerate(SIZES):
        X = np.float32(rng.normal(size=(rows, 64, 64, 2)) * rng.choice([1, 1000], (64, 2)))
        X[:, 0, :3, 0] = 400, 1000, 2000
        y = np.float32([[number, row] for row in range(rows)])
        features = tf.train.Features(feature={"X": feature(X), "y": feature(y)})
        with tf.io.TFRecordWriter(str(tmp_path / f"batch_{number}.tfrecord")) as writer:
            writer.write(tf.train.Example(features=features).SerializeToString())
        batches.append((X, y))
    (tmp_path / "metadata.json").write_text(json.dumps(METADATA))
    return batches


@pytest.fixture
def generator(tmp_path, written):
    return lambda **options: OptimizedDataGenerator(load_from_tfrecords_dir=tmp_path, **options)


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clusters")
    write_clusters(folder, files=1, rows=200)
    return folder


@pytest.fixture
def create(clusters, client, tmp_path):
    def run(name="out", **options):
        shape = {"input_shape": (2, 16, 16), "use_time_stamps": np.array([0, 19])}
        with client.as_current():
            options = {"tfrecords_dir": str(tmp_path / name), **shape, **options}
            return OptimizedDataGenerator(str(clusters), **options)

    return run


def labels(batches):
    return np.concatenate([y.numpy() for _, y in batches])


def quantized(x):
    return x + (tf.clip_by_value(tf.round(x * 8), -8, 7) / 8 - x)


def digitized(x, thresholds=(400, 1000, 2000), levels=(0, 1, 2, 3)):
    places = tf.searchsorted(np.float32(thresholds), tf.reshape(x, [-1]), side="right")
    return tf.reshape(tf.gather(np.float32(levels), places), x.shape)


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({}, tf.identity),
        ({"quantize": True}, quantized),
        ({"digitize": True}, digitized),
        (
            {"quantize": True, "digitize": True, "digitize_thresholds": np.array([-0.5, 0, 0.5])},
            lambda x: digitized(quantized(x), [-0.5, 0, 0.5]),
        ),
    ],
)
def test_the_scripts_folder_gives_tensorflows_results_bit_for_bit(
    generator, written, options, change
):
    batches = generator(**options)
    kept = list(batches)  # tensors must outlive the loader's reuse of memory
    assert len(batches) == len(SIZES)
    for (X, y), expected in zip([*kept, batches[-1]], [*written, written[-1]], strict=True):
        assert_same(X.numpy(), change(expected[0]).numpy())
        assert_same(y.numpy(), expected[1])
    with pytest.raises(IndexError):
        batches[len(SIZES)]


def test_noise_comes_first_repeats_and_changes_by_epoch(generator, written):
    batches = generator(noise=[5, 80])
    noisy = batches[0][0]
    noise = noisy.numpy() - written[0][0]
    assert (noise.mean(), noise.std()) == pytest.approx((5, 80), abs=1.5)
    assert_same(generator(noise=(5, 80), digitize=True)[0][0].numpy(), digitized(noisy).numpy())
    batches.on_epoch_end()
    assert not np.array_equal(batches[0][0], noisy)
    batches.noise = -1
    assert_same(batches[0][0].numpy(), written[0][0])


def test_load_mode_keeps_the_stored_shuffle_and_warns_once(generator, written):
    with pytest.warns(DaskshardWarning, match="daskshard.load") as caught:
        batches = generator(shuffle=True, seed=1)
    batches.on_epoch_end()
    assert len(caught) == 1
    assert_same(labels(batches), np.concatenate([y for _, y in written]))


def test_a_stored_shuffle_is_fixed_within_an_epoch(generator, written, tmp_path):
    (tmp_path / "metadata.json").write_text(json.dumps(METADATA | {"shuffle": True}))
    batches = generator()
    first = labels(batches)
    assert_same(labels(pickle.loads(pickle.dumps(batches))), first)
    batches.on_epoch_end()
    assert not np.array_equal(labels(batches), first)
    assert sorted(labels(batches).tolist()) == np.concatenate([y for _, y in written]).tolist()
    for (X, y), file in zip(batches, batches.tfrecord_filenames, strict=True):
        number, rows = y.numpy().astype(int).T
        assert file == str(tmp_path / f"batch_{number[0]}.tfrecord")
        assert_same(X.numpy(), written[number[0]][0][rows])


LOAD_AND_COMPARE_DRAWS = """
import random, sys
import numpy as np
import tensorflow as tf
from daskshard.compat import OptimizedDataGenerator

def draws(work):
    tf.keras.utils.set_random_seed(0)
    work()
    return random.random(), np.random.random(), float(tf.random.uniform([]))

options = {"load_from_tfrecords_dir": sys.argv[1], "noise": [0, 1], "quantize": True}
assert draws(list) == draws(lambda: list(OptimizedDataGenerator(**options)))
"""


@pytest.mark.slow
def test_loading_changes_no_file_and_no_global_random_state(written, tmp_path):
    (tmp_path / "metadata.json").write_text(json.dumps(METADATA | {"shuffle": True}))

    def files():
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in tmp_path.iterdir()}

    before = files()
    # In a process of its own: here, other tests' Dask cluster draws from `random` at any time.
    command = [sys.executable, "-c", LOAD_AND_COMPARE_DRAWS, tmp_path]
    subprocess.run(command, env=environment(), check=True)
    assert files() == before


@pytest.mark.slow
def test_load_mode_imports_no_dask(written, tmp_path):
    program = (
        "import sys; from daskshard.compat import OptimizedDataGenerator as Generator\n"
        "kept = Generator(load_from_tfrecords_dir='.', noise=[0, 1])[0]\n"
        "assert not {'dask', 'distributed', 'qkeras'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment(), check=True)


@pytest.mark.parametrize(("offset", "shared"), [(0, True), (1, False)])
def test_tensorflow_takes_aligned_arrays_without_a_copy(offset, shared):
    array = Pool().empty((2**16 + offset,), np.dtype("float32"))[offset:].reshape(-1, 1, 8)
    array[...] = 0
    tensor = as_tensor(array)
    array[...] = 1
    assert tf.reduce_mean(tensor + tensor) == (2 if shared else 0)


def test_the_scripts_attributes_and_methods_are_there(generator):
    batches = generator()
    for key, value in METADATA.items():
        assert np.asarray(getattr(batches, key)).tolist() == value
    assert isinstance(batches, tf.keras.utils.Sequence)
    assert (batches.input_shape, batches.labels_scale.shape) == ((2, 64, 64), (2,))
    assert batches.standardize(np.array([0, 9, 10, 20, 99])).tolist() == [-3, -1, 0, 1, 4]
    assert batches.map_to_levels(tf.constant([399.0, 400, 9999])).numpy().tolist() == [0, 1, 3]
    assert tf.function(QKeras_data_prep_quantizer)(tf.constant(0.3)).numpy() == 0.25
    assert batches.get_best_batch_size(np.array([0, 40, 99]), 10) == (9, 0)
    plan = OptimizedDataGenerator.build_batch_metadata(10, np.array([0, 4, 21]))
    assert [batch["actual_batch_size"] for batch in plan] == [10, 6, 5]
    assert plan[0]["segments"][1] == {"file_idx": 1, "row_start": 0, "row_end": 5}


def test_only_unknown_keywords_get_a_warning(generator):
    with warnings.catch_warnings():
        warnings.simplefilter("error", DaskshardWarning)
        generator(file_type="parquet", data_format="3D", include_y_local=False, seed=13)
    with pytest.warns(DaskshardWarning, match="'verbose'"):
        generator(verbose=True)


def test_a_wrong_call_says_what_is_wrong(generator, tmp_path):
    with pytest.raises(UsageError, match="noise must be"):
        generator(noise=80)
    with pytest.raises(UsageError, match="Give tfrecords_dir"):
        OptimizedDataGenerator(tmp_path)
    with pytest.raises(UsageError, match="2 time slices, but use_time_stamps picks 20"):
        OptimizedDataGenerator(tmp_path, input_shape=(2, 16, 16), tfrecords_dir=tmp_path / "out")
    with pytest.raises(ValueError, match="no folder"):
        OptimizedDataGenerator(load_from_tfrecords_dir=tmp_path / "absent")
    (tmp_path / "metadata.json").write_text("{")
    with pytest.raises(DaskshardError, match="damaged"):
        generator()
    (tmp_path / "metadata.json").unlink()
    with pytest.raises(FileNotFoundError, match="has no metadata"):
        generator()


def test_creating_gives_the_inputs_rows_and_replaces_only_the_records(create, tmp_path):
    batches = create(batch_size=np.int64(16), labels_list="cotBeta", labels_scale=np.array([2.0]))
    X, y = (np.concatenate(side) for side in zip(*batches, strict=True))
    columns = simulate_clusters(len(y))
    pixels = [columns[str(256 * t + cell)] for t in (0, 19) for cell in range(256)]
    assert_same(X, np.float32(pixels).T.reshape(-1, 2, 16, 16) + 0)  # -0.0 is stored as 0.0
    assert_same(y, np.float32(columns["cotBeta"] / 2)[:, None])

    (tmp_path / "out" / "notes.txt").write_text("mine")
    again = create(batch_size=1000, labels_list=["cotBeta"], labels_scale=[2], shuffle=True)
    assert (again.shuffle, again.seed, len(again)) == (True, 13, 1)
    assert not np.array_equal(labels(again), y)
    assert_same(np.sort(labels(again), 0), np.sort(y, 0))
    assert [path.name for path in tmp_path.glob("out/*.tfrecord")] == ["batch_0.tfrecord"]
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_a_folder_can_take_anothers_scales_and_a_model_trains_on_it(create, tmp_path):
    options = {"to_standardize": True, "log_compression": True, "transpose": (0, 2, 3, 1)}
    train = create("train", **options)
    contained = create(select_contained=True, statistics_from=train.tfrecords_dir, **options)
    assert len(contained) < len(train)
    assert contained.dataset_mean == train.dataset_mean
    assert_same(contained.labels_scale, train.labels_scale)

    # Keras takes its seeds and its order from `random`, which the cluster draws from too.
    weights = tf.keras.initializers.GlorotUniform(seed=0)
    layers = [tf.keras.layers.Flatten(), tf.keras.layers.Dense(4, kernel_initializer=weights)]
    model = tf.keras.Sequential(layers)
    model.compile(tf.keras.optimizers.Adam(0.01), "mse")
    fitted = model.fit(train, validation_data=contained, epochs=6, shuffle=False, verbose=0)
    losses = fitted.history["loss"]
    assert losses[-1] < losses[0] / 2


def test_a_program_without_a_main_guard_trains_a_qkeras_network(clusters, tmp_path):
    program = Path(__file__).with_name("qkeras_program.txt")
    command = [qkeras_python(), program, clusters]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count("started") == 1
    found = json.loads(done.stdout.splitlines()[-1])
    assert found.pop("unlike_qkeras") == []
    assert found.keys() == {"drop-in", "to_keras"}
    for losses in found.values():
        assert losses[-1] < losses[0] / 2


@pytest.mark.slow
def test_keras3_in_steps_gets_whole_passes_from_the_first_epoch_on(create):
    batches = create(batch_size=16, labels_list=["cotBeta"], shuffle=True, noise=[0, 1])
    expected = []
    for epoch in (1, 2):
        batches.epoch_count = epoch
        expected += labels(batches).ravel().tolist()
    batches.epoch_count, seen = 1, []

    def loss(y, predicted):
        seen.extend(y.numpy().ravel().tolist())
        return predicted[:, 0]

    model = tf.keras.Sequential([tf.keras.layers.Flatten(), tf.keras.layers.Dense(1)])
    model.compile("sgd", loss, run_eagerly=True)
    model.fit(batches, epochs=2 * len(batches), steps_per_epoch=1, shuffle=False, verbose=0)
    assert seen == expected
