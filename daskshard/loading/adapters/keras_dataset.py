"""A loader as a `Sequence` for every Keras that is installed."""

from __future__ import annotations

import copy
import importlib
import threading
import types
from collections.abc import Iterator
from typing import Any

from daskshard.errors import MissingPackage, warn
from daskshard.loading.adapters import keras_callers, sharding
from daskshard.loading.adapters.base import BatchSource, Selection
from daskshard.loading.adapters.epochs import Epochs, Position
from daskshard.loading.orders import Request


def _sequence_class() -> Any:
    """Return a class that inherits from each Keras's `Sequence`, as each rejects the other's."""
    bases, errors = [], []
    for package in ("keras", "tf_keras"):
        try:
            bases.append(importlib.import_module(package).utils.Sequence)
        except (ImportError, AttributeError) as error:  # absent, or made for another TensorFlow
            errors.append(error)
    if not bases:
        raise MissingPackage(
            f"Keras can't be imported ({errors[0]}). Run: pip install 'daskshard[tensorflow]'"
        ) from errors[0]
    return types.new_class("Sequence", tuple(dict.fromkeys(bases)))


KerasSequence = _sequence_class()


class KerasPasses(KerasSequence):  # type: ignore[misc,valid-type]
    """A `Sequence` that moves to its next epoch between two passes, and never within one.

    `on_epoch_end` alone doesn't tell when that is. Keras 3 also calls it as `fit` and `evaluate`
    start and, with `steps_per_epoch`, in the middle of a pass. What it reads tells more: `workers`
    as a call such as `fit` starts, and `num_batches` between any two passes and just before the
    `on_epoch_end` that ends nothing. Keras 2 and users' own loops end a pass with each call.
    Once `fit` has trained on it, `evaluate` and `predict` are only looks.

    A subclass gives `_position` and `_finish`, and reports each batch with `_gave`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._call_is_new = self._in_keras_epoch = self._between_passes = False
        self._length_asked_by: int | None = None  # a thread, until it takes a batch
        self._in_pass: bool | None = None  # None until Keras 3 has started one
        self._given: set[int] = set()  # the batches of this pass
        self._interrupted: Any = None  # the position of this pass, if an epoch has ended in it
        self._training_reader: int | None = None  # that of the last `fit`

    def _position(self) -> Any:
        """Return a value that changes whenever the epoch does."""
        raise NotImplementedError

    def _finish(self, position: Any) -> None:
        """Go on to the next epoch, if the position is still this one."""
        raise NotImplementedError

    def _is_look(self, callers: keras_callers.Callers) -> bool:
        if self._training_reader is None:
            return False
        if callers.method == "fit":
            return callers.beside_training
        return callers.method is not None or callers.reader not in (None, self._training_reader)

    def _gave(self, index: int) -> None:
        if self._length_asked_by == threading.get_ident():
            self._length_asked_by = None
        # Any other batch is a look, or was read ahead.
        if self._in_keras_epoch and not self._is_look(keras_callers.find()):
            if self._between_passes:
                self._between_passes, self._in_pass, self._given = False, True, set()
            self._given.add(index)

    def _end_pass(self, position: Any) -> None:
        self._finish(position)
        self._interrupted, self._given = None, set()
        if self._in_pass:
            self._in_pass = False

    @property
    def num_batches(self) -> int:
        """The number of batches in a pass."""
        if self._is_look(keras_callers.find()):
            return len(self)
        if self._interrupted is not None:
            self._end_pass(self._interrupted)
        self._between_passes, self._length_asked_by = True, threading.get_ident()
        return len(self)

    def on_epoch_begin(self) -> None:
        """Begin an epoch of Keras 3, which may be a part of a pass."""
        callers = keras_callers.find()
        if callers.method == "fit":
            self._training_reader = callers.reader
        if not self._is_look(callers):
            self._in_keras_epoch, self._length_asked_by = True, None

    def on_epoch_end(self) -> None:
        """Go on to the next epoch's order and noise, unless Keras is still in its pass."""
        callers = keras_callers.find()
        if callers.method == "fit" and self._training_reader is None:  # Keras 2 begins no epoch
            self._training_reader = callers.reader
        if self._is_look(callers._replace(beside_training=False)):  # a callback may end a pass
            return
        began, asked = self._in_keras_epoch, self._length_asked_by == threading.get_ident()
        ends_nothing = callers.method and asked and (self._call_is_new or not began)
        self._call_is_new, self._in_keras_epoch, self._length_asked_by = False, False, None
        if ends_nothing:
            self._given = set()
        elif (
            not (callers.method and began) or self._in_pass is None or len(self._given) == len(self)
        ):
            self._end_pass(self._position())
        elif self._in_pass:
            self._interrupted = self._position()

    @property
    def workers(self) -> int:
        """Always 1: the loader has threads, and Keras's carry batches over into the next pass."""
        callers = keras_callers.find()
        if callers.method and not self._is_look(callers):
            self._call_is_new = True
        return 1

    @workers.setter
    def workers(self, count: int) -> None:
        pass

    use_multiprocessing = property(lambda self: False, lambda self, value: None)


class KerasDataset(KerasPasses):
    """A loader's batches for `fit`, `evaluate` and `predict`. Each pass gives the next epoch."""

    def __init__(self, loader: BatchSource, selection: Selection, request: Request) -> None:
        super().__init__()
        self._loader = copy.copy(loader)  # so that setting its epoch leaves the user's alone
        self._selection, self._epochs, self._request = selection, Epochs(loader), request

    def __len__(self) -> int:
        return len(self._loader)

    @property
    def num_batches(self) -> int:
        sharding.check_keras_distribution(self._request)
        if sharding.keras_runs_on_tensorflow():
            sharding.check_sequence_in_cluster(self._request)
        return super().num_batches

    def __getitem__(self, index: int) -> Any:
        if sharding.in_strategy_scope():  # Keras 2 has no `num_batches`, and looks at a batch there
            sharding.check_sequence_in_cluster(self._request)
        self._loader.set_epoch(self._position().epoch)
        batch = self._loader[index]
        self._gave(index)
        return self._selection.nested(batch)

    def __iter__(self) -> Iterator[Any]:
        return map(self._selection.nested, self._loader.iterate(epoch=self._position().epoch))

    def on_epoch_begin(self) -> None:
        first = keras_callers.find().initial_epoch
        if first and self._request.shuffle and self._position() == Position(times_set=0, epoch=0):
            warn(
                f"fit goes on at epoch {first:,}, but this dataset starts with the order of epoch "
                "0. Before fit, add: loader.set_epoch(finished_passes)"
            )
        super().on_epoch_begin()

    def on_epoch_end(self) -> None:
        steps = keras_callers.find().steps_per_epoch
        if steps and steps < len(self) and not hasattr(KerasSequence, "num_batches"):
            warn(
                f"Keras 2 starts at the first batch in each epoch, so {steps:,} "
                f"steps don't reach all {len(self):,} batches in turn. Leave out steps_per_epoch, "
                "or use: loader.to_tensorflow(x, y).repeat()"
            )
        super().on_epoch_end()

    def _position(self) -> Position:
        return self._epochs.position()

    def _finish(self, position: Position) -> None:
        self._epochs.finish(position)
