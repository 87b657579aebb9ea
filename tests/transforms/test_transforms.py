import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

import daskshard
from daskshard import UsageError
from daskshard.core.batch import Ragged, offsets_of
from daskshard.transforms import (
    Concatenate,
    Digitize,
    GaussianNoise,
    GaussianSmooth,
    QuantizedBits,
    RandomCut,
    RandomGain,
    RandomOffset,
    RandomWalk,
)
from daskshard.transforms._base import Known
from tests.datasets import assert_same, write_dataset

RANDOM = [
    GaussianNoise("x", 1, mean=3),
    RandomGain("x", 0.1),
    RandomOffset("x", 0.2),
    *(RandomWalk("x", 0.3, axis) for axis in (0, 1, -1)),
]
EVERY = [
    *RANDOM,
    RandomCut("x", 3),
    GaussianSmooth("x", 2),
    QuantizedBits("x", 1),
    Digitize("x", [-1, 1], [5, 6, 7]),
]
LENGTHS = np.array([40, 0, 1, 7, 23], np.int32)


def apply(transform, x, seed=0):
    return transform({"x": x}, np.random.default_rng(seed))["x"]


def trials(channels=3, padding=0.0):
    x = np.random.default_rng(1).normal(size=(len(LENGTHS), 40, channels)).astype(np.float32)
    x[np.arange(40) >= LENGTHS[:, None]] = padding
    return {"x": x, "x_length": LENGTHS.copy()}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_noise_is_gaussian_into_its_tails(dtype):
    noise = apply(GaussianNoise("x", 80, mean=5), np.ones((3, 700_001), dtype))
    assert noise.dtype == dtype
    z = (noise.ravel().astype(float) - 6) / 80
    assert stats.kstest(z, "norm").pvalue > 0.001
    assert stats.normaltest(z).pvalue > 0.001
    assert z.std() == pytest.approx(1, abs=0.002)
    expected = 2 * stats.norm.sf(4) * z.size
    assert abs((abs(z) > 4).sum() - expected) < 4 * expected**0.5


@pytest.mark.parametrize("power", [1, 2])
def test_noise_is_uncorrelated_at_every_distance(power):
    z = apply(GaussianNoise("x", 1), np.zeros(2**18, np.float32)).astype(float) ** power
    spectrum = np.fft.rfft((z - z.mean()) / z.std())
    correlation = np.fft.irfft(abs(spectrum) ** 2)[1:] / z.size
    assert abs(correlation).max() < 6 / z.size**0.5


def test_noise_takes_a_generator_of_32_bit_words():
    rng = np.random.Generator(np.random.MT19937(0))
    z = GaussianNoise("x", 1)({"x": np.zeros(50_000, np.float32)}, rng)["x"]
    assert stats.kstest(z, "norm").pvalue > 0.001


def test_gain_is_one_matrix_a_row_around_the_identity():
    x = np.random.default_rng(0).normal(size=(300, 12, 6))
    y = apply(RandomGain("x", 0.1), x)
    matrices = np.linalg.pinv(x) @ y
    np.testing.assert_allclose(x @ matrices, y, atol=1e-9)
    noise = matrices - np.eye(6)
    np.testing.assert_allclose(noise.std(0), 0.1, rtol=0.2)
    assert abs(noise.mean(0)).max() < 0.03


def test_offsets_are_constant_in_time_and_differ_by_row_and_channel():
    y = apply(RandomOffset("x", 0.2), np.zeros((200, 4, 200), np.float32))
    assert (y == y[:, :1]).all()
    assert y.std(0).mean() == pytest.approx(0.2, rel=0.02)
    assert y.std(2).mean() == pytest.approx(0.2, rel=0.02)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_a_walks_steps_have_the_stated_spread(axis):
    y = apply(RandomWalk("x", 0.3, axis), np.zeros((50, 50, 50), np.float32))
    assert np.diff(y, axis=axis, prepend=0).std() == pytest.approx(0.3, rel=0.02)
    assert y.take(-1, axis).std() == pytest.approx(0.3 * 50**0.5, rel=0.06)


def test_a_cut_is_below_its_limit_and_lengths_follow():
    batch, cuts = trials(), set()
    for seed in range(30):
        cut = RandomCut("x", 3)(batch, np.random.default_rng(seed))
        steps = 40 - cut["x"].shape[1]
        assert_same(cut["x"], batch["x"][:, steps:])
        assert_same(cut["x_length"], (LENGTHS - steps).clip(0))
        cuts.add(steps)
    assert cuts == {0, 1, 2}


@pytest.mark.parametrize("channels", [1, 2000])
@pytest.mark.parametrize("std", [0.1, 0.5, 1, 2, 3.7, 10, 39])
def test_smoothing_equals_scipy_on_each_unpadded_row(std, channels):
    response = ndimage.gaussian_filter1d(np.eye(1, 401, 200)[0], std)
    taps = response[response > 0.01] / response[response > 0.01].sum()
    batch = trials(channels)
    expected = np.zeros_like(batch["x"])
    for row, n in enumerate(LENGTHS):
        expected[row, :n] = ndimage.convolve1d(batch["x"][row, :n], taps, 0, mode="constant")
    np.testing.assert_allclose(GaussianSmooth("x", std)(batch)["x"], expected, atol=2e-6)
    whole = ndimage.convolve1d(batch["x"], taps, 1, mode="constant")
    np.testing.assert_allclose(apply(GaussianSmooth("x", std), batch["x"]), whole, atol=2e-6)


@pytest.mark.parametrize("transform", EVERY, ids=repr)
def test_padding_stays_zero_and_never_leaks_into_a_row(transform):
    clean = transform(trials(), np.random.default_rng(0))
    dirty = transform(trials(padding=np.nan), np.random.default_rng(0))
    inside = np.arange(clean["x"].shape[1]) < clean["x_length"][:, None]
    assert not clean["x"][~inside].any()
    assert_same(dirty["x"][inside], clean["x"][inside])


@pytest.mark.parametrize("transform", EVERY, ids=repr)
def test_a_direct_call_changes_nothing_and_equals_the_loaders(transform):
    batch = trials()
    direct = transform(batch, np.random.default_rng(0))
    np.testing.assert_equal(batch, trials())
    known = Known.of({}, {"x": "n"}, windows=False)
    bound = pickle.loads(pickle.dumps(transform._for_loader(known)))
    frozen = np.asfortranarray(batch["x"])
    frozen.flags.writeable = False
    for x in (frozen, batch["x"]):
        assert_same(bound({"x": x, "n": LENGTHS}, np.random.default_rng(0))["x"], direct["x"])


@pytest.mark.parametrize("transform", RANDOM, ids=repr)
def test_loaded_noise_depends_on_seed_epoch_and_batch_alone(transform, tmp_path):
    x = Ragged(np.ones((16, 2), np.float32), offsets_of([3, 5, 3, 5]))
    write_dataset(tmp_path, {"x": x}, 2, lengths={"x": "steps"})
    one, same, other = (daskshard.load(tmp_path, transforms=[transform], seed=s) for s in (1, 1, 2))
    second, first = same[1]["x"], same[0]["x"]
    assert_same(np.stack([batch["x"] for batch in one]), np.stack([first, second]))
    assert not first[0, 3:].any()
    for different in (second, other[0]["x"], one.batch(0, 1)["x"]):
        assert not np.array_equal(first, different)


def test_a_field_kept_under_another_name_stays_clean(tmp_path):
    write_dataset(tmp_path, {"x": np.zeros((4, 3), np.float32)})
    transforms = [lambda batch: batch | {"clean": batch["x"]}, GaussianNoise("x", 1)]
    batch = daskshard.load(tmp_path, transforms=transforms)[0]
    assert batch["x"].all()
    assert not batch["clean"].any()


@given(st.integers(2, 12), st.integers(0, 4))
def test_quantizing_rounds_to_even_and_saturates(bits, integer):
    m, s = 2 ** (bits - 1), 2**integer
    x = (np.arange(-4 * m, 4 * m) / 4 * s / m * 2).astype(np.float32)
    expected = s * np.clip(np.rint(x.astype(float) * m / s), -m, m - 1) / m + 0.0
    assert_same(apply(QuantizedBits("x", bits, integer), x), expected.astype(np.float32))


@pytest.mark.parametrize("count", [0, 1, 3, 64, 300])
def test_a_value_at_a_threshold_takes_the_higher_level(count):
    rng = np.random.default_rng(count)
    thresholds, levels = np.sort(rng.normal(size=count)), rng.normal(size=count + 1)
    edges = thresholds.astype(np.float32)
    x = np.float32([*edges, *np.nextafter(edges, np.float32(-9)), np.nan, np.inf, -np.inf])
    expected = levels[np.digitize(x, edges)] if count else levels[[0, 0, 0]]
    assert_same(apply(Digitize("x", thresholds, levels), x), expected.astype(np.float32))


def test_joined_ragged_fields_keep_their_padding():
    batch = trials() | {"u": trials(1)["x"][..., 0], "u_length": LENGTHS}
    joined = Concatenate(["x", "u"], "both")(batch)
    assert_same(joined["both"], np.dstack([batch["x"], batch["u"]]))
    assert not GaussianNoise("both", 1)(joined)["both"][1].any()


@pytest.mark.parametrize("one", [True, np.int8(1), np.array(1), np.array([[1]])], ids=repr)
def test_an_option_takes_any_kind_of_number_and_keeps_pythons(one):
    walk = RandomWalk("x", std=one, axis=one)
    assert repr(walk) == "RandomWalk(field='x', std=1.0, axis=1)"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: GaussianNoise(0, 80), "field's name first"),
        (lambda: GaussianNoise("x", -1), "`std` must be a finite number of at least 0"),
        (lambda: GaussianNoise("x", 1, np.nan), "`mean`"),
        (lambda: GaussianSmooth("x", 40), "from 0 to 39"),
        (lambda: QuantizedBits("x", 2.5), "whole number"),
        (lambda: Digitize("x", [2, 1]), "rising order"),
        (lambda: Digitize("x", [1, 2], [0, 1]), "one more level"),
        (lambda: GaussianNoise("X", 1)(trials()), "Did you mean 'x'"),
        (lambda: GaussianNoise("x", 1)({"x": np.array([b"a"], object)}), "real numbers"),
        (lambda: RandomOffset("x_length", 1)(trials()), "one value a row"),
        (lambda: RandomWalk("x", 1, 3)(trials()), "no axis 3"),
        (lambda: RandomCut("x", 2)(trials() | {"x_length": LENGTHS + 1}), "hold the lengths"),
        (lambda: Concatenate("ab", "c"), "list of fields"),
        (lambda: Concatenate(["x", "x"], "c", 1)(trials()), "padded axis"),
        (lambda: Concatenate(["x", "x_length"], "c")(trials()), r"x_length \(5,\)"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(call, words):
    with pytest.raises(UsageError, match=words):
        call()
