"""A loader as a `Sequence` for every Keras that is installed."""

from __future__ import annotations

import copy
import importlib
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from daskshard.loading.adapters.frameworks import Epochs, MissingPackage, Selection

if TYPE_CHECKING:
    from daskshard.loading.loader import Loader


def _sequence_class() -> Any:
    """Keras 3 and tf-keras each reject the other's `Sequence`, so inherit from both."""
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

    def __init__(self, loader: Loader, selection: Selection) -> None:
        super().__init__()
        self._loader, self._selection, self._epochs = copy.copy(loader), selection, Epochs(loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __getitem__(self, index: int) -> Any:
        self._loader.set_epoch(self._epochs.current())
        return self._selection.nested(self._loader[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self._selection.nested, self._loader.iterate(epoch=self._epochs.current()))

    def on_epoch_end(self) -> None:
        self._epochs.advance()
