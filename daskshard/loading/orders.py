"""Which rows make up each batch of each epoch: arithmetic on row numbers, with no reading."""

from __future__ import annotations

import functools
import heapq
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.cuts import Cuts, even, fill
from daskshard.core.permutation import permute
from daskshard.errors import UsageError
from daskshard.format.manifest import StoredSplit
from daskshard.loading.reading import edges

# What a random stream is for. Each purpose has streams of its own.
ROWS, BATCHES, DRAWS, TRANSFORMS = range(4)
_LISTED = 2**20  # the longest permutation that is held in memory


def generator(seed: int, *key: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))


@functools.lru_cache(maxsize=4)
def _permutation(size: int, seed: int, *key: int) -> Array:
    return generator(seed, *key).permutation(size)


def _shuffled(start: int, stop: int, size: int, seed: int, *key: int) -> Array:
    """A stretch of one permutation of `range(size)`."""
    if size > _LISTED:
        return permute(np.arange(start, stop), size, seed, *key)
    return _permutation(size, seed, *key)[start:stop]


@dataclass(frozen=True)
class Request:
    """The arguments of `load` that decide the batches."""

    batch_size: int
    planned: bool
    shuffle: bool
    seed: int
    rank: int
    world_size: int
    drop_remainder: bool

    def too_few(self, rows: int) -> UsageError:
        ranks = f" for each of {self.world_size} ranks" * (self.world_size > 1)
        if self.drop_remainder:
            return UsageError(
                f"These {rows:,} rows fill no batch of {self.batch_size:,}{ranks}. "
                "Choose a smaller batch_size, or leave drop_remainder off."
            )
        return UsageError(
            f"These {rows:,} rows can't make as many batches of up to {self.batch_size:,}{ranks}: "
            "one would be empty. Choose a larger batch_size, fewer ranks, or drop_remainder=True."
        )


class Order(Protocol):
    """One rank's batches. `waiting` rows, of all ranks together, are in no batch of an epoch."""

    @property
    def waiting(self) -> int: ...

    def __len__(self) -> int: ...

    def rows(self, index: int, epoch: int) -> Array: ...


class AllRows:
    """Each epoch lines all rows up. Ranks take a stretch each, and cut it into batches.

    Where a record holds many rows, shuffling moves whole records and the rows within each, so
    that a record is read once.
    """

    def __init__(self, split: StoredSplit, batched: bool, request: Request) -> None:
        self._request, self._rows = request, split.rows
        self._records = edges(split.batches) if batched else None
        self._lined_up: tuple[int, Array, Array] | None = None
        size, ranks = request.batch_size, request.world_size
        self._whole_records = request.planned and ranks == 1 and not request.drop_remainder
        self.waiting = split.rows % (size * ranks) if request.drop_remainder else 0
        shares = even(split.rows - self.waiting, ranks)
        if len(shares) < ranks:
            raise request.too_few(split.rows)
        count = -(-shares.largest // size)
        if shares.runs[-1][1] < count:
            raise request.too_few(split.rows)
        self._first, share = (
            shares.start(request.rank),
            shares.between(request.rank, request.rank + 1),
        )
        self._cuts: Cuts = split.batches
        if not self._whole_records:
            self._cuts = fill(share.rows, size) if ranks == 1 else even(share.rows, count)

    def __len__(self) -> int:
        return len(self._cuts)

    def rows(self, index: int, epoch: int) -> Array:
        start, stop = (self._first + self._cuts.start(part) for part in (index, index + 1))
        seed = self._request.seed
        if not self._request.shuffle:
            return np.arange(start, stop)
        if self._records is None:
            return _shuffled(start, stop, self._rows, seed, ROWS, epoch)
        records, places = self._line_up(self._records, epoch)
        if self._whole_records:
            start, stop = places[index : index + 2].tolist()
        stretches = []
        for place in range(places.searchsorted(start, "right") - 1, places.searchsorted(stop)):
            record, (first, end) = int(records[place]), places[place : place + 2].tolist()
            stretch = max(start, first) - first, min(stop, end) - first
            within = _shuffled(*stretch, end - first, seed, ROWS, epoch, record)
            stretches.append(self._records[record] + within)
        return np.concatenate(stretches)

    def _line_up(self, first_rows: Array, epoch: int) -> tuple[Array, Array]:
        """An epoch's records, and where each starts among its rows."""
        known = self._lined_up
        if known is None or known[0] != epoch:
            records = generator(self._request.seed, BATCHES, epoch).permutation(len(first_rows) - 1)
            self._lined_up = known = epoch, records, offsets_of(np.diff(first_rows)[records])
        return known[1:]


@dataclass(frozen=True, eq=False)
class Group:
    """The rows that share a value: runs that begin at `starts`, and at `offsets` in the group."""

    value: int
    starts: Array
    offsets: Array

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def rows(self, members: Array) -> Array:
        runs = self.offsets.searchsorted(members, "right") - 1
        return np.asarray(self.starts[runs] + members - self.offsets[runs])


def groups_of(split: StoredSplit) -> list[Group]:
    """A split's groups, in the order in which they first come."""
    runs: dict[int, list[tuple[int, int]]] = {}
    start = 0
    for value, rows in (run for shard in split.shards for run in shard.groups):
        runs.setdefault(value, []).append((start, rows))
        start += rows
    tables = {value: np.array(found) for value, found in runs.items()}
    return [Group(value, table[:, 0], offsets_of(table[:, 1])) for value, table in tables.items()]


class WithinGroups:
    """Every row once, in batches of one group each."""

    def __init__(self, groups: list[Group], request: Request) -> None:
        self._groups, self._request = groups, request
        size, ranks, rows = request.batch_size, request.world_size, sum(map(len, groups))
        if request.drop_remainder:
            cuts = [Cuts.of([(len(group) // size, size)]) for group in groups]
        else:
            cuts = _shrunk([fill(len(group), size) for group in groups], ranks)
        batches = [(number, *part) for number, parts in enumerate(cuts) for part in parts]
        self._batches, self._count = np.array(batches), len(batches) // ranks
        if not self._count or (len(batches) % ranks and not request.drop_remainder):
            raise request.too_few(rows)
        self.waiting = rows - self._count * ranks * size if request.drop_remainder else 0

    def __len__(self) -> int:
        return self._count

    def rows(self, index: int, epoch: int) -> Array:
        request = self._request
        place = request.rank * self._count + index
        if request.shuffle:
            place = _shuffled(place, place + 1, len(self._batches), request.seed, BATCHES, epoch)[0]
        number, start, stop = self._batches[place].tolist()
        group: Group = self._groups[number]
        if not request.shuffle:
            return group.rows(np.arange(start, stop))
        return group.rows(_shuffled(start, stop, len(group), request.seed, ROWS, epoch, number))


def _shrunk(cuts: list[Cuts], ranks: int) -> list[Cuts]:
    """Cut the groups with the largest batches finer, until ranks can have as many each."""
    largest = [(-parts.rows / len(parts), number) for number, parts in enumerate(cuts)]
    heapq.heapify(largest)
    for _ in range(-sum(map(len, cuts)) % ranks):
        number = largest[0][1]
        cuts[number] = parts = even(cuts[number].rows, len(cuts[number]) + 1)
        heapq.heapreplace(largest, (-parts.rows / len(parts), number))
    return cuts


@dataclass(frozen=True, eq=False)
class Draws:
    """Each batch takes the `required` groups and `more` of the `others`, and draws their rows."""

    required: list[Group]
    others: list[Group]
    more: int
    count: int
    request: Request

    @property
    def waiting(self) -> int:
        return 0

    def __len__(self) -> int:
        return self.count

    def rows(self, index: int, epoch: int) -> Array:
        rng = generator(self.request.seed, DRAWS, epoch, index, self.request.rank)
        drawn = rng.choice(len(self.others), self.more, replace=False)
        groups = self.required + [self.others[number] for number in drawn]
        size, longer = divmod(self.request.batch_size, len(groups))
        sizes = size + (rng.permutation(len(groups)) < longer)
        return np.concatenate(
            [g.rows(rng.integers(len(g), size=n)) for g, n in zip(groups, sizes, strict=True)]
        )
