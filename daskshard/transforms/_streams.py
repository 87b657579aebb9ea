"""Randomness that follows a row's place in a global batch, whichever rank has the row."""

from __future__ import annotations

import numpy as np

from daskshard.core.batch import Array

_WORDS = 4  # that Philox gives for each value of its counter


class RowStream:
    """Random bits that a rank can take for its own rows, without making those of the others."""

    def __init__(self, seed: np.random.SeedSequence, first_row: int) -> None:
        self._source, self._first_row = np.random.Philox(seed), first_row
        self._state = self._source.state

    def bits(self, row: int, rows: int, words: int) -> Array:
        """Return `words` uint64 for each of so many rows of the rank's batch, from `row` on."""
        # Rows of one width lie back to back, and each width has a range of the counter to itself.
        counter, skipped = divmod((self._first_row + row) * words, _WORDS)
        self._state["state"]["counter"][:2] = counter, words
        self._source.state = self._state
        return self._source.random_raw(skipped + rows * words)[skipped:].reshape(rows, words)


class StepGenerator(np.random.Generator):
    """A rank's own generator, which also gives randomness that all ranks of a step agree on.

    That is the same each time it is asked for, so each transform needs one of its own.
    """

    def __init__(self, own: np.random.Generator, step: np.random.SeedSequence, first_row: int):
        super().__init__(own.bit_generator)
        self._step, self._first_row = step, first_row

    def for_rows(self) -> RowStream:
        return RowStream(self._step, self._first_row)

    def for_step(self) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(self._step))

    def from_row(self, row: int) -> StepGenerator:
        """Return the generator for the rank's rows from this one on."""
        return StepGenerator(self, self._step, self._first_row + row)
