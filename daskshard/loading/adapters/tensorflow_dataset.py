"""A loader as a `tf.data.Dataset`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from daskshard.loading.adapters.base import BatchSource, Epochs, Selection
from daskshard.loading.adapters.shapes import ArraySpec


def tensorflow_dataset(
    loader: BatchSource, selection: Selection, specs: Mapping[str, ArraySpec]
) -> Any:
    """Return a dataset of known shapes and length, which gives the next epoch with each pass."""
    epochs = Epochs(loader)

    def arrange(batch: Mapping[str, Any]) -> Any:
        # Several inputs stay wrapped, or Keras would take the second for a target.
        nested = selection.nested(batch)
        return nested[0] if selection.is_one_input else nested

    def batches() -> Iterator[Any]:
        epoch = epochs.current()
        epochs.advance()
        yield from map(arrange, loader.iterate(epoch=epoch))

    signature = {
        name: tf.TensorSpec(shape, tf.string if dtype.kind in "OSU" else tf.as_dtype(dtype))
        for name, (shape, dtype) in specs.items()
    }
    dataset = tf.data.Dataset.from_generator(batches, output_signature=arrange(signature))
    return dataset.apply(tf.data.experimental.assert_cardinality(len(loader)))
