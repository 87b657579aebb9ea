"""A loader as a `Sequence` for every Keras that is installed."""

from __future__ import annotations

import copy
import importlib
import types
from collections.abc import Iterator
from typing import Any

from daskshard.loading.adapters.base import BatchSource, Epochs, Selection
from daskshard.loading.adapters.frameworks import MissingPackage


def _sequence_class() -> Any:
    """Return a class that inherits from each Keras's `Sequence`, as each rejects the other's."""
    bases, errors = [], []
    for package in ("keras", "tf_keras"):
        try:
            bases.append(importlib.import_module(package).utils.Sequence)
        except (ImportError, AttributeError) as error:  # absent, or made for another TensorFlow
            errors.append(error)
    if not bases:
        message = f"Keras can't be imported ({errors[0]}). Run: pip install tensorflow"
        raise MissingPackage(message) from errors[0]
    return types.new_class("Sequence", tuple(dict.fromkeys(bases)))


KerasSequence = _sequence_class()


class KerasDataset(KerasSequence):  # type: ignore[misc,valid-type]
    """A loader's batches for `fit`, `evaluate` and `predict`. Keras moves the epoch on."""

    def __init__(self, loader: BatchSource, selection: Selection) -> None:
        super().__init__()
        self._loader = copy.copy(loader)  # so that setting its epoch leaves the user's alone
        self._selection, self._epochs = selection, Epochs(loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __getitem__(self, index: int) -> Any:
        self._loader.set_epoch(self._epochs.current())
        return self._selection.nested(self._loader[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self._selection.nested, self._loader.iterate(epoch=self._epochs.current()))

    def on_epoch_end(self) -> None:
        self._epochs.advance()
