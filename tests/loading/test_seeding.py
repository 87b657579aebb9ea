import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daskshard.loading.seeding import generators

WHOLE = st.sampled_from([8, 32, 33, 128, 200]).flatmap(lambda bits: st.integers(0, 2**bits))


@given(WHOLE, st.lists(WHOLE, max_size=3), st.lists(st.integers(0, 2**32 - 1), max_size=5))
def test_generators_that_are_made_together_are_numpys_own(seed, key, numbers):
    together = generators(np.array(numbers, np.int64), seed, *key)
    for number, rng in zip(numbers, together, strict=True):
        sequence = np.random.SeedSequence(seed, spawn_key=(*key, number))
        own = np.random.Generator(np.random.SFC64(sequence))
        # An odd number of 32-bit draws leaves half a word behind, which the next must not get.
        assert rng.integers(2**32, size=3, dtype="u4").tolist() == [
            own.integers(2**32, dtype="u4") for _ in range(3)
        ]
