"""The numbers are Gaussian and independent, and a row's are its own."""

import hashlib

import numpy as np
from scipy import stats

from daskshard.core.gaussian import gaussians, streams

STRIDE, WORD = 0x9E3779B97F4A7C15, 2**64


def splitmix(state):
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % WORD
    state = (state ^ state >> 27) * 0x94D049BB133111EB % WORD
    return state ^ state >> 31


def test_each_is_scipys_quantile_of_its_splitmix_word():
    assert splitmix(STRIDE) == 0xE220A8397B1DCDAF  # the generator's first word from the seed 0
    key = int.from_bytes(hashlib.blake2b(b"7:x", digest_size=8).digest(), "little")
    rows = [0, 1, 12345, 2**62]
    starts = [splitmix((key + row * STRIDE) % WORD) for row in rows]
    words = [[splitmix((start + n * STRIDE) % WORD) for n in range(5000)] for start in starts]
    signed = np.array(words, np.uint64).view(np.int64)
    expected = np.sign(signed) * stats.norm.isf(np.abs(signed / 2.0**64))
    found = gaussians(streams(np.array(rows), 7, "x"), (50, 100))
    np.testing.assert_allclose(found.reshape(4, -1), expected, rtol=0, atol=1e-6)


def test_the_extreme_words_lie_within_the_table(monkeypatch):
    words = np.array([[0, -1, 2**63 - 1, -(2**63)]]).view(np.uint64)
    monkeypatch.setattr("daskshard.core.gaussian.mixed", lambda bits: words)
    far = stats.norm.isf(2.0**-54)
    found = gaussians(np.zeros(1, np.uint64), (4,))
    np.testing.assert_allclose(found, [[far, -far, 0, 0]], rtol=0, atol=1e-6)


def test_they_are_gaussian_and_show_no_link_between_rows_places_or_seeds():
    rows = np.arange(2000)
    numbers = gaussians(streams(rows, 0, "x"), (500,))
    assert stats.kstest(numbers.ravel(), "norm").pvalue > 0.01
    assert stats.kstest(numbers[:, 0], "norm").pvalue > 0.01
    pairs = [
        (numbers[1:], numbers[:-1]),
        (numbers[:, 1:], numbers[:, :-1]),
        (numbers[1:, :-1], numbers[:-1, 1:]),
        (numbers[1:] ** 2, numbers[:-1] ** 2),
        (numbers, gaussians(streams(rows, 1, "x"), (500,))),
        (numbers, gaussians(streams(rows, 0, "y"), (500,))),
    ]
    for one, other in pairs:
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 4e-3  # four standard errors
