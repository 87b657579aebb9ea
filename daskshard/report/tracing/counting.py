"""A row's place in its split, by counting the rows that the build put before it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.cuts import fill
from daskshard.core.storage.files import File
from daskshard.core.wording import counted, listing
from daskshard.format.segments import Segment
from daskshard.job.job import Job, Split
from daskshard.planning.choosing import Chooser, Rows
from daskshard.planning.shuffle import Shuffle
from daskshard.planning.splits import Assignment, assign_splits, label_rows
from daskshard.planning.survey import Survey
from daskshard.planning.value_splits.rule import Rule
from daskshard.sources import Data
from daskshard.sources.base import Description, Piece, Source
from daskshard.sources.file_source import FileInput
from daskshard.sources.reading import read_piece

Say = Callable[[str], None]

MOST_THREADS = 4  # each holds a piece's deciding fields
_ROWS_AT_ONCE = 2**20
_PATIENCE = 2.0  # seconds


def sort_keys(numbers: Array, rows: int, seed: int | None) -> Array:
    """Return what orders some of a segment's `rows` within a split. With a seed, it is shuffled."""
    if seed is None:
        return numbers
    return Shuffle.of(seed, rows, [rows], 1).keys(np.zeros_like(numbers), numbers)


@dataclass(frozen=True)
class Counter:
    """Counts the rows of one segment, which are numbered from 0.

    Attributes
    ----------
    seed
        That of the shuffle, if there is one.
    deciding
        What reads and chooses rows, or None if the assignment alone says where each went.
    """

    survey: Survey
    assignment: Assignment
    seed: int | None
    deciding: tuple[Source, Chooser] | None = None
    threads: int = MOST_THREADS

    @classmethod
    def without_files(
        cls, segments: Sequence[Segment], split: Split | None, seed: int, shuffle_seed: int | None
    ) -> Counter | None:
        """Return a counter for the last of some segments, if its split needs only row numbers.

        No row of it may have been dropped.
        """
        if split and (Rule.is_needed(split) or split.files or split.rows or split.within):
            return None
        input = FileInput((File("", 0, ""),))
        pieces = [Piece(input, *ends, 0) for ends in fill(segments[-1].rows, _ROWS_AT_ONCE)]
        survey = Survey([input], [Description({}, pieces)], {}, {}, [], {})
        job = Job(Data({}), split=split, seed=seed)
        return cls(survey, assign_splits(job, survey, segments[:-1]), shuffle_seed)

    @property
    def reads_values(self) -> bool:
        return self.deciding is not None and bool(self.deciding[1].inputs)

    def piece_of(self, number: int) -> int:
        return int(self.survey.starts.searchsorted(number, "right")) - 1

    def label_of(self, number: int) -> int:
        """Return a row's split as far as headers tell it."""
        index = self.piece_of(number)
        return int(self._labels(index)[number - self.survey.starts[index]])

    def rank(self, number: int, split: int, split_rows: int, say: Say) -> int:
        """Return how many of the `split_rows` that the segment gave a split precede one of them."""
        own, count = self.piece_of(number), len(self.survey.pieces)
        key = self._keys(np.array([number]))[0]
        if self.seed is None and 2 * own >= count:  # the end is nearer
            later = self._count(range(own, count), split, lambda keys: keys >= key, say)
            return split_rows - later
        pieces = range(own + 1 if self.seed is None else count)
        return self._count(pieces, split, lambda keys: keys < key, say)

    def _labels(self, index: int) -> Array:
        return label_rows(self.assignment.labels[index], self.survey.pieces[index].rows)

    def _keys(self, numbers: Array) -> Array:
        return sort_keys(numbers, self.survey.rows, self.seed)

    def _count(
        self, pieces: Sequence[int], split: int, counts: Callable[[Array], Array], say: Say
    ) -> int:
        """Return how many rows of some pieces are in a split, and have a key that `counts`."""
        total, start, told = 0, time.monotonic(), False
        with ThreadPoolExecutor(self.threads) as threads:
            found = threads.map(lambda index: self._count_in(index, split, counts), pieces)
            for done, rows in enumerate(found, 1):
                total, spent = total + rows, time.monotonic() - start
                rest = spent * (len(pieces) / done - 1)
                if not told and done >= self.threads and min(spent, rest) > _PATIENCE:
                    told = True
                    say(self._progress(len(pieces), rest))
        return total

    def _count_in(self, index: int, split: int, counts: Callable[[Array], Array]) -> int:
        piece, start = self.survey.pieces[index], int(self.survey.starts[index])
        own = self.assignment.labels[index]
        if isinstance(own, int) and not self.assignment.by_value:  # one split has all its rows
            if own != split:
                return 0
            ends = np.array([start, start + piece.rows - 1])
            if self.deciding is None and self.seed is None and counts(ends).all():
                return piece.rows
        labels = self._labels(index)
        places = np.arange(piece.rows)
        if not self.assignment.by_value:
            places = places[labels == split]
        places = places[counts(self._keys(start + places))]
        if self.deciding is None or not places.size:
            return len(places)
        source, chooser = self.deciding
        batch = read_piece(source, piece, chooser.inputs)
        rows = Rows(piece, batch, start + np.arange(piece.rows), labels).only(places)
        return int(np.count_nonzero(chooser.choose(rows).splits == split))

    def _progress(self, pieces: int, seconds: float) -> str:
        fields = self.deciding[1].inputs if self.deciding else {}
        work = f"Reading {listing(fields, 4)} of" if fields else "Counting the rows of"
        return (
            f"{work} {counted(pieces, 'piece')}, to find the row's place. "
            f"That takes about {seconds:,.0f} s more."
        )
