"""A large cluster on the page. Its workers are simulated: Dask's records, without processes."""

import time
from types import SimpleNamespace

from distributed import Status
from distributed.scheduler import WorkerState

from daskshard.cluster.activity import INPUT
from daskshard.cluster.dashboard import panels
from daskshard.cluster.dashboard.snapshot import FinishedTasks, take_snapshot


class SimulatedTask:
    def __init__(self, number, worker=None, name="write-shard"):
        self.key, self.prefix = number, SimpleNamespace(name=name)
        self.processing_on, self.metadata = worker, {INPUT: f"part-{number}"}


def simulated_scheduler(count):
    """Worker n holds n + 1 MB of 4 GB, and has been in its task for 10 n seconds."""
    workers = {}
    for number in range(count):
        address = f"tls://node{number // 4}.invalid:{40000 + number}"
        worker = workers[address] = WorkerState(
            address=address,
            status=Status.running,
            pid=number,
            name=f"daskshard_{number // 4}-{number % 4}",
            nthreads=1,
            memory_limit=4 * 10**9,
            local_directory="",
            nanny=None,
            server_id=address,
        )
        task = SimulatedTask(number, worker)
        worker.metrics, worker.last_seen = {"memory": (number + 1) * 10**6}, time.time()
        worker.processing, worker.executing = {task}, {task: 10.0 * number}
    hosts = {address.rpartition(":")[0] for address in workers}
    return SimpleNamespace(workers=workers, host_info=hosts)


def test_of_a_thousand_workers_all_are_counted_and_those_that_matter_are_named():
    scheduler = simulated_scheduler(1000)
    workers = list(scheduler.workers.values())
    workers[1].last_seen -= 60
    workers[2].status, workers[3].status = Status.paused, Status.init
    workers[4].status = Status.closing_gracefully
    workers[999].processing.pop().processing_on = None  # it has finished since the heartbeat
    found = take_snapshot(scheduler)
    rare = dict.fromkeys(("silent", "paused", "joining", "retiring", "idle"), 1)
    assert found.states == {"busy": 995, **rare}
    assert (found.hosts, found.memory, found.memory_limit) == (250, 500_500 * 10**6, 4 * 10**12)
    assert [w.address for w in found.workers] == [workers[n].address for n in (2, 1, 999, 998, 997)]
    assert [task.key for task in found.running] == ["998", "997", "996", "995", "994"]
    html = panels.cluster({"workers": 1200, "jobs": []}, found)
    assert "1,000 of 1,200 asked for" in html
    assert "200 not here yet" in html
    assert len(html) < 4000


def test_the_slowest_finished_tasks_are_kept_with_their_inputs():
    finished = FinishedTasks()
    for number in range(100):
        finished.add(SimulatedTask(number), number * 37 % 100, "tls://a.invalid:1")
    slowest = sorted(range(100), key=lambda number: -(number * 37 % 100))[:5]
    assert [task.input for task in finished.slowest] == [f"part-{number}" for number in slowest]
    assert (finished.mean_seconds("write-shard"), finished.mean_seconds("other")) == (49.5, None)
