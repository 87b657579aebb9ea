"""A loader as a `tf.data.Dataset`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from daskshard.core.wording import counted
from daskshard.errors import DaskshardError, warn
from daskshard.loading.adapters import sharding
from daskshard.loading.adapters.base import BatchSource, Selection
from daskshard.loading.adapters.epochs import Epochs, Position
from daskshard.loading.adapters.shapes import ArraySpec
from daskshard.loading.buffers import Pool
from daskshard.loading.orders import Request
from daskshard.loading.prefetch import Arrays, stretches

_LOOK = 16  # batches: a pass that stops within these, short of the end, is no epoch
_MOST_LOOKS = 4  # at several batches of one epoch, before we take them for a training loop
_READ_AHEAD = 3  # batches that tf.distribute has read when it has given one
_MOST_STACKED = 32  # more would gain little, and text may be far longer than its average
_SET_EPOCH = "At the start of each epoch, add: loader.set_epoch(epoch)"


class _Passes:
    """Gives each pass its epoch. tf.data tells a source only how many batches were taken."""

    def __init__(self, loader: BatchSource, request: Request) -> None:
        self._loader, self._request, self._epochs = loader, request, Epochs(loader)
        self._looked_at: Position | None = None
        self._looks = 0

    def __iter__(self) -> Iterator[Arrays]:
        sharding.check_keras_distribution(self._request)
        position = self._epochs.position()
        enough = min(len(self._loader), _LOOK + 1)
        for count, batch in enumerate(self._loader.iterate(epoch=position.epoch), 1):
            # Before the last batch is given, as Keras asks for no more.
            if count in (enough, len(self._loader)):
                # Behind a `prefetch`, the `set_epoch` for this very pass comes after its start.
                if (now := self._epochs.position()).epoch == position.epoch:
                    self._epochs.finish(now)
            elif count == 2 and self._request.shuffle:
                self._count_look(position)
            yield batch

    def _count_look(self, position: Position) -> None:
        self._looks = self._looks + 1 if position == self._looked_at else 1
        self._looked_at = position
        if self._looks == _MOST_LOOKS + 1:
            warn(
                f"Passes that stop within {_LOOK} batches don't count as epochs, so they all give "
                f"the same rows. {_SET_EPOCH}"
            )


def _stacks(batches: Iterator[Arrays], count: int, longest: int) -> Iterator[Arrays]:
    """Stack neighbours among a pass's `count` batches, if they have as many rows.

    Those by which `_Passes` tells a look from an epoch, the first few and the last, aren't taken
    before they are asked for.
    """
    first, pool = min(_LOOK + 1, count - 1), Pool()
    for length in [*[1] * first, *map(len, stretches(first, count - 1, longest)), 1]:
        taken: list[Arrays] = []
        try:
            for batch in itertools.islice(batches, length):
                taken.append(batch)
        except DaskshardError:
            yield from _stacked(taken, pool)  # the error comes with its own batch, and no sooner
            raise
        yield from _stacked(taken, pool)


def _stacked(batches: list[Arrays], pool: Pool) -> Iterator[Arrays]:
    for _, run in itertools.groupby(batches, lambda batch: len(next(iter(batch.values())))):
        alike = list(run)
        stacks = {
            name: pool.empty((len(alike), *values.shape), values.dtype)
            for name, values in alike[0].items()
        }
        for place, batch in enumerate(alike):
            for name, values in batch.items():
                stacks[name][place] = values
        yield stacks


def tensorflow_dataset(
    loader: BatchSource,
    selection: Selection,
    specs: Mapping[str, ArraySpec],
    request: Request,
    together: int,
) -> Any:
    """Return a dataset of known shapes, which gives the next epoch with each pass.

    Up to `together` small batches go to TensorFlow at once, as each call into Python costs it more
    than such a batch does.
    """
    sharding.check_keras_distribution(request)
    in_cluster = sharding.in_tensorflow_cluster()
    if in_cluster:
        sharding.check_steps_in_cluster(request)
    shared = in_cluster or request.world_size > 1
    if shared and request.shuffle and len(loader) <= (_READ_AHEAD if in_cluster else 1):
        warn(
            f"With {counted(len(loader), 'batch')}, tf.data's reading ahead can count as a whole "
            f"epoch, so the ranks may end up in different epochs. {_SET_EPOCH}"
        )
    passes = _Passes(loader, request)

    def arrange(batch: Mapping[str, Any]) -> Any:
        # Several inputs stay wrapped, or Keras would take the second for a target.
        nested = selection.nested(batch)
        return nested[0] if selection.is_one_input else nested

    stacked = together > 1 and all(
        None not in specs[name].shape[1:] for name in selection.flat(specs)
    )

    longest = min(together, _MOST_STACKED)

    def elements() -> Iterator[Any]:
        batches = map(selection.flat, passes)
        return map(arrange, _stacks(batches, len(loader), longest) if stacked else batches)

    signature = {
        name: tf.TensorSpec(
            (None, *shape) if stacked else shape,
            tf.string if dtype.kind in "OSU" else tf.as_dtype(dtype),
        )
        for name, (shape, dtype) in specs.items()
    }
    dataset = tf.data.Dataset.from_generator(elements, output_signature=arrange(signature))
    if stacked:
        dataset = dataset.unbatch()
    options = tf.data.Options()
    # The loader reads ahead itself, and tf.data's doing so would make a look seem longer.
    options.experimental_optimization.inject_prefetch = False
    if request.world_size > 1:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    # A strategy then makes a step for each worker out of every batch, and Keras would stop at the
    # number of batches, with most rows unseen.
    if not (in_cluster and request.world_size > 1):
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(loader)))
    return dataset.with_options(options)
