"""Samplers choose each batch's rows by group, by weight or in windows, for `daskshard.load`.

A dataset has groups where its job names a field in ``Batches(group_by=...)``. With
`global_batch_size`, a sampler's batches are the global ones, which the ranks share.
"""

from __future__ import annotations

import heapq
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.cuts import Cuts, even
from daskshard.core.declarations import Count, OneOrMore, declaration
from daskshard.core.wording import listing
from daskshard.errors import UsageError, warn
from daskshard.loading.dataset import Dataset
from daskshard.loading.fractions import InSample, Sample
from daskshard.loading.orders import (
    BATCHES,
    DRAWS,
    ROWS,
    AllRows,
    Order,
    Request,
    shuffled,
)
from daskshard.loading.runs import find_runs
from daskshard.loading.seeding import generator
from daskshard.loading.weights import WeightedDraws, read_weights
from daskshard.loading.windows import WindowOrder

__all__ = ["ByGroup", "RandomGroups", "Weighted", "Windows"]

_MANY_RECORDS = 16  # for one batch to read


class Sampler(ABC):
    """A way to choose each batch's rows. `load` takes any subclass."""

    @abstractmethod
    def _order(self, dataset: Dataset, split: str, request: Request) -> Order:
        """Return one rank's batches, or raise `UsageError` if this split can't give them."""


def choose_order(sampler: Sampler | None, dataset: Dataset, split: str, request: Request) -> Order:
    """Return a sampler's order. Without one, all rows come once: in groups, unless shuffled."""
    if sampler is None and dataset.group_by and not request.shuffle:
        sampler = ByGroup()
    if sampler is None:
        stored, in_batches = dataset.splits[split], dataset.format.layout == "batches"
        sample = Sample.of(stored.rows, request)
        planned = stored.batches if in_batches or sample.is_all else even(stored.rows, 1)
        return InSample(AllRows(sample.within(planned), in_batches, request), sample)
    return sampler._order(dataset, split, request)


@declaration
class ByGroup(Sampler):
    """Give every row once an epoch, in batches that each hold one group.

    Groups and their rows come in their stored order, as they do without a sampler. With
    ``shuffle=True``, each epoch shuffles the rows within every group, and then the batches.

    Examples
    --------
    >>> import tempfile, daskshard, pandas
    >>> folder = tempfile.mkdtemp()
    >>> pandas.DataFrame({"day": [1, 1, 1, 2, 2]}).to_parquet(f"{folder}/days.parquet")
    >>> source = daskshard.sources.Parquet(f"{folder}/days.parquet")
    >>> job = daskshard.Job(source, batches=daskshard.Batches(2, group_by="day"))
    >>> _ = daskshard.build(job, f"{folder}/out", quiet=True)
    >>> loader = daskshard.load(f"{folder}/out", sampler=ByGroup(), shuffle=True)
    >>> sorted(batch["day"].tolist() for batch in loader)
    [[1], [1, 1], [2, 2]]
    """

    def _order(self, dataset: Dataset, split: str, request: Request) -> Order:
        sample = Sample.of(dataset.splits[split].rows, request)
        groups = _groups_of(dataset, split, sample)
        return InSample(_WithinGroups([group for group in groups if len(group)], request), sample)


@declaration
class RandomGroups(Sampler):
    """Each batch draws a few distinct groups, then rows from them with replacement.

    Groups are equally likely, whatever their size, and share the batch evenly. Every batch has
    exactly `batch_size` rows. Each epoch and rank has draws of its own.

    Parameters
    ----------
    groups_per_batch
        Distinct groups in a batch.
    n_batches
        Batches in an epoch, for each rank.
    must_include
        Groups that are in every batch, by their value. -1 is the group with the highest value,
        -2 the one before, and so on.

    Examples
    --------
    >>> import tempfile, daskshard, pandas
    >>> folder = tempfile.mkdtemp()
    >>> pandas.DataFrame({"day": [1, 1, 2, 2, 3]}).to_parquet(f"{folder}/days.parquet")
    >>> source = daskshard.sources.Parquet(f"{folder}/days.parquet")
    >>> job = daskshard.Job(source, batches=daskshard.Batches(4, group_by="day"))
    >>> _ = daskshard.build(job, f"{folder}/out", quiet=True)
    >>> sampler = RandomGroups(2, n_batches=50, must_include=[-1])
    >>> loader = daskshard.load(f"{folder}/out", sampler=sampler)
    >>> len(loader), sorted({tuple(batch["day"].tolist()) for batch in loader})
    (50, [(3, 3, 1, 1), (3, 3, 2, 2)])
    """

    groups_per_batch: Count
    n_batches: Count
    _: KW_ONLY
    must_include: Annotated[tuple[int, ...], OneOrMore] = ()

    def _order(self, dataset: Dataset, split: str, request: Request) -> Order:
        sample = Sample.of(dataset.splits[split].rows, request)
        groups = _groups_of(dataset, split, sample)
        required = self._required_values(sorted(group.value for group in groups))
        groups = [group for group in groups if len(group)]
        if absent := sorted(required.difference(group.value for group in groups)):
            raise UsageError(
                f"must_include names {listing(absent)}, of which fraction={request.fraction:g} "
                "takes no row. Choose a larger fraction."
            )
        if not len(required) <= self.groups_per_batch <= min(len(groups), request.batch_size):
            raise UsageError(
                f"groups_per_batch is {self.groups_per_batch}, but it must be at least the number "
                f"of groups in must_include ({len(required)}), and at most both the number of "
                f"groups in this split ({len(groups):,}) and the batch size "
                f"({request.batch_size:,})."
            )
        draws = _Draws(
            required=[group for group in groups if group.value in required],
            others=[group for group in groups if group.value not in required],
            others_per_batch=self.groups_per_batch - len(required),
            batch_count=self.n_batches,
            request=request,
        )
        return InSample(draws, sample)

    def _required_values(self, values: list[int]) -> set[int]:
        """Return those of the groups' sorted values that `must_include` names."""
        required = {
            values[named] if -len(values) <= named < 0 else named for named in self.must_include
        }
        if unknown := sorted(required.difference(values)):
            raise UsageError(
                f"must_include names {listing(unknown)}, but this split's {len(values):,} groups "
                f"are {listing(values)}."
            )
        return required


@declaration
class Weighted(Sampler):
    """Each batch draws its rows with replacement, in proportion to a field.

    Every batch has exactly `batch_size` rows. Each epoch and rank has draws of its own. Don't give
    the same weights to the loss as well, which would count them twice.

    Parameters
    ----------
    field
        One number a row, finite and not negative. A row whose weight is 0 never comes.
    n_batches
        Batches in an epoch, for each rank. By default, as many as an epoch has without a sampler.

    Examples
    --------
    >>> import tempfile, daskshard, pandas
    >>> folder = tempfile.mkdtemp()
    >>> table = pandas.DataFrame({"label": [0, 0, 0, 1, 2], "weight": [1, 1, 1, 3, 0]})
    >>> table.to_parquet(f"{folder}/labels.parquet")
    >>> job = daskshard.Job(daskshard.sources.Parquet(f"{folder}/labels.parquet"))
    >>> _ = daskshard.build(job, f"{folder}/out", quiet=True)
    >>> loader = daskshard.load(f"{folder}/out", batch_size=10_000, sampler=Weighted("weight"))
    >>> (np.bincount(loader[0]["label"], minlength=3) / 10_000).round(1).tolist()
    [0.5, 0.5, 0.0]
    """

    field: str
    n_batches: Count | None = None

    def _order(self, dataset: Dataset, split: str, request: Request) -> Order:
        stored, weights = dataset.splits[split], read_weights(dataset, split, self.field)
        sample = Sample.of(stored.rows, request)
        if not sample.is_all:
            weights = weights[sample.rows(np.arange(sample.count))]
        if not weights.any():
            raise UsageError(
                f"The weight {self.field!r} is 0 in every row that fraction={request.fraction:g} "
                "takes, so none can be drawn. Choose a larger fraction."
            )
        records = min(-(-request.batch_size // (request.shared_by or 1)), len(stored.batches))
        if dataset.format.layout == "batches" and records > _MANY_RECORDS:
            warn(
                f"Weighted is slow on {dataset.folder}: each batch reads up to {records:,} whole "
                'records to draw its rows. Build with Layout("rows"), or leave the sampler out and '
                f"give the loss the weights, as in to_keras(x, y, weight={self.field!r})."
            )
        batch_count = self.n_batches or _plain_length(stored.batches, sample.count, request)
        return InSample(WeightedDraws(weights, batch_count, request), sample)


@declaration
class Windows(Sampler):
    """Cut a series into windows of consecutive rows, and give each window once an epoch.

    Each field gets the shape (windows, length, ...), and a batch has `batch_size` windows. No
    window crosses into another split, input series or group of `group_by`, or over a dropped row.
    Build the dataset without `shuffle`, and with a split that keeps consecutive rows together.

    Parameters
    ----------
    length
        Rows in a window.
    stride
        The distance, in rows, from the start of one window to the start of the next.
    step
        The distance between the rows of a window. With 2, a window takes every second row.
    along
        The field that holds each row's time or counter. No window crosses a gap in it. Where it
        goes on evenly from one file to the next, so do the windows, unless the files' path fields
        differ.

    Examples
    --------
    >>> import tempfile, daskshard, pandas
    >>> folder = tempfile.mkdtemp()
    >>> pandas.DataFrame({"day": [1, 2, 3, 4, 7, 8, 9]}).to_parquet(f"{folder}/days.parquet")
    >>> job = daskshard.Job(daskshard.sources.Parquet(f"{folder}/days.parquet"))
    >>> _ = daskshard.build(job, f"{folder}/out", quiet=True)
    >>> daskshard.load(f"{folder}/out", sampler=Windows(3, along="day"))[0]["day"].tolist()
    [[1, 2, 3], [2, 3, 4], [7, 8, 9]]
    """

    length: Count
    stride: Count = 1
    _: KW_ONLY
    step: Count = 1
    along: str | None = None

    def _order(self, dataset: Dataset, split: str, request: Request) -> Order:
        runs = find_runs(dataset, split, self.along)
        return WindowOrder(
            dataset, split, request, runs, length=self.length, stride=self.stride, step=self.step
        )


def _plain_length(planned: Cuts, rows: int, request: Request) -> int:
    """Return the length of `AllRows`, or the nearest to it where that has too few rows."""
    if request.keeps_planned_batches:
        return len(planned)
    full, rest = divmod(rows, request.batch_size * request.world_size)
    return max(full, 1) if request.drop_remainder or not rest else full + 1


@dataclass(frozen=True, eq=False)
class _Group:
    """The rows that share a value, as runs of consecutive rows."""

    value: int
    starts: Array  # where each run begins in the split
    offsets: Array  # where each run begins in the group, and where the last one ends

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def rows(self, members: Array) -> Array:
        """Turn numbers within the group into numbers within the split."""
        runs = self.offsets.searchsorted(members, "right") - 1
        return np.asarray(self.starts[runs] + members - self.offsets[runs])


def _groups_of(dataset: Dataset, split: str, sample: Sample) -> list[_Group]:
    """Return a split's groups in the order in which they first come, as numbers in the sample.

    A group may have no row there.
    """
    if not dataset.group_by:
        raise UsageError(
            f"{dataset.folder} has no groups to sample by. Build it with Batches(group_by=FIELD)."
        )
    values, lengths = dataset.group_runs(split)
    edges = sample.before(offsets_of(lengths))
    starts, lengths = edges[:-1], np.diff(edges)
    order = np.argsort(values, kind="stable")
    in_order = values[order]
    runs_by_group = np.split(order, np.flatnonzero(in_order[1:] != in_order[:-1]) + 1)
    return [
        _Group(int(values[runs[0]]), starts[runs], offsets_of(lengths[runs]))
        for runs in sorted(runs_by_group, key=lambda runs: runs[0])
    ]


class _WithinGroups:
    """The order of `ByGroup`. Ranks take a stretch each of the list of all batches."""

    def __init__(self, groups: list[_Group], request: Request) -> None:
        self._groups, self._request = groups, request
        size, ranks, rows = request.batch_size, request.world_size, sum(map(len, groups))
        if request.drop_remainder:
            cuts = [Cuts.of([(len(group) // size, size)]) for group in groups]
        else:
            cuts = [request.cut(len(group), f"group {group.value}") for group in groups]
            _cut_finer(cuts, -sum(map(len, cuts)) % ranks)  # so that ranks get as many each
        batches = [
            (number, start, stop) for number, parts in enumerate(cuts) for start, stop in parts
        ]
        self._batches = np.array(batches)
        self._count, spare = divmod(len(batches), ranks)
        if not self._count or (spare and not request.drop_remainder):
            raise request.too_few(rows)
        self.left_out = rows - self._count * ranks * size if request.drop_remainder else 0

    def __len__(self) -> int:
        return self._count

    def rows(self, index: int, epoch: int) -> Array:
        request = self._request
        place = request.rank * self._count + index
        if request.shuffle:
            place = shuffled(place, place + 1, len(self._batches), request.seed, BATCHES, epoch)[0]
        number, start, stop = self._batches[place].tolist()
        group: _Group = self._groups[number]
        if not request.shuffle:
            return group.rows(np.arange(start, stop))
        return group.rows(shuffled(start, stop, len(group), request.seed, ROWS, epoch, number))


def _cut_finer(cuts: list[Cuts], more: int) -> None:
    """Make `more` batches in place, each time in the group whose batches are then the largest."""
    largest = [(-parts.rows / len(parts), number) for number, parts in enumerate(cuts)]
    heapq.heapify(largest)
    for _ in range(more):
        _, number = largest[0]
        cuts[number] = parts = even(cuts[number].rows, len(cuts[number]) + 1)
        heapq.heapreplace(largest, (-parts.rows / len(parts), number))


@dataclass(frozen=True, eq=False)
class _Draws:
    """The order of `RandomGroups`."""

    required: list[_Group]
    others: list[_Group]
    others_per_batch: int
    batch_count: int
    request: Request

    @property
    def left_out(self) -> int:
        return 0

    def __len__(self) -> int:
        return self.batch_count

    def rows(self, index: int, epoch: int) -> Array:
        rng = generator(self.request.seed, DRAWS, epoch, index, self.request.rank)
        drawn = rng.choice(len(self.others), self.others_per_batch, replace=False)
        groups = self.required + [self.others[number] for number in drawn]
        share, rest = divmod(self.request.batch_size, len(groups))
        sizes = np.where(rng.permutation(len(groups)) < rest, share + 1, share)
        parts = [
            group.rows(rng.integers(len(group), size=size))
            for group, size in zip(groups, sizes, strict=True)
        ]
        return np.concatenate(parts)
