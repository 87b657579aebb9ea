"""A loader's batches as Keras, tf.data and PyTorch take them."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.transforms import RandomCut

if TYPE_CHECKING:
    from daskshard.loading.loader import Loader

Names: TypeAlias = "str | Sequence[str] | None"

_SAMPLES = 3


class MissingPackage(DaskshardError, ImportError):
    """An optional framework isn't installed."""


def require(package: str, user: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise MissingPackage(f"{user} needs {package}. Run: pip install {package}") from error


@dataclass(frozen=True)
class Selection:
    """The fields that a model takes as inputs and as targets."""

    x: str | tuple[str, ...] | None
    y: str | tuple[str, ...] | None

    @classmethod
    def of(cls, loader: Loader, x: Names, y: Names) -> Selection:
        if x is None and y is not None:
            raise UsageError("With `y`, name the model's inputs too, as `x`.")
        selection = cls(_checked("x", x), _checked("y", y))
        if not loader.fields.keys() >= set(selection.names):  # a transform may add the others
            selection.flat(loader.batch(0, loader.epoch))
        return selection

    @property
    def names(self) -> list[str]:
        sides = [(side,) if isinstance(side, str) else side or () for side in (self.x, self.y)]
        return [name for side in sides for name in side]

    def flat(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """The chosen fields; without a choice, all."""
        for name in self.names:
            if name not in batch:
                raise UsageError(f"Batches have no field {name!r}. {suggestion(name, batch)}")
        return {name: batch[name] for name in self.names or batch}

    def nested(self, batch: Mapping[str, Any]) -> Any:
        """Keras's ``(inputs, targets)`` or ``(inputs,)``; without a choice, the dict."""
        fields = self.flat(batch)
        sides = [
            fields[side] if isinstance(side, str) else tuple(fields[name] for name in side)
            for side in (self.x, self.y)
            if side is not None
        ]
        return tuple(sides) or fields


def _checked(role: str, names: Any) -> str | tuple[str, ...] | None:
    if names is None or isinstance(names, str):
        return names
    if not (isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names)):
        raise UsageError(f"`{role}` must be a field's name or a list of names, not {names!r}.")
    return tuple(names)


class Epochs:
    """Counts on from the loader's epoch without changing it, and follows when a user does."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._start = self._current = loader.epoch

    def current(self) -> int:
        if self._start != self._loader.epoch:
            self._start = self._current = self._loader.epoch
        return self._current

    def advance(self) -> None:
        self._current = self.current() + 1


def to_keras(loader: Loader, x: Names = None, y: Names = None) -> Any:
    from daskshard.loading.adapters.keras_dataset import KerasDataset

    return KerasDataset(loader, Selection.of(loader, x, y))


def to_torch(loader: Loader, x: Names = None, y: Names = None) -> Any:
    require("torch", "to_torch")
    from daskshard.loading.adapters.torch_dataset import TorchDataset

    return TorchDataset(loader, Selection.of(loader, x, y))


def to_tensorflow(loader: Loader, x: Names = None, y: Names = None) -> Any:
    tf = require("tensorflow", "to_tensorflow")
    selection, epochs = Selection.of(loader, x, y), Epochs(loader)

    def arrange(batch: Mapping[str, Any]) -> Any:
        # Several inputs stay wrapped, or Keras would take the second for a target.
        nested = selection.nested(batch)
        return nested[0] if isinstance(x, str) and y is None else nested

    def batches() -> Iterator[Any]:
        epoch = epochs.current()
        epochs.advance()
        yield from map(arrange, loader.iterate(epoch=epoch))

    specs = {
        name: tf.TensorSpec(shape, tf.string if dtype.kind in "OSU" else tf.as_dtype(dtype))
        for name, (shape, dtype) in _signature(loader).items()
    }
    dataset = tf.data.Dataset.from_generator(batches, output_signature=arrange(specs))
    return dataset.apply(tf.data.experimental.assert_cardinality(len(loader)))


def _signature(loader: Loader) -> dict[str, tuple[list[int | None], np.dtype[Any]]]:
    """Each field's shape and dtype after the transforms, with None for a length that varies."""
    rows = loader.batch_size if loader._request.drop_remainder else None
    stored = loader.fields
    if not loader._transforms:
        return {name: ([rows, *field.shape], field.numpy_dtype) for name, field in stored.items()}

    # A transform may be any function, so its results have to be seen.
    samples = []
    for number in range(_SAMPLES):
        batch = loader.batch((len(loader) - 1) * number // (_SAMPLES - 1), number)
        samples.append({name: np.shape(values) for name, values in batch.items()})
    varying = {name for name, field in stored.items() if field.ragged}
    transforms = [call.transform for call in loader._transforms]
    varying |= {transform.field for transform in transforms if isinstance(transform, RandomCut)}
    # Samples can agree by chance, so an axis as long as a varying one is taken to follow it.
    times = {tuple(s[name][1:2] for s in samples) for name in varying & batch.keys()}
    signature = {}
    for name, values in batch.items():
        shapes = [sample[name] for sample in samples]
        as_stored = name in stored and len(shapes[0]) == 1 + len(stored[name].shape)
        shape: list[int | None] = []
        for axis, sizes in enumerate(zip(*shapes, strict=True)):
            if axis == 0:
                varies = rows is None
            elif as_stored and sizes[0] == stored[name].shape[axis - 1]:
                varies = axis == 1 and name in varying
            else:
                varies = tuple((size,) for size in sizes) in times
            shape.append(None if varies or len(set(sizes)) > 1 else sizes[0])
        signature[name] = shape, np.asarray(values).dtype
    return signature
