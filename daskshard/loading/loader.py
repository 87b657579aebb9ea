"""`load`, and the `Loader` that it gives."""

from __future__ import annotations

import html
import operator
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from daskshard.core.batch import Array
from daskshard.core.schema import Field
from daskshard.core.storage.urls import PathLike
from daskshard.core.wording import printable
from daskshard.errors import UsageError, warn
from daskshard.loading import orders
from daskshard.loading.dataset import Dataset, open_dataset
from daskshard.loading.prefetch import Arrays, Prefetcher
from daskshard.loading.reading import Reader
from daskshard.samplers import ByGroup, RandomGroups
from daskshard.transforms._calls import Call, Transform

__all__ = ["Loader", "load"]


def load(
    path: PathLike,
    split: str | None = None,
    *,
    batch_size: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    transforms: Iterable[Transform] | Transform = (),
    sampler: ByGroup | RandomGroups | None = None,
    rank: int = 0,
    world_size: int = 1,
    drop_remainder: bool = False,
) -> Loader:
    """Open one split of a dataset, as batches of NumPy arrays.

    Parameters
    ----------
    path
        The folder or URL that a build, or the Smart Pixels generator, wrote.
    split
        May be left out where there is one.
    batch_size
        By default, the batches that the dataset was planned for.
    shuffle
        Give each epoch an order of its own.
    seed
        With the epoch, decides the order, a sampler's draws and the transforms' randomness.
    transforms
        Applied to each batch in turn: those of `daskshard.transforms`, or functions
        ``(batch)`` or ``(batch, rng)`` that return the batch.
    sampler
        From `daskshard.samplers`.
    rank, world_size
        This process's number, and how many share the rows. All get as many batches.
    drop_remainder
        Give full batches only. A warning says how many rows that leaves out of an epoch.

    Examples
    --------
    >>> import tempfile, daskshard, pandas
    >>> folder = tempfile.mkdtemp()
    >>> pandas.DataFrame({"fare": range(10)}).to_parquet(f"{folder}/trips.parquet")
    >>> job = daskshard.recipes.auto(f"{folder}/trips.parquet", batch_size=4)
    >>> _ = daskshard.build(job, f"{folder}/out", quiet=True)
    >>> loader = load(f"{folder}/out")
    >>> len(loader), loader[0]["fare"].tolist()
    (3, [0, 1, 2, 3])
    >>> loader = load(f"{folder}/out", batch_size=5, shuffle=True)
    >>> for epoch in range(2):
    ...     loader.set_epoch(epoch)
    ...     print(sum(batch["fare"].sum() for batch in loader))
    45
    45
    """
    world_size = _whole("world_size", world_size, 1)
    rank, seed = _whole("rank", rank, 0, world_size - 1), _whole("seed", seed, 0)
    size = None if batch_size is None else _whole("batch_size", batch_size, 1)
    if not isinstance(sampler, ByGroup | RandomGroups | None):
        raise UsageError(f"sampler must be one of daskshard.samplers, not {sampler!r}.")
    dataset = open_dataset(path)
    split = dataset.split_named(split)
    dataset.check_sizes(split)
    stored = dataset.splits[split]
    request = orders.Request(
        batch_size=size or stored.batch_size,
        planned=size is None,
        shuffle=bool(shuffle),
        seed=seed,
        rank=rank,
        world_size=world_size,
        drop_remainder=bool(drop_remainder),
    )
    if sampler and not dataset.group_by:
        raise UsageError(
            f"{dataset.folder} has no groups to sample by. Build it with Batches(group_by=FIELD)."
        )
    if sampler or (dataset.group_by and not shuffle):
        order = (sampler or ByGroup())._order(orders.groups_of(stored), request)
    else:
        order = orders.AllRows(stored, dataset.format.layout == "batches", request)
    if order.waiting:
        others = "each epoch leaves out others" if shuffle else "without shuffle, always the same"
        warn(f"drop_remainder leaves {order.waiting:,} of {stored.rows:,} rows waiting ({others}).")
    listed = [transforms] if callable(transforms) else list(transforms)
    return Loader(dataset, split, request, order, listed)


def _whole(name: str, value: Any, least: int, most: int | None = None) -> int:
    whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        span = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise UsageError(f"{name} must be a whole number {span}, not {value!r}.")
    return operator.index(value)


@dataclass(frozen=True)
class _Local:
    """Threads, locks and buffers, which neither a fork nor a pickle can take along."""

    process: int
    reader: Reader
    prefetcher: Prefetcher


class Loader:
    """The batches of one split, as dicts of NumPy arrays. `load` makes it.

    It has a length, and can be indexed and iterated. A batch depends on the arguments of `load`,
    the epoch and its index alone. Its arrays are yours to keep and to change.

    Attributes
    ----------
    fields
        Each field's `dtype` and the `shape` of a row, before any transform.
    rows
        The rows of the split, of all ranks together.
    batch_size
        The most rows in a batch.

    See Also
    --------
    load : Has an example.
    """

    def __init__(
        self,
        dataset: Dataset,
        split: str,
        request: orders.Request,
        order: orders.Order,
        transforms: list[Transform],
    ) -> None:
        self._dataset, self._split, self._request, self._order = dataset, split, request, order
        self.rows, self.batch_size = dataset.splits[split].rows, request.batch_size
        self.fields: dict[str, Field] = {}
        lengths = {}
        for name, field in dataset.format.fields.items():
            self.fields[name] = replace(field, sparse=False)
            if field.ragged and dataset.format.gives_lengths(name):
                lengths[name] = dataset.format.length_name(name)
                self.fields[lengths[name]] = Field("int32")
        self._transforms = [Call.of(transform, lengths) for transform in transforms]
        self._epoch = 0
        self._local: _Local | None = None

    @property
    def epoch(self) -> int:
        """The epoch that indexing and iteration give. Only `set_epoch` changes it."""
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Pick the epoch, which decides the order and all randomness."""
        self._epoch = _whole("epoch", epoch, 0)

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: int) -> Arrays:
        return self._here().prefetcher.get(self.batch, self._index(index), self._epoch, len(self))

    def __iter__(self) -> Iterator[Arrays]:
        return self.iterate()

    def iterate(self, start: int = 0, epoch: int | None = None) -> Iterator[Arrays]:
        """An epoch's batches from number `start` on, made in the background."""
        epoch = self._epoch if epoch is None else _whole("epoch", epoch, 0)
        return self._iterate(_whole("start", start, 0, len(self)), epoch)

    def _iterate(self, start: int, epoch: int) -> Iterator[Arrays]:
        local, prefetcher = self._here(), Prefetcher(start)
        try:
            for index in range(start, len(self)):
                if local is not self._here():  # forked in the middle of an epoch
                    local, prefetcher = self._here(), Prefetcher(index)
                yield prefetcher.get(self.batch, index, epoch, len(self))
        finally:
            if local.process == os.getpid():
                prefetcher.close()

    def batch(self, index: int, epoch: int) -> Arrays:
        """One batch of any epoch, made now, in this thread."""
        index, epoch, request = self._index(index), _whole("epoch", epoch, 0), self._request
        batch = self._here().reader.read(self._order.rows(index, epoch))
        for position, transform in enumerate(self._transforms):
            key = orders.TRANSFORMS, epoch, index, request.rank, position
            batch = transform(batch, orders.generator(request.seed, *key))
        return batch

    def restore(self, name: str, values: Any) -> Array:
        """Bring rows of a scaled field, or a model's predictions of it, back to physical units."""
        from daskshard.steps import steps_from_data
        from daskshard.steps.pipeline import Pipeline

        if hasattr(values, "detach"):  # PyTorch's, which may track gradients or be on a GPU
            values = values.detach().cpu()
        steps = steps_from_data(self._dataset.steps, str(self._dataset.description.file))
        return Pipeline(steps=steps).restore(self._dataset.input_fields, name, values)

    def to_keras(self, x: Any = None, y: Any = None) -> Any:
        """A dataset for Keras' `fit`. `x` and `y` are each a field's name, or several."""
        from daskshard.loading.adapters import frameworks as adapters

        return adapters.to_keras(self, x, y)

    def to_tensorflow(self, x: Any = None, y: Any = None) -> Any:
        """A `tf.data.Dataset` of batches. `x` and `y` are each a field's name, or several."""
        from daskshard.loading.adapters import frameworks as adapters

        return adapters.to_tensorflow(self, x, y)

    def to_torch(self, x: Any = None, y: Any = None) -> Any:
        """A PyTorch dataset of batches. `x` and `y` are each a field's name, or several."""
        from daskshard.loading.adapters import frameworks as adapters

        return adapters.to_torch(self, x, y)

    def _index(self, index: int) -> int:
        if not hasattr(index, "__index__"):
            raise TypeError(f"A loader takes a batch's number, as in loader[0], not {index!r}.")
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no batch {index}: the loader has {len(self):,}.")
        return operator.index(index) % len(self)

    def _here(self) -> _Local:
        local = self._local
        if local is None or local.process != os.getpid():
            reader = Reader(self._dataset, self._split)
            self._local = local = _Local(os.getpid(), reader, Prefetcher())
        return local

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_local": None}

    def _summary(self) -> str:
        request = self._request
        facts = [f"{self.rows:,} rows", f"{len(self):,} batches of up to {self.batch_size:,}"]
        facts += [f"rank {request.rank} of {request.world_size}"] * (request.world_size > 1)
        facts += [f"{self._order.waiting:,} rows waiting"] * bool(self._order.waiting)
        facts += ["shuffled"] * request.shuffle + [f"epoch {self._epoch}"]
        return f"Loader of {self._dataset.folder}, split {self._split}: {', '.join(facts)}"

    def __repr__(self) -> str:
        lines = [f"  {name}: {field}" for name, field in self.fields.items()]
        return printable("\n".join([self._summary(), *lines]))

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><td>{html.escape(name)}</td><td>{html.escape(str(field))}</td></tr>"
            for name, field in self.fields.items()
        )
        head = "<tr><th>field</th><th>type of a row</th></tr>"
        return f"<p>{html.escape(self._summary())}</p><table>{head}{rows}</table>"
