"""Training runs that note the rows which reach the model, and a way to start them as ranks.

As a program, ``training.py FUNCTION FOLDER RANK`` prints that function's result as JSON.
"""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import warnings

import numpy as np

import daskshard
from tests.support import environment

EPOCHS = 3


def order(batches):
    return [int(row) for batch in batches for row in batch["row"]]


def orders(folder, epochs=range(EPOCHS), **options):
    """Return the rows of some epochs as the loader gives them, with no framework."""
    loader = load(folder, **options)
    return [order(loader.iterate(epoch=epoch)) for epoch in epochs]


def load(folder, **options):
    return daskshard.load(folder, shuffle=True, **options)


def run_ranks(function, folder, ranks=2, python=sys.executable, prefix=(), **variables):
    """Run a function of this file in a process for each rank, and return their results."""
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]
    with contextlib.ExitStack() as stack:
        started = []
        for rank in range(ranks):
            task = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}
            env = environment(TF_CONFIG=json.dumps(task), GLOO_SOCKET_IFNAME="lo", **variables)
            log = stack.enter_context(tempfile.TemporaryFile("w+"))
            command = [*prefix, python, __file__, function.__name__, str(folder), str(rank)]
            process = subprocess.Popen(command, env=env, cwd=folder, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
            started.append((process, log))
        results = []
        for process, log in started:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(300)
            log.seek(0)
            lines = log.read().splitlines()
            assert process.returncode == 0, "\n".join(lines[-40:])
            results += [json.loads(line[7:]) for line in lines if line.startswith("result ")]
        return results


def keras_fit(batches, scope=contextlib.nullcontext, callbacks=(), epochs=EPOCHS, **options):
    """Fit a model on batches of ``("x", "row")``, and return the rows of each of Keras's epochs."""
    import keras

    seen, validating = [], []

    def loss(rows, predicted):
        if seen and not validating:  # before the first epoch, Keras only works out shapes
            seen[-1] += map(int, np.ravel(rows))
        return predicted[:, 0] ** 2

    with scope():
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.0), loss, run_eagerly=True)
    note = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: seen.append([]))
    note.on_test_begin = lambda *_: validating.append(True)
    note.on_test_end = lambda *_: validating.clear()
    options = {"shuffle": False, "verbose": 0} | options
    model.fit(batches, epochs=epochs, callbacks=[note, *callbacks], **options)
    return seen


def refusal(function):
    try:
        function()
    except daskshard.UsageError as error:
        return str(error)


def keras_backend(folder, rank):
    import keras

    found = {}
    for adapter in ("to_keras", "to_tensorflow"):
        batches = getattr(load(folder), adapter)("x", "row")
        next(iter(batches))
        found[adapter] = keras_fit(batches)
    found["one batch"] = keras_fit(load(folder, batch_size=64).to_keras("x", "row"))
    for shuffle in (False, True):
        batches = load(folder).to_keras("x", "row")
        look = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_, b=batches: (b[0], b[7]))
        options = {"steps_per_epoch": 2, "epochs": 4 * EPOCHS, "shuffle": shuffle}
        found[f"in steps, shuffle={shuffle}"] = keras_fit(batches, callbacks=[look], **options)
    in_steps = {"steps_per_epoch": 2, "epochs": 4 * EPOCHS}
    for name, options in {"": {}, "in steps, ": in_steps | {"validation_steps": 1}}.items():
        batches = load(folder).to_keras("x", "row")
        found[f"{name}validated on itself"] = keras_fit(batches, validation_data=batches, **options)
    batches = load(folder).to_keras("x", "row")
    ask = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: batches.num_batches)
    found["in steps, asked for its length"] = keras_fit(batches, callbacks=[ask], **in_steps)
    return found


def weighted_losses(folder, rank):
    """Return the losses in `fit` and `evaluate` of a model that gives its input, once or twice."""
    import keras

    found = {"to_keras": [], "to_tensorflow": []}
    for adapter, losses in found.items():
        for y, weight in (("y", "w"), (["y", "y"], "w"), (["y", "y"], ["w", "count"])):
            x = keras.Input((1,))
            outputs = [keras.layers.Dense(1, kernel_initializer="ones")(x) for _ in y]
            model = keras.Model(x, outputs[0] if y == "y" else outputs)
            model.compile(keras.optimizers.SGD(0.0), "mse" if y == "y" else ["mse", "mse"])
            batches = getattr(load(folder), adapter)("x", y, weight=weight)
            losses += model.fit(batches, shuffle=False, verbose=0).history["loss"]
            losses.append(model.evaluate(batches, verbose=0, return_dict=True)["loss"])
    return found


def tf_distribute(folder, rank):
    import keras
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()

    def own_loop(batches):
        spread, seen = strategy.experimental_distribute_dataset(batches), []
        if rank == 0:
            next(iter(batches))
        next(iter(spread))
        with strategy.scope():
            weight = tf.Variable(1.0)

        @tf.function
        def step(x):
            gradient = strategy.run(lambda x: tf.reduce_sum(x) * weight, [x])
            weight.assign_sub(1e-6 * strategy.reduce("SUM", gradient, axis=None))

        for _ in range(EPOCHS):
            seen.append([])
            for x, rows in spread:
                step(x)
                seen[-1] += map(int, strategy.experimental_local_results(rows)[0])
        return seen

    ranked = load(folder, rank=rank, world_size=2)
    full = load(folder, rank=rank, world_size=2, drop_remainder=True)
    found = {"refusal": refusal(lambda: keras_fit(ranked.to_keras("x", "row"), strategy.scope))}
    for name, loader in {"ranks": ranked, "full batches": full, "no ranks": load(folder)}.items():
        found[f"own loop, {name}"] = own_loop(loader.to_tensorflow("x", "row"))
        if keras.__version__.startswith("2."):  # Keras 3 fails under this strategy, on any data
            found[f"fit, {name}"] = keras_fit(loader.to_tensorflow("x", "row"), strategy.scope)
    stepped = load(folder, rank=rank, world_size=2, global_batch_size=20)
    spread = strategy.distribute_datasets_from_function(lambda _: stepped.to_tensorflow("row"))
    found["steps"] = [len(strategy.experimental_local_results(rows)[0]) for rows in spread]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", daskshard.DaskshardWarning)
        stepped.to_tensorflow("row")
    found["warning"] = " ".join(str(warning.message) for warning in caught)
    return found


def join_torch_group(folder, rank):
    import torch

    store = f"file://{folder}/store"  # as one on TCP would listen on every interface
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)


def keras_distribution(folder, rank):
    join_torch_group(folder, rank)
    import keras

    distribution = keras.distribution.DataParallel()
    keras.distribution.set_distribution(distribution)
    ranked = load(folder, rank=rank, world_size=2)
    found = {
        "no ranks": keras_fit(load(folder).to_keras("x", "row")),
        "refusals": [
            refusal(lambda: keras_fit(ranked.to_keras("x", "row"))),
            refusal(lambda: keras_fit(ranked.to_tensorflow("x", "row"))),
            refusal(lambda: keras_fit(load(folder, global_batch_size=8).to_keras("x", "row"))),
        ],
    }
    distribution.auto_shard_dataset = False
    return found | {"ranks": keras_fit(ranked.to_keras("x", "row"))}


def lightning_fit(
    batches, epochs=EPOCHS, checkpoint=None, on_epoch=lambda epoch: None, plans=False, **options
):
    """Fit, with a sanity check and validation on the same batches; return each epoch's rows."""
    import lightning
    import torch

    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def on_train_epoch_start(self):
            seen.append([])
            on_epoch(self.current_epoch)

        def training_step(self, batch):
            seen[-1] += batch["row"].tolist()
            return self.layer(batch["x"]).sum()

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            if plans:  # as for a schedule of the learning rate
                assert self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), 0.0)

    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    options = {"enable_checkpointing": False, "limit_val_batches": 1} | quiet | options
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=epochs, **options)
    trainer.fit(Model(), batches, batches, ckpt_path=checkpoint)
    return seen


def data_loader(dataset, workers=0, persistent=False, **options):
    import torch

    if workers:
        options |= {"multiprocessing_context": "fork", "persistent_workers": persistent}
    return torch.utils.data.DataLoader(dataset, None, num_workers=workers, **options)


def torch_ranks(folder, rank):
    import os

    import torch

    join_torch_group(folder, rank)
    os.environ["LOCAL_RANK"] = str(rank)  # tells Lightning that the ranks are started

    def dataset(**options):
        return load(folder, **{"rank": rank, "world_size": 2} | options).to_torch()

    def lightning(batches):
        if rank == 0:
            next(iter(batches))
        return lightning_fit(batches, devices=2, strategy="ddp")

    def plain(batches, set_epoch):
        model, seen = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1)), []
        for epoch in range(EPOCHS):
            set_epoch(epoch)
            if rank == 0:
                next(iter(batches))
            seen.append([])
            for batch in batches:
                model(batch["x"]).sum().backward()
                seen[-1] += batch["row"].tolist()
        return seen

    def warning(function):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            function()
        return [str(w.message) for w in caught if w.category is daskshard.DaskshardWarning]

    own, sampled, whole = dataset(), dataset(), dataset(rank=0, world_size=1)
    sampler = torch.utils.data.DistributedSampler(sampled, shuffle=False)
    return {
        "DDP": plain(data_loader(own, 2), own.set_epoch),
        "DDP with a sampler": plain(data_loader(sampled, sampler=sampler), sampler.set_epoch),
        "Lightning without a DataLoader": lightning(dataset()),
        "Lightning": lightning(data_loader(dataset())),
        "Lightning with workers": lightning(data_loader(dataset(), 2)),
        "Lightning with persistent workers": lightning(data_loader(dataset(), 2, True)),
        "Lightning, no ranks": lightning(data_loader(dataset(rank=0, world_size=1))),
        "warnings": warning(lambda: plain(data_loader(whole), whole.set_epoch)),
    }


if __name__ == "__main__":
    warnings.simplefilter("error", daskshard.DaskshardWarning)
    name, folder, rank = sys.argv[1:]
    print("\nresult", json.dumps(globals()[name](folder, int(rank))))
