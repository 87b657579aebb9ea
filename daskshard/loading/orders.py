"""Which rows make up each batch of each epoch: arithmetic on row numbers, with no reading.

Seeded batches never change, so neither may a random stream's key, nor the order of its draws.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.cuts import Cuts, even, fill
from daskshard.core.permutation import permute
from daskshard.errors import UsageError
from daskshard.loading.seeding import generator, generators

# What a random stream is for: the first number of its key.
ROWS, BATCHES, DRAWS, TRANSFORMS, FRACTION, STEP_TRANSFORMS = range(6)

_LONGEST_IN_MEMORY = 2**20  # a longer permutation is computed, a stretch at a time
_MANY_RECORDS = 8  # from which their generators are made together
_SHORTEST_STEP = 0.5  # of a global batch


def shuffled(start: int, stop: int, size: int, seed: int, *key: int) -> Array:
    """Return ``[start:stop]`` of the permutation of ``range(size)`` for this seed and key."""
    if size > _LONGEST_IN_MEMORY:
        return permute(np.arange(start, stop), size, seed, *key)
    return _permutation(size, seed, *key)[start:stop]


@functools.lru_cache(maxsize=4)
def _permutation(size: int, seed: int, *key: int) -> Array:
    return generator(seed, *key).permutation(size)


@dataclass(frozen=True)
class Request:
    """The arguments of `load` that decide the batches."""

    batch_size: int
    as_planned: bool  # no batch size was given, so the build's own batches will do
    shuffle: bool
    seed: int
    rank: int
    world_size: int
    drop_remainder: bool
    items: str = "rows"  # what a batch is made of, for messages
    fraction: float = 1.0
    shared_by: int = 0  # if `batch_size` is that of a global batch: the ranks that share each

    @property
    def keeps_planned_batches(self) -> bool:
        return self.as_planned and self.world_size == 1 and not self.drop_remainder

    @property
    def for_whole_steps(self) -> Request:
        """The request whose batches are the global ones, which no world size may change."""
        return replace(self, rank=0, world_size=1)

    def share(self, rows: int) -> slice:
        """Return this rank's part of a global batch of so many rows."""
        shares = even(rows, self.world_size)
        return slice(shares.start(self.rank), shares.start(self.rank + 1))

    def cut(self, rows: int, whose: str = "the split") -> Cuts:
        """Cut rows into batches, or raise if a global one would leave a rank without any."""
        if not self.shared_by:
            return fill(rows, self.batch_size)
        # A short last step evens out with the one before, however many ranks there are now.
        steps = fill(rows, self.batch_size, _SHORTEST_STEP)
        if (least := min(size for _, size in steps.runs)) < self.shared_by:
            raise UsageError(
                f"The last step of {whose} has {least:,} of its {rows:,} {self.items}, too few for "
                f"{self.shared_by} ranks. Use a world_size of at most {least:,}, another "
                "global_batch_size, or drop_remainder=True."
            )
        return steps

    def too_few(self, rows: int) -> UsageError:
        """Return the error for rows that can't give every rank as many batches."""
        ranks = f" for each of {self.world_size} ranks" if self.world_size > 1 else ""
        if self.drop_remainder:
            option = "global_batch_size" if self.shared_by else "batch_size"
            return UsageError(
                f"These {rows:,} {self.items} fill no batch of {self.batch_size:,}{ranks}. "
                f"Choose a smaller {option}, or leave drop_remainder off."
            )
        return UsageError(
            f"These {rows:,} {self.items} can't make as many batches of up to "
            f"{self.batch_size:,}{ranks}: one would be empty. Choose a larger batch_size, fewer "
            "ranks, or drop_remainder=True."
        )


class Order(Protocol):
    """One rank's batches, as the numbers of rows in their split."""

    @property
    def left_out(self) -> int:
        """How many rows `drop_remainder` keeps out of an epoch, for all ranks together."""

    def __len__(self) -> int:
        """Return the number of batches in an epoch, which is the same for every rank."""

    def rows(self, index: int, epoch: int) -> Array:
        """Return a batch's rows, or those of each of its windows.

        The result depends on no earlier call, from any thread.
        """


def rows_of_each(order: Order, stretch: range, epoch: int) -> list[Array]:
    """Return `rows` of each of some consecutive batches. An order may know a quicker way."""
    if quicker := getattr(order, "rows_of_each", None):
        return list(quicker(stretch, epoch))
    return [order.rows(index, epoch) for index in stretch]


def at_once(convert: Callable[[Array], Array], batches: list[Array]) -> list[Array]:
    """Convert each number of some batches, in one call."""
    return _parts(convert(np.concatenate(batches)), accumulate(map(len, batches), initial=0))


def _parts(rows: Array, bounds: Iterable[int]) -> list[Array]:
    return [rows[start:stop] for start, stop in pairwise(bounds)]


@dataclass(frozen=True)
class ShareOfSteps:
    """A rank's part of each batch of an order of global batches."""

    steps: Order
    request: Request

    @property
    def left_out(self) -> int:
        return self.steps.left_out

    def __len__(self) -> int:
        return len(self.steps)

    def rows(self, index: int, epoch: int) -> Array:
        return self.placed_rows(range(index, index + 1), epoch)[0][1]

    def placed_rows(self, stretch: range, epoch: int) -> list[tuple[int, Array]]:
        """Return where in each global batch the rank's rows start, and those rows."""
        steps = rows_of_each(self.steps, stretch, epoch)
        shares = (self.request.share(len(rows)) for rows in steps)
        return [(share.start, rows[share]) for rows, share in zip(steps, shares, strict=True)]


class _ShuffledRecords(NamedTuple):
    """An epoch's records in their order, and where each starts among the epoch's rows."""

    epoch: int
    numbers: Array
    starts: Array


class AllRows:
    """Each epoch lines all rows up. Ranks take a stretch each, and cut it into batches.

    Where a record holds many rows, shuffling moves whole records and the rows within each, so
    that a record is read once. `planned` cuts all the rows into the batches of the build.
    """

    def __init__(self, planned: Cuts, records_are_batches: bool, request: Request) -> None:
        self._request, self._rows = request, planned.rows
        self._first_rows = planned.edges() if records_are_batches else None
        self._latest: _ShuffledRecords | None = None

        size, ranks = request.batch_size, request.world_size
        self.left_out = self._rows % (size * ranks) if request.drop_remainder else 0
        shares = even(self._rows - self.left_out, ranks)
        if len(shares) < ranks:
            raise request.too_few(self._rows)
        batch_count = -(-shares.largest // size)
        if shares.rows // ranks < batch_count:  # the smallest share has no row for some batch
            raise request.too_few(self._rows)

        self._share_start = shares.start(request.rank)
        share = shares.start(request.rank + 1) - self._share_start
        self._as_planned = request.keeps_planned_batches
        self._batches: Cuts
        if self._as_planned:
            self._batches = planned
        elif ranks == 1:
            self._batches = request.cut(share)
        else:
            self._batches = even(share, batch_count)

    def __len__(self) -> int:
        return len(self._batches)

    def rows(self, index: int, epoch: int) -> Array:
        return self.rows_of_each(range(index, index + 1), epoch)[0]

    def rows_of_each(self, stretch: range, epoch: int) -> list[Array]:
        request, first_rows = self._request, self._first_rows
        if request.shuffle and first_rows is not None and self._as_planned:
            # Each batch is one record, of whatever size.
            starts = self._shuffled_records(first_rows, epoch).starts
            bounds = starts[stretch.start : stretch.stop + 1].tolist()
        else:
            numbers = range(stretch.start, stretch.stop + 1)
            bounds = [self._share_start + self._batches.start(index) for index in numbers]
        start, stop = bounds[0], bounds[-1]
        if not request.shuffle:
            rows = np.arange(start, stop)
        elif first_rows is None:
            rows = shuffled(start, stop, self._rows, request.seed, ROWS, epoch)
        else:
            rows = self._through_records(first_rows, start, stop, epoch)
        return _parts(rows, (bound - start for bound in bounds))

    def _through_records(self, first_rows: Array, start: int, stop: int, epoch: int) -> Array:
        """Return a part of the epoch's rows, where whole records and their rows are shuffled."""
        seed, (_, records, starts) = self._request.seed, self._shuffled_records(first_rows, epoch)
        low, high = starts.searchsorted(start, "right") - 1, starts.searchsorted(stop)
        records, starts = records[low:high], starts[low : high + 1]
        sizes = starts[1:] - starts[:-1]
        if len(records) >= _MANY_RECORDS and sizes.max() <= _LONGEST_IN_MEMORY:
            rows = np.arange(starts[0], starts[-1]) + (first_rows[records] - starts[:-1]).repeat(
                sizes
            )
            streams = generators(records, seed, ROWS, epoch)
            for own, rng in zip(_parts(rows, (starts - starts[0]).tolist()), streams, strict=True):
                rng.shuffle(own)
            return rows[start - starts[0] : stop - starts[0]]
        within = []
        for record, (first, end) in zip(records.tolist(), pairwise(starts.tolist()), strict=True):
            wanted = max(start, first) - first, min(stop, end) - first
            within.append(shuffled(*wanted, end - first, seed, ROWS, epoch, record))
        return np.concatenate(within) + first_rows[records].repeat(list(map(len, within)))

    def _shuffled_records(self, first_rows: Array, epoch: int) -> _ShuffledRecords:
        latest = self._latest  # read once: another thread may be in another epoch
        if latest is None or latest.epoch != epoch:
            sizes = np.diff(first_rows)
            numbers = generator(self._request.seed, BATCHES, epoch).permutation(len(sizes))
            self._latest = latest = _ShuffledRecords(epoch, numbers, offsets_of(sizes[numbers]))
        return latest
