"""Which epoch each pass of Keras and tf.data gets."""

import itertools
import warnings

import numpy as np
import pytest

import daskshard
from tests.loading.adapters import training
from tests.loading.adapters.training import keras_fit, load, order, orders, run_ranks

pytestmark = pytest.mark.filterwarnings("error::daskshard.DaskshardWarning")
ADAPTERS = ["to_keras", "to_tensorflow"]


def passes(epochs):
    """Cut all the rows that a model saw into passes over the 64."""
    return np.reshape(np.concatenate(epochs), (-1, 64)).tolist()


@pytest.mark.parametrize(
    "backend", ["tensorflow", *(pytest.param(b, marks=pytest.mark.slow) for b in ("jax", "torch"))]
)
def test_keras3_gives_each_pass_its_epoch_whatever_looks_at_it(folder, backend):
    pytest.importorskip(backend, reason="needs the test-frameworks extra")
    if backend == "tensorflow":
        found = training.keras_backend(folder, 0)
    else:
        (found,) = run_ranks(training.keras_backend, folder, 1, KERAS_BACKEND=backend)
    shuffled_again = passes(found.pop("in steps, shuffle=True"))
    assert [sorted(rows) for rows in shuffled_again] == [list(range(64))] * 3
    for name, epochs in found.items():
        assert passes(epochs) == orders(folder), name


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_fit_starts_at_the_loaders_epoch_and_a_second_fit_goes_on(folder, adapter):
    loader = load(folder)
    batches = getattr(loader, adapter)("x", "row")
    assert keras_fit(batches, epochs=2) + keras_fit(batches, epochs=1) == orders(folder)
    loader.set_epoch(5)
    assert keras_fit(batches, epochs=7, initial_epoch=5) == orders(folder, [5, 6])
    loader.set_epoch(5)
    assert keras_fit(batches, epochs=1) == orders(folder, [5])


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_callback_that_sets_the_epoch_decides(folder, adapter):
    import keras

    loader = load(folder)
    callback = keras.callbacks.LambdaCallback(on_epoch_begin=lambda n, _: loader.set_epoch(2 * n))
    found = keras_fit(getattr(loader, adapter)("x", "row"), callbacks=[callback])
    assert found == orders(folder, [0, 2, 4])


def test_short_fits_in_a_loop_get_other_rows(folder):
    warnings.filterwarnings("ignore", "Keras 2 starts at the first batch")
    batches = load(folder).to_keras("x", "row")
    found = [keras_fit(batches, epochs=1, steps_per_epoch=2)[0] for _ in range(3)]
    assert found == [rows[:16] for rows in orders(folder)]


def test_a_repeated_dataset_gives_whole_passes_in_steps(folder):
    batches = load(folder).to_tensorflow("x", "row").repeat()
    assert passes(keras_fit(batches, epochs=8, steps_per_epoch=3)) == orders(folder)


@pytest.mark.parametrize("batch_size", [8, 2])
def test_an_epoch_that_is_set_once_its_pass_was_read_ahead_comes_once(folder, batch_size):
    loader = load(folder, batch_size=batch_size)
    batches, found = iter(loader.to_tensorflow("x", "row").repeat()), []
    for epoch in range(3):
        found += next(batches)[1].numpy().tolist()  # as a prefetch has
        loader.set_epoch(epoch)
        found += [row for _ in range(len(loader) - 1) for row in next(batches)[1].numpy().tolist()]
    assert passes([found]) == orders(folder, batch_size=batch_size)


def test_keras3_warns_of_a_resume_that_would_start_with_the_first_order(folder):
    loader = load(folder)
    with pytest.warns(daskshard.DaskshardWarning, match=r"at epoch 2.*loader.set_epoch"):
        keras_fit(loader.to_keras("x", "row"), initial_epoch=2)
    loader.set_epoch(2)
    assert keras_fit(loader.to_keras("x", "row"), initial_epoch=2) == orders(folder, [2])


def test_keras_own_workers_mix_no_epochs(folder):
    batches = load(folder).to_keras("x", "row")
    batches.workers, batches.use_multiprocessing = 2, True
    assert keras_fit(batches) == orders(folder)


def test_an_own_loop_may_call_both_of_keras_hooks(folder):
    batches = load(folder).to_keras()
    for expected in orders(folder):
        batches.on_epoch_begin()
        assert order([batches[0]]) == expected[:8]
        batches.on_epoch_end()


def test_an_own_loop_may_ask_for_the_length_and_follow_a_fit(folder):
    batches = load(folder).to_keras("x", "row")
    keras_fit(batches, epochs=1)
    for expected in orders(folder, [1, 2, 3]):
        batches.on_epoch_begin()
        assert batches.num_batches == 8
        assert [row for _, rows in batches for row in rows] == expected
        batches.on_epoch_end()


@pytest.mark.slow
@pytest.mark.parametrize("steps", [None, 1])
@pytest.mark.parametrize("steps_per_epoch", [8, 2])
def test_keras3_may_predict_on_what_it_trains_on(folder, steps, steps_per_epoch):
    import keras

    batches = load(folder).to_keras("x", "row")
    look = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: look.model.predict(batches, steps=steps, verbose=0)
    )
    options = {"epochs": 24 // steps_per_epoch, "steps_per_epoch": steps_per_epoch}
    assert passes(keras_fit(batches, callbacks=[look], **options)) == orders(folder)


def test_validation_data_goes_on_to_its_next_epoch(folder):
    validation = load(folder).to_keras("x", "row")
    keras_fit(load(folder).to_keras("x", "row"), validation_data=validation)
    assert [row for _, rows in validation for row in rows] == orders(folder, [3])[0]


def test_steps_per_epoch_give_whole_passes_or_a_warning(folder):
    import keras

    batches, options = load(folder).to_keras("x", "row"), {"epochs": 12, "steps_per_epoch": 2}
    if keras.__version__.startswith("2."):
        with pytest.warns(daskshard.DaskshardWarning, match=r"to_tensorflow\(x, y\).repeat"):
            keras_fit(batches, **options)
    else:
        assert passes(keras_fit(batches, **options)) == orders(folder)


def test_a_look_at_a_tensorflow_dataset_is_no_epoch(folder):
    dataset = load(folder).to_tensorflow()
    for expected in orders(folder):
        next(iter(dataset))
        list(dataset.take(7))
        assert order(dataset) == expected


def test_long_passes_that_stop_early_are_epochs(folder):
    dataset = load(folder, batch_size=2).to_tensorflow().take(20)
    assert [order(dataset) for _ in range(3)] == [rows[:40] for rows in orders(folder)]


def test_many_short_passes_get_a_warning_whose_line_helps(folder):
    loader = load(folder)
    dataset = loader.to_tensorflow()
    with pytest.warns(daskshard.DaskshardWarning, match=r"loader.set_epoch\(epoch\)"):
        [list(dataset.take(3)) for _ in range(5)]
    for epoch, expected in enumerate(orders(folder, range(6))):
        loader.set_epoch(epoch)
        assert order(itertools.islice(dataset, 3)) == expected[:24]


def test_ranks_whose_epoch_is_no_longer_than_a_look_get_a_warning(folder):
    with pytest.warns(daskshard.DaskshardWarning, match=r"loader.set_epoch\(epoch\)"):
        load(folder, batch_size=32, world_size=2).to_tensorflow()


def test_a_rank_outside_a_tensorflow_cluster_knows_its_length(folder):
    assert load(folder, world_size=2).to_tensorflow().cardinality() == 4
