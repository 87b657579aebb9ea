"""Between our arrays and TensorFlow's tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from daskshard.core.batch import Array
from daskshard.core.optional import require
from daskshard.loading.buffers import ALIGNMENT, address

tf = require("tensorflow", "daskshard.compat", extra="tensorflow")


def as_tensor(array: Array) -> Any:
    """Return a tensor on the array's own memory where TensorFlow can use that, or on a copy."""
    # TensorFlow takes an unaligned array too, and then ends the process in the first kernel.
    aligned = array.flags.carray and address(array) % ALIGNMENT == 0
    if aligned and min(array.shape) > 0 and tf.executing_eagerly():
        flat = tf.experimental.dlpack.from_dlpack(array.reshape(-1).__dlpack__())
        with tf.device(flat.device):
            return tf.reshape(flat, array.shape)
    return tf.convert_to_tensor(array)


def transformed(transform: Callable[..., Any], data: Any) -> Any:
    """Run a transform on a tensor, also inside `tf.function` and `Dataset.map`."""
    x = tf.cast(data, tf.float32)
    result = tf.numpy_function(lambda X: transform({"X": X})["X"], [x], tf.float32, stateful=False)
    return tf.ensure_shape(result, x.shape)
