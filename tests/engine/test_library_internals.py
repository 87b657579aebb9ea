"""What `daskshard.engine` relies on that its libraries don't document."""

import pickle
import weakref

import dask
import numpy as np
import pytest
from dask._expr import SingletonExpr
from distributed import secede

from daskshard.cluster.connection import Connection
from daskshard.core.schema import Field
from daskshard.core.statistics import Moments, Profile, Sketch
from daskshard.core.storage.files import Folder
from daskshard.core.tables import to_table
from daskshard.engine.first_pass import PassSummary
from daskshard.engine.frames import GRAPH_OPTIONS, BatchFrame, Finished, Names
from daskshard.engine.output.checkpoints import Checkpoints
from tests.engine.spoiling import ROUTES, job_on, stop_before_the_commit, touch, write_parts


def test_numpy_pickles_arrays_under_the_names_that_checkpoints_admit(tmp_path):
    values = np.arange(12.0).reshape(3, 4)
    summary = PassSummary(
        blocks={(0, 0): 3},
        dropped={},
        steps={0: (Moments.of(values.reshape(-1)), Moments.of(values), Sketch.of(values))},
        before={0: {"x": Profile.of(values, 1, 0)}},
        sizes={0: values[:, ::2], 1: values.T, 2: np.int64(3)},
    )
    checkpoints = Checkpoints(Folder(str(tmp_path)), Folder(str(tmp_path)))
    checkpoints.save_pass(0, summary)
    assert repr(checkpoints.load_pass(0)) == repr(pickle.loads(pickle.dumps(summary)))


def test_a_checkpoint_that_names_anything_else_is_passed_over(tmp_path):
    checkpoints = Checkpoints(Folder(str(tmp_path)), Folder(str(tmp_path)))
    checkpoints.save_pass(0, print)
    assert checkpoints.load_pass(0) is None


def test_dask_has_the_options_that_graphs_are_made_with():
    defaults = dask.config.merge(*dask.config.defaults)
    for option in GRAPH_OPTIONS:
        assert dask.config.get(option, "absent", config=defaults) != "absent", option


def read(task):
    return Finished({task: -1}) if task == "c" else to_table({"x": np.arange(len(task))})


def test_a_frames_attrs_reach_the_next_task(client):
    frame = BatchFrame.read(read, ["a", "bb", "c"], {"x": Field("int64")}, name="read")
    counted = frame.reduction(lambda task, batch: {task: len(batch["x"])}, Names("", "a", "b"))
    assert counted.compute(Connection(client)) == {"a": 1, "bb": 2, "c": -1}


def test_a_task_that_secedes_may_end_without_rejoining(client):
    def leave(number):
        secede()
        return number

    assert client.gather(client.map(leave, range(6), pure=False)) == [*range(6)]
    for worker in client.cluster.workers.values():
        assert client.submit(abs, -1, workers=[worker.address], pure=False).result(120) == 1


@pytest.mark.parametrize("route", ROUTES)
def test_sent_expressions_are_held_to_the_end(route, build, client, tmp_path, monkeypatch):
    """Dask looks each up in a weak table in two steps, and fails if another thread frees it."""
    send, submit, sent, freed = client._graph_to_futures, Connection.results, [], []

    def sending(expr, *args, **options):
        sent.extend((part._name, weakref.ref(part)) for part in expr.find_operations(SingletonExpr))
        return send(expr, *args, **options)

    def results(*args):
        sent.clear()
        partitions = submit(*args)
        assert sent
        return checked(partitions)

    def checked(partitions):
        for partition in partitions:
            freed.extend(name for name, part in sent if part() is None)
            yield partition

    monkeypatch.setattr(client, "_graph_to_futures", sending)
    monkeypatch.setattr(Connection, "results", results)
    parts, job = write_parts(tmp_path / "in", files=10), job_on(tmp_path / "in", route)
    stop_before_the_commit(build, job, tmp_path / "out")
    touch(parts[2])  # so that only some partitions are asked for
    build(job, tmp_path / "out")
    assert sent
    assert not freed


def test_a_priority_may_be_a_function_so_that_pieces_are_read_in_turn(client, tmp_path):
    def read(number):
        with open(log, "a") as file:
            file.write(f"{number}\n")
        return to_table({"x": np.arange(75)})

    log, count, schema = tmp_path / "log", 164, {"x": Field("int64")}
    starts = list(range(0, 75 * count + 1, 75))
    frame = BatchFrame.read(read, range(count), schema, name="read-rows", starts=starts)
    shards = frame.repartition(np.linspace(0, starts[-1], 62).astype(int).tolist())
    written = shards.map_partitions(lambda start, _: start, name="write", only=list(range(61)))
    assert len(list(written.as_finished(Connection(client)))) == 61
    order = list(map(int, log.read_text().split()))
    assert sorted(order) == list(range(count))
    # By Dask's own order, these are the pieces of shards all over the input.
    assert max(order[:40]) < 80
