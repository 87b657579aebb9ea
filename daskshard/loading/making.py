"""Making any batch of any epoch: its rows are chosen, read and transformed."""

from __future__ import annotations

import numpy as np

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
    generator,
)
from daskshard.loading.prefetch import Arrays
from daskshard.loading.reading import Reader
from daskshard.loading.runs import GapWatch
from daskshard.loading.windows import WindowOrder
from daskshard.samplers import Sampler, Windows, choose_order
from daskshard.transforms._base import Known, Transform
from daskshard.transforms._calls import BatchFunction, calls_of
from daskshard.transforms._streams import StepGenerator


class BatchMaker:
    """One rank's batches. It can be pickled, and each process brings a reader of its own.

    Attributes
    ----------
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

    def new_reader(self) -> Reader:
        hints = {"overlapping": bool(self.window), "sampled": self.request.fraction < 1}
        return Reader(self.dataset, self.split, self._features, **hints)

    def make(self, reader: Reader, index: int, epoch: int) -> Arrays:
        if isinstance(self.order, ShareOfSteps):
            place, rows = self.order.placed_rows(index, epoch)
        else:
            place, rows = 0, self.order.rows(index, epoch)
        batch, request = reader.read(rows), self.request
        if self._gaps:
            self._gaps.look_at(batch)
        for position, call in enumerate(self.transforms):
            rng = generator(request.seed, TRANSFORMS, epoch, index, request.rank, position)
            if request.shared_by and isinstance(call.function, Transform):
                key = STEP_TRANSFORMS, epoch, index, position
                rng = StepGenerator(rng, np.random.SeedSequence(request.seed, spawn_key=key), place)
            batch = call(batch, rng)
        return batch
