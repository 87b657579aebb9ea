"""Making any batch of any epoch: its rows are chosen, read and transformed."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from daskshard.core.batch import Array
from daskshard.errors import DaskshardError
from daskshard.format.layout import Feature
from daskshard.loading.dataset import Dataset
from daskshard.loading.fields import lengths_names, loaded_types
from daskshard.loading.fractions import Sample
from daskshard.loading.orders import (
    STEP_TRANSFORMS,
    TRANSFORMS,
    Order,
    Request,
    ShareOfSteps,
    rows_of_each,
)
from daskshard.loading.pace import Pace, decoded_bytes, remote_pace
from daskshard.loading.prefetch import Arrays, Coming
from daskshard.loading.reading import Reader
from daskshard.loading.runs import GapWatch
from daskshard.loading.seeding import generator
from daskshard.loading.stored import OverLimit
from daskshard.loading.windows import WindowOrder
from daskshard.samplers import Sampler, Windows, choose_order
from daskshard.transforms._base import Known, Transform
from daskshard.transforms._calls import BatchFunction, calls_of
from daskshard.transforms._streams import StepGenerator

_STRETCH_BYTES = 2**20  # small batches are read together up to this size, which stays in the cache
_SHORTEST_STRETCH = 8  # larger batches gain too little for the further copies and memory
_BYTES_FOR_A_ROW = 24  # the numbers that place it


class BatchMaker:
    """One rank's batches. It can be pickled, and each process brings a reader of its own.

    Attributes
    ----------
    batches, longest_stretch
        How many batches an epoch has, and how many of them are small enough to be handled as one.
    pace
        How they are read ahead.
    count, items
        How many items the batches of all ranks are made from, and the word for them.
    window
        The axis that windows add to each field, if any.
    fields, known
        The types of the fields as they are read, and what is known of them after the transforms.
    """

    def __init__(
        self,
        dataset: Dataset,
        split: str,
        features: list[Feature],
        request: Request,
        sampler: Sampler | None,
        transforms: list[BatchFunction],
    ) -> None:
        self.dataset, self.split, self._features = dataset, split, features
        self.request, self.sampler = request, sampler
        self.order: Order
        if request.shared_by:
            order = choose_order(sampler, dataset, split, request.for_whole_steps)
            self.order, share = ShareOfSteps(order, request), request.share(request.batch_size)
            self.batch_size = share.stop - share.start
        else:
            self.order = order = choose_order(sampler, dataset, split, request)
            self.batch_size = request.batch_size
        self.window: tuple[int, ...] = ()
        if isinstance(order, WindowOrder):
            self.count, self.items, self.window = order.count, "windows", (order.length,)
        else:
            self.count, self.items = Sample.of(dataset.splits[split].rows, request).count, "rows"
        unguided = isinstance(sampler, Windows) and sampler.along is None
        self._gaps = GapWatch(loaded_types(features, ())) if unguided else None
        self.fields = loaded_types(features, self.window)
        known = Known.of(self.fields, lengths_names(features), windows=bool(self.window))
        self.transforms, self.known = calls_of(transforms, known)
        self.batches, self.longest_stretch = len(self.order), self._longest_stretch()
        self.pace = self._pace()

    @property
    def _has_unknown_size(self) -> bool:
        """Whether nothing tells how large the rows are."""
        format = self.dataset.format
        fixed = all(field.fixed_size for field in format.fields.values())
        return format.compression == "gzip" and not fixed

    @property
    def _must_be_read_singly(self) -> bool:
        ragged = any(feature.field.ragged for feature in self._features)
        return self._has_unknown_size or (bool(self.window) and ragged)  # windows are padded first

    def _row_bytes(self) -> int:
        stored = max(shard.bytes // shard.rows for shard in self.dataset.splits[self.split].shards)
        return decoded_bytes(self.dataset.format, stored, 1)

    def _batch_bytes(self) -> int:
        return self.batch_size * math.prod(self.window) * (self._row_bytes() + _BYTES_FOR_A_ROW)

    def _longest_stretch(self) -> int:
        if self._must_be_read_singly:
            return 1
        longest = _STRETCH_BYTES // self._batch_bytes()
        if self.window:  # these are copied anyway, and neighbours share their records
            return max(1, longest)
        return longest if longest >= _SHORTEST_STRETCH else 1

    def _pace(self) -> Pace:
        if self.dataset.folder.local or self.dataset.copies:
            return Pace(self.longest_stretch, 2 * _STRETCH_BYTES)
        split, request = self.dataset.splits[self.split], self.request
        in_order = self.sampler is None and not request.shuffle and request.fraction == 1
        if in_order:  # neighbours in a shard take one request
            rows_a_request = float(max(shard.rows for shard in split.shards))
        elif self.dataset.format.layout == "batches" and (self.sampler is None or self.window):
            rows_a_request = max(1, split.batches.largest * request.fraction)
        else:
            rows_a_request = 1
        requests = self.batch_size / rows_a_request
        record_rows = split.batches.largest if self.dataset.format.layout == "batches" else 1
        return remote_pace(
            self._batch_bytes(),
            requests,
            singly=self._must_be_read_singly,
            record_bytes=record_rows * self._row_bytes(),
        )

    @property
    def has_transforms(self) -> bool:
        return bool(self.transforms)

    def new_reader(self) -> Reader:
        hints = {"overlapping": bool(self.window), "sampled": self.request.fraction < 1}
        return Reader(self.dataset, self.split, self._features, **hints)

    def make(self, reader: Reader, index: int, epoch: int) -> Arrays:
        """Make one batch."""
        ((place, rows),) = self._placed_rows(range(index, index + 1), epoch)
        return self._finish(partial(reader.read, rows), place, index, epoch)

    def read_stretch(self, reader: Reader, stretch: range, epoch: int) -> list[Coming] | None:
        """Read some batches together, and return the function that finishes each.

        Return None if they must be made singly: they are larger than the average suggests, or one
        has a fault, whose error must come with that batch and no sooner.
        """
        places, rows = zip(*self._placed_rows(stretch, epoch), strict=True)
        alone = self.pace.remote and len(stretch) == 1  # which can't be made any smaller
        try:
            parts = reader.read_together(list(rows), math.inf if alone else self.pace.most_bytes)
        except (DaskshardError, OverLimit):
            return None
        each = zip(parts, places, stretch, strict=True)
        return [partial(self._finish, part, place, index, epoch) for part, place, index in each]

    def _placed_rows(self, stretch: range, epoch: int) -> list[tuple[int, Array]]:
        """Return each batch's rows, after where they start in their global batch."""
        if stretch.step > 1:
            singles = (range(index, index + 1) for index in stretch)
            return [placed for own in singles for placed in self._placed_rows(own, epoch)]
        if isinstance(self.order, ShareOfSteps):
            return self.order.placed_rows(stretch, epoch)
        return [(0, rows) for rows in rows_of_each(self.order, stretch, epoch)]

    def _finish(self, read: Coming, place: int, index: int, epoch: int) -> Arrays:
        batch, request = read(), self.request
        if self._gaps:
            self._gaps.look_at(batch)
        for position, call in enumerate(self.transforms):
            rng = generator(request.seed, TRANSFORMS, epoch, index, request.rank, position)
            if request.shared_by and isinstance(call.function, Transform):
                key = STEP_TRANSFORMS, epoch, index, position
                rng = StepGenerator(rng, np.random.SeedSequence(request.seed, spawn_key=key), place)
            batch = call(batch, rng)
        return batch
