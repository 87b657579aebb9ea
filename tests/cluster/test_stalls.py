"""A build that stands still says why. Each stall here lasts until the build has said so."""

import asyncio
import gc
import os
import re
import time
import types

import pytest
from distributed import Client, get_worker
from distributed.core import Status

import daskshard
from daskshard import sources, steps
from daskshard.cluster import activity, stalls
from daskshard.cluster.connection import Connection
from daskshard.cluster.existing import ActiveClient
from daskshard.display.progress import Progress
from tests.cluster.builds import contents, job_of, until


def release():
    os.environ["STALL"] = "over"  # a step travels by value, but the workers are in this process


def hang():
    end = time.monotonic() + 120
    while os.environ.get("STALL") == "on":
        assert time.monotonic() < end, "the build never said what it waits for"
        time.sleep(0.02)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(stalls, "_STALL_SECONDS", 0.7)  # over the time between two watches
    monkeypatch.setattr(stalls, "_NO_WORKERS_SECONDS", 0.05)
    monkeypatch.setattr(stalls, "_LOOK_SECONDS", 0.05)
    monkeypatch.setattr(stalls, "_REMIND_SECONDS", (0, 0))
    monkeypatch.setenv("STALL", "on")


@pytest.fixture
def own_client(cluster):
    with Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def on_hearing(monkeypatch):
    """`on_hearing(pattern, act)` acts on a line of the log, and gives the lines that matched."""

    def listen(pattern, act=release):
        heard = []

        def hear(line):
            if re.search(pattern, line):
                heard.append(line)
                act()

        monkeypatch.setattr("daskshard.display.terminal._say", hear)
        return heard

    return listen


def hang_in_the_third_file(batch):
    if 250 in batch["row"]:
        hang()
    return batch


def hang_once_shuffled(batch):
    if {50, 250} <= set(batch["row"].tolist()):
        hang()
    return batch


def hang_at_once(batch):
    hang()
    return batch


def start_workers(cluster, count):
    cluster.scale(count)
    until(lambda: len(cluster.scheduler.running) == len(cluster.workers) == count)
    return list(cluster.workers.values())


def set_memory(worker, used):
    """Have Dask's own memory monitor find so many of 1,000 MB in use."""
    manager = worker.memory_manager
    worker.monitor.get_process_memory = lambda: used * 10**6
    manager.memory_limit, manager.memory_spill_fraction = 10**9, False
    worker.loop.add_callback(manager.memory_monitor, worker)
    until(lambda: (worker.status == Status.paused) == (used > 800))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("all_steps", "rows", "task"),
    [
        ([hang_in_the_third_file], 100, r"on the rows of \S+/part-2.parquet for train-00002\S+"),
        ([hang_in_the_third_file], 200, r"on the rows of \S+-2.parquet, \S+-3.parquet for \S+"),
        ([hang_in_the_third_file, steps.Standardize("x")], 100, r"on \S+/part-2.parquet"),
        ([steps.Standardize("x"), hang_once_shuffled], 400, r"on the rows of \S+/input\d+ for \S+"),
    ],
    ids=["write", "two files", "summarize", "shuffled"],
)
def test_a_hanging_step_is_named_with_its_file(
    all_steps, rows, task, client, input, tmp_path, on_hearing
):
    step = next(step for step in all_steps if hasattr(step, "__code__"))
    heard = on_hearing(f"is in {step.__name__}")
    job = daskshard.Job(
        sources.Parquet(input),
        steps=all_steps,
        shuffle=step is hang_once_shuffled,
        batches=daskshard.Batches(rows),
        layout=daskshard.Layout(records_per_shard=1),
    )
    assert daskshard.build(job, tmp_path, cluster=ActiveClient(client)).rows == {"train": 400}
    assert re.match(
        rf"Waiting for the task \S+ {task}: it has run for \d+ s on the worker tcp://\S+, and is "
        rf"in {step.__name__} \(line {step.__code__.co_firstlineno + 2}\)\.",
        heard[0],
    )


def test_a_hanging_header_is_named(client, input, tmp_path, on_hearing, monkeypatch):
    describe = sources.Parquet.describe

    def slow(self, input, *arguments, **options):
        if "part-1" in str(input):
            hang()
        return describe(self, input, *arguments, **options)

    slow.__name__ = "describe"  # a method is pickled by its name
    monkeypatch.setattr(sources.Parquet, "describe", slow)
    heard = on_hearing("is in slow")
    daskshard.build(job_of(input), tmp_path, cluster=ActiveClient(client))
    assert f"the task survey-files on {input}/part-1.parquet:" in heard[0]
    assert f"slow ({__file__}:" in heard[0]


def test_a_step_that_hangs_on_the_client_is_named(client, input, tmp_path, on_hearing):
    heard = on_hearing("is in hang_at_once")
    job = daskshard.Job(sources.Parquet(input), steps=[hang_at_once])
    daskshard.build(job, tmp_path, cluster=ActiveClient(client))
    assert heard[0].startswith("Waiting for the survey stage: this process has been busy for")


def test_a_task_is_not_blamed_for_the_file_of_the_one_before(cluster, own_client):
    (worker,) = start_workers(cluster, 1)
    own_client.submit(activity.working_on, "first.parquet").result()
    future = own_client.submit(hang)
    task = until(lambda: activity.longest_task(worker))
    release()
    future.result()
    assert (task.name, task.input) == ("hang", "")


@pytest.mark.slow
def test_workers_that_stay_paused_end_the_build_and_its_work_is_kept(
    cluster, own_client, input, tmp_path, undisturbed, monkeypatch
):
    (worker,) = start_workers(cluster, 1)
    replace = os.replace

    def leak(source, target):
        if str(target).endswith(".tfrecord"):
            set_memory(worker, 850)
        replace(source, target)

    with monkeypatch.context() as leaking:
        leaking.setattr(stalls, "_PAUSE_SECONDS", 0)
        leaking.setattr(os, "replace", leak)
        with pytest.raises(daskshard.DaskshardError, match="only 1 worker that Dask has paused"):
            daskshard.build(job_of(input), tmp_path, cluster=ActiveClient(own_client))
    assert list(tmp_path.rglob("*.tfrecord"))

    set_memory(worker, 100)
    daskshard.build(job_of(input), tmp_path, cluster=ActiveClient(own_client))
    assert contents(tmp_path) == undisturbed


@pytest.mark.slow
def test_a_pause_is_told_and_waited_out(
    cluster, own_client, input, tmp_path, undisturbed, on_hearing
):
    (worker,) = start_workers(cluster, 1)
    set_memory(worker, 850)
    heard = on_hearing("holds 850.0 MB", lambda: set_memory(worker, 100))
    daskshard.build(job_of(input), tmp_path, cluster=ActiveClient(own_client))
    assert heard[0].startswith("Waiting for 1 worker that Dask has paused for lack of memory")
    assert contents(tmp_path) == undisturbed


def test_paused_workers_are_awaited_while_their_memory_falls(monkeypatch):
    monkeypatch.setattr(stalls, "_PAUSE_SECONDS", 0)
    watcher = stalls._Watcher(Connection(None), Progress())

    def look(memory):
        watcher._explain([activity.WorkerStatus("a", 0, [], False, True, memory, 1000)])
        watcher.watch()

    for memory in (940, 900, 860):
        look(memory)
    with pytest.raises(daskshard.DaskshardError, match="can't go on"):
        look(859)


def test_the_tasks_of_a_paused_worker_go_to_another(cluster, own_client):
    paused, running = start_workers(cluster, 2)

    def send_to_the_paused_worker():
        """As if the task had been on its way when the worker paused."""
        status = cluster.scheduler.handle_worker_status_change
        paused.loop.add_callback(status, "running", paused.address, "test")
        until(lambda: len(cluster.scheduler.running) == 2)
        where = {"workers": [paused.address], "allow_other_workers": True}
        future = own_client.submit(lambda: get_worker().address, **where)
        until(lambda: paused.state.ready)
        paused.loop.add_callback(status, "paused", paused.address, "test")
        return future

    set_memory(paused, 850)
    until(lambda: len(cluster.scheduler.running) == 1)
    future, said = send_to_the_paused_worker(), []
    with stalls.watching_for_stalls(Connection(own_client), Progress(said.append)) as watch:
        until(lambda: watch() or future.done())
    assert future.result() == running.address
    assert any(line.endswith("Other workers take over.") for line in said)


def test_a_worker_without_a_heartbeat_is_named_with_its_task(cluster, own_client, monkeypatch):
    (worker,) = start_workers(cluster, 1)
    monkeypatch.setattr(stalls, "_ANSWER_SECONDS", 1)
    worker.loop.add_callback(worker.periodic_callbacks["heartbeat"].stop)
    future, said = own_client.submit(hang), []
    line = rf"no heartbeat: {worker.address} has been silent for \d+ s, with the task hang\."
    with stalls.watching_for_stalls(Connection(own_client), Progress(said.append)) as watch:
        until(lambda: watch() or re.search(line, "\n".join(said)))
    release()
    future.result()


def test_a_scheduler_that_does_not_answer_is_named(cluster, own_client, monkeypatch):
    monkeypatch.setattr(stalls, "_ANSWER_SECONDS", 0.1)
    monkeypatch.setitem(cluster.scheduler.handlers, "run_function", never_answer)
    said = []
    with stalls.watching_for_stalls(Connection(own_client), Progress(said.append)) as watch:
        until(lambda: watch() or "Waiting for the scheduler, which doesn't answer." in said)
    release()


async def never_answer(**_):
    while os.environ.get("STALL") == "on":
        await asyncio.sleep(0.05)


def test_a_wait_that_is_given_up_leaves_no_traceback_in_the_log(own_client, caplog):
    def give_up():
        raise daskshard.DaskshardError("no hope")

    future = own_client.submit(int)  # there is no worker, as after a result was lost with its own
    with pytest.raises(daskshard.DaskshardError, match="no hope"):
        Connection(own_client, give_up).wait(own_client.gather([future], asynchronous=True))
    future.cancel()
    own_client.nthreads()  # by its answer, the client's loop has dealt with the cancellation
    gc.collect()
    assert "AllExit" not in caplog.text


def test_workers_that_were_asked_for_are_counted():
    client = types.SimpleNamespace(cluster=types.SimpleNamespace(requested={"a", "b"}))
    with ActiveClient(client).start(Progress()) as connection:
        assert connection.describe() == "the cluster has asked for 2, but none has started"


def test_each_kind_of_wait_is_told_at_once_and_then_ever_more_rarely(monkeypatch):
    monkeypatch.undo()
    reminders = stalls.Reminders()
    minutes = [now / 60 for now in range(3600) if reminders.is_due("tasks", now)]
    assert minutes == [0, 1, 3, 7, 15, 30, 45]
    assert reminders.is_due("paused", 3599)
