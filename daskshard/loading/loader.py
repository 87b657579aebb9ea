"""`load`, and the `Loader` that it gives."""

from __future__ import annotations

import functools
import operator
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.calls import checked_function, require_path, values_to_restore
from daskshard.core.optional import require
from daskshard.core.schema import Field
from daskshard.core.storage.urls import PathLike
from daskshard.core.wording import counted
from daskshard.errors import UsageError, warn
from daskshard.loading import restoring
from daskshard.loading.adapters.base import Selection
from daskshard.loading.arguments import checked_request
from daskshard.loading.cache import cache_folder
from daskshard.loading.dataset import open_dataset
from daskshard.loading.fields import as_html, as_text, chosen_features
from daskshard.loading.making import BatchMaker
from daskshard.loading.origins import Origins
from daskshard.loading.prefetch import Arrays, Prefetcher
from daskshard.loading.reading import Reader
from daskshard.samplers import Sampler, Weighted
from daskshard.transforms._calls import BatchFunction
from daskshard.transforms._numbers import whole_number

__all__ = ["Loader", "load"]


@checked_function()
def load(
    path: PathLike,
    split: str | Sequence[str] | None = None,
    *,
    batch_size: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    transforms: Iterable[BatchFunction] | BatchFunction = (),
    sampler: Sampler | None = None,
    rank: int = 0,
    world_size: int = 1,
    drop_remainder: bool = False,
    fields: Iterable[str] | str | None = None,
    fraction: float | None = None,
    cache: PathLike | None = None,
    global_batch_size: int | None = None,
) -> Loader:
    """Open one split of a dataset, or several as one, as batches of NumPy arrays.

    Parameters
    ----------
    path
        The dataset's folder or URL. A folder that `OptimizedDataGenerator` wrote works too.
    split
        The split's name, which you may leave out if the dataset has only one. A list of names
        loads those splits as one, in that order.
    batch_size
        The most rows in a batch. By default, you get the batches that the build planned. Where
        those must be cut anew, as for several ranks, it is the largest planned size.
    shuffle
        Put the rows in a new order in each epoch.
    seed
        With the epoch, decides the order, a sampler's draws and the transforms' randomness.
    transforms
        Applied to each batch in turn: those of `daskshard.transforms`, or functions
        ``(batch)`` or ``(batch, rng)`` that return the batch.
    sampler
        One of `daskshard.samplers`, to choose rows by group or by weight, or to cut windows.
    rank, world_size
        This process's number, counted from 0, and how many processes share the rows. Every
        process gets the same number of batches.
    drop_remainder
        Give full batches only. A warning says how many rows that leaves out of an epoch.
    fields
        The fields to load; by default, all. A ragged field comes with its lengths.
    fraction
        Take this share of the rows, at random. `seed` alone decides which, and a larger share
        contains a smaller one.
    cache
        A local folder that keeps a checked copy of each shard. Processes may share it.
    global_batch_size
        In place of `batch_size`: the rows of a step, which the ranks share. A step then has the
        same rows on any `world_size`.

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
    require_path("load: path", path, "the folder or URL that a build wrote")
    request = checked_request(
        batch_size=batch_size,
        global_batch_size=global_batch_size,
        fraction=fraction,
        shuffle=shuffle,
        seed=seed,
        rank=rank,
        world_size=world_size,
        drop_remainder=drop_remainder,
    )
    local = None if cache is None else cache_folder(cache)
    if not isinstance(sampler, Sampler | None):
        raise UsageError(
            f"sampler must be made from daskshard.samplers, as in ByGroup(), not {sampler!r}."
        )

    dataset, split = open_dataset(path).chosen(split)
    features = chosen_features(dataset, fields)
    if local is not None:
        dataset = dataset.cached(local)
    dataset.check_ready(split)
    request = replace(request, batch_size=request.batch_size or dataset.splits[split].batch_size)
    functions: Any = transforms
    if callable(functions) or not isinstance(functions, Iterable):
        functions = [functions]
    maker = BatchMaker(dataset, split, features, request, sampler, list(functions))
    if left_out := maker.order.left_out:
        items = maker.items
        which = f"Each epoch leaves out other {items}."
        if not shuffle:
            which = f"Without shuffle=True, they are always the same {items}."
        warn(
            f"drop_remainder leaves {left_out:,} of {maker.count:,} {items} out of each epoch, "
            f"because they fill no batch. {which}"
        )
    return Loader(maker)


@dataclass(frozen=True)
class _Local:
    """Threads, locks and buffers, which neither a fork nor a pickle can take along."""

    process: int
    reader: Reader
    prefetcher: Prefetcher
    in_turns: dict[int, Prefetcher] = field(default_factory=dict)  # by the number of processes


class Loader:
    """The batches of one split or several, as dicts of NumPy arrays. `load` makes it.

    It has a length, and can be indexed and iterated. A batch depends on the arguments of `load`,
    the epoch and its index alone. Its arrays are yours to keep and to change.

    Attributes
    ----------
    fields
        Each field's `dtype` and the `shape` of a row, before any transform.
    rows
        The rows of the splits, or of their `fraction`, of all ranks together.
    batch_size
        The most rows in a batch of this rank.

    Notes
    -----
    With `samplers.Windows`, these three attributes describe windows in place of rows.

    See Also
    --------
    load : Has an example.
    """

    def __init__(self, maker: BatchMaker) -> None:
        self._maker, self._dataset, self._request = maker, maker.dataset, maker.request
        self._order, self._known, self._window = maker.order, maker.known, maker.window
        self.rows, self.batch_size = maker.count, maker.batch_size
        self.fields: dict[str, Field] = maker.fields
        self._epoch = 0
        self._times_set = 0  # tells adapters of a `set_epoch`, even to the same number
        self._followers: list[weakref.ref[Any]] = []  # adapters that tell other processes
        self._local: _Local | None = None
        self._origins: Origins | None = None

    @property
    def epoch(self) -> int:
        """The epoch that indexing and iteration give. Only `set_epoch` changes it."""
        return self._epoch

    @checked_function()
    def set_epoch(self, epoch: int) -> None:
        """Pick the epoch, which decides the order and all randomness."""
        self._epoch = whole_number("epoch", epoch, 0)
        self._times_set += 1
        for reference in self._followers:
            if (follower := reference()) is not None:
                follower._share_epoch()

    def __len__(self) -> int:
        return self._maker.batches

    def __getitem__(self, index: int) -> Arrays:
        prefetcher = self._in_this_process().prefetcher
        return prefetcher.get(self._checked_index(index), self._epoch)

    def __iter__(self) -> Iterator[Arrays]:
        return self.iterate()

    @checked_function()
    def iterate(self, start: int = 0, epoch: int | None = None) -> Iterator[Arrays]:
        """Iterate over an epoch's batches from number `start` on, as to resume a training run."""
        epoch = self._epoch if epoch is None else whole_number("epoch", epoch, 0)
        return self._iterate(whole_number("start", start, 0, len(self)), epoch)

    def _iterate(self, start: int, epoch: int) -> Iterator[Arrays]:
        local = self._in_this_process()
        prefetcher = Prefetcher(self._maker, local.reader, start)
        try:
            for index in range(start, len(self)):
                if local is not self._in_this_process():  # forked in the middle of an epoch
                    local = self._in_this_process()
                    prefetcher = Prefetcher(self._maker, local.reader, index)
                yield prefetcher.get(index, epoch)
        finally:
            if local.process == os.getpid():
                prefetcher.close()

    def batch(self, index: int, epoch: int) -> Arrays:
        """Return one batch of any epoch, made in the calling thread without reading ahead."""
        index, epoch = self._checked_index(index), whole_number("epoch", epoch, 0)
        return self._maker.make(self._in_this_process().reader, index, epoch)

    def _batch_in_turns(self, index: int, epoch: int, processes: int) -> Arrays:
        """Return a batch to one of several processes that take them in turns.

        On a disk, the others keep the processor busy. At a URL, each must also read ahead.
        """
        if not self._maker.pace.remote:
            return self.batch(index, epoch)
        local = self._in_this_process()
        if processes not in local.in_turns:
            local.in_turns[processes] = Prefetcher(self._maker, local.reader, step=processes)
        return local.in_turns[processes].get(self._checked_index(index), epoch)

    @checked_function()
    def restore(self, name: str, values: Any) -> Array:
        """Bring rows of a scaled field, or a model's predictions of it, back to physical units."""
        from daskshard.steps.pipeline import Pipeline
        from daskshard.steps.stored import stored_steps

        values = values_to_restore(name, values, 'restore("x", batch["x"])')
        manifest, where = self._dataset.manifest, str(self._dataset.description.file)
        steps = stored_steps(manifest.steps, manifest.footprints, where)
        cropped_axes, name = self._known.cropped.get(name, 0), self._known.origins.get(name, name)
        if account := self._dataset.account:
            account.check_restorable(name)
        written, values = self._dataset.format.fields.get(name), np.asarray(values)
        restore = functools.partial(
            Pipeline(steps=steps).restore, self._dataset.input_fields, name, written=written
        )
        if written and restoring.is_patch(values, written, cropped_axes):
            return restoring.in_patches(restore, values, name, written)
        if written and self._window and values.ndim == len(written.shape) + 2:
            return restoring.in_windows(restore, values)
        return restore(values)

    @checked_function()
    def origin(self, ids: Any) -> Any:
        """Return a pandas dataframe of the `file` and the `row` in it that each id stands for.

        `ids` are values of the field that the job's `row_id` names. Rows count from 0.
        """
        self._origins = self._origins or Origins(self._dataset)
        return self._origins.of(ids)

    @checked_function()
    def to_keras(self, x: Any = None, y: Any = None, weight: Any = None) -> Any:
        """Return a dataset for Keras' `fit`. `x` and `y` are each a field's name, or several.

        With `weight`, a batch is ``(x, y, weight)``, and Keras weights each row's loss by that
        field. A list gives each target a weight of its own.
        """
        from daskshard.loading.adapters.keras_dataset import KerasDataset

        return KerasDataset(self, self._selection(x, y, weight), self._request)

    @checked_function()
    def to_tensorflow(self, x: Any = None, y: Any = None, weight: Any = None) -> Any:
        """Return the batches as a `tf.data.Dataset`. The arguments are as for `to_keras`."""
        require("tensorflow", "to_tensorflow", extra="tensorflow")
        from daskshard.loading.adapters.shapes import batch_specs
        from daskshard.loading.adapters.tensorflow_dataset import tensorflow_dataset

        selection = self._selection(x, y, weight)
        rows = self.batch_size if self._request.drop_remainder else None
        specs = batch_specs(self, rows, self._known.varying if self._maker.transforms else None)
        together = 1 if self._maker.transforms else self._maker.longest_stretch
        return tensorflow_dataset(self, selection, specs, self._request, together)

    @checked_function()
    def to_torch(self, x: Any = None, y: Any = None, weight: Any = None) -> Any:
        """Return the batches as a PyTorch dataset. The arguments are as for `to_keras`."""
        require("torch", "to_torch", extra="torch")
        from daskshard.loading.adapters.torch_dataset import TorchDataset

        return TorchDataset(self, self._selection(x, y, weight), self._request)

    def _selection(self, x: object, y: object, weight: object) -> Selection:
        selection, sampler = Selection.of(self, x, y, weight), self._maker.sampler
        if isinstance(sampler, Weighted) and sampler.field in selection.weights:
            warn(
                f"Rows are drawn by {sampler.field!r} already, so giving it to the loss counts it "
                "twice. Leave out either the sampler or `weight`."
            )
        return selection

    def _checked_index(self, index: int) -> int:
        """Return a batch's number, counted from the front."""
        if not hasattr(index, "__index__"):
            raise TypeError(f"A loader takes a batch's number, as in loader[0], not {index!r}.")
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no batch {index}: the loader has {len(self):,}.")
        return operator.index(index) % len(self)

    def _in_this_process(self) -> _Local:
        """Return the reader and the threads, which each process makes at its first batch."""
        local = self._local
        if local is None or local.process != os.getpid():
            reader = self._maker.new_reader()
            self._local = local = _Local(os.getpid(), reader, Prefetcher(self._maker, reader))
        return local

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_local": None, "_followers": []}

    def _summary(self) -> str:
        request = self._request
        facts = [
            f"{self.rows:,} {self._maker.items}",
            f"{len(self):,} batches of up to {self.batch_size:,}",
        ]
        if self._window:
            facts[0] += f" of {counted(self._window[0], 'row')}"
        if request.fraction < 1:
            facts[0] += f" (fraction {request.fraction:g})"
        if request.shared_by:
            facts.append(f"global batches of {request.batch_size:,}")
        if request.world_size > 1:
            facts.append(f"rank {request.rank} of {request.world_size}")
        if self._order.left_out:
            facts.append(f"{self._order.left_out:,} {self._maker.items} left out")
        if request.shuffle:
            facts.append("shuffled")
        facts.append(f"epoch {self._epoch}")
        return f"Loader of {self._dataset.folder}, split {self._maker.split}: {', '.join(facts)}"

    def __repr__(self) -> str:
        return as_text(self._summary(), self.fields)

    def _repr_html_(self) -> str:
        return as_html(self._summary(), self.fields)


def shard_of_each_batch(loader: Loader) -> list[str]:
    """Return the name of the shard that each batch of the current epoch starts in."""
    shards = loader._dataset.splits[loader._maker.split].shards
    ends = np.cumsum([shard.rows for shard in shards])
    first_rows = [loader._order.rows(index, loader.epoch)[0] for index in range(len(loader))]
    return [shards[number].name for number in np.searchsorted(ends, first_rows, "right")]
