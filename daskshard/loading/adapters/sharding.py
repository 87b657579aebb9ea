"""Noticing that TensorFlow or Keras would share a rank's rows among the ranks once more.

Neither is imported here: one that a program hasn't imported shares nothing.
"""

from __future__ import annotations

import sys
import traceback
from typing import Any

from daskshard.errors import UsageError, warn
from daskshard.loading.orders import Request


def in_tensorflow_cluster() -> bool:
    """Tell whether this process is a worker of a strategy such as `MultiWorkerMirroredStrategy`.

    This starts TensorFlow's runtime, after which no such strategy can be made.
    """
    if (tf := sys.modules.get("tensorflow")) is None:
        return False
    jobs = {tf.DeviceSpec.from_string(d.name).job for d in tf.config.list_logical_devices("CPU")}
    return bool(jobs - {None, "localhost"})


def in_strategy_scope() -> bool:
    """Tell whether this thread is within the `scope` of a `tf.distribute` strategy."""
    distribute = getattr(sys.modules.get("tensorflow"), "distribute", None)
    return distribute is not None and distribute.has_strategy()


def keras_runs_on_tensorflow() -> bool:
    """Tell whether TensorFlow is Keras's backend. If not, starting it would take GPU memory."""
    keras = sys.modules.get("keras")
    return keras is not None and keras.backend.backend() == "tensorflow"


def check_sequence_in_cluster(request: Request) -> None:
    """Refuse a rank's `Sequence`: Keras wraps it in a dataset whose options we can't set."""
    if request.world_size > 1 and in_tensorflow_cluster():
        raise UsageError(
            "tf.distribute would share this rank's rows among the workers again, and train on a "
            "part of them. In place of to_keras, use: loader.to_tensorflow(x, y)"
        )


def check_keras_distribution(request: Request) -> None:
    """Refuse a rank's batches under a `keras.distribution` that shards: none can opt out."""
    module: Any = getattr(sys.modules.get("keras"), "distribution", None)
    current = module.distribution() if hasattr(module, "distribution") else None
    shards = getattr(current, "num_data_shards", request.world_size)
    if shards <= 1 or not getattr(current, "auto_shard_dataset", False):
        return
    turn_off = "keras.distribution.distribution().auto_shard_dataset = False"
    if request.world_size > 1:
        raise UsageError(
            "keras.distribution would share this rank's rows among the processes again, and train "
            f"on a part of them. Add: {turn_off}"
        )
    if request.shared_by:
        raise UsageError(
            "keras.distribution would give each process whole global batches, so a step's rows "
            f"would depend on their number. Give load its rank and world_size, and add: {turn_off}"
        )


def check_steps_in_cluster(request: Request) -> None:
    """Warn where a strategy would cut a rank's part of a global batch into several steps."""
    callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}
    if request.shared_by > 1 and "distribute_datasets_from_function" not in callers:
        warn(
            f"tf.distribute cuts each batch into {request.world_size} steps, so a step won't have "
            "global_batch_size rows. Make the dataset in: "
            "strategy.distribute_datasets_from_function(lambda _: loader.to_tensorflow(x, y))"
        )
