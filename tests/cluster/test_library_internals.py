"""The private or undocumented names of Dask and its neighbours that the clusters rely on.

Each test fails when one of them goes or changes, and needs neither a browser nor a batch system.
"""

import asyncio
import contextlib
import io
import logging
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
import warnings

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin, futures_of, get_worker

from daskshard.cluster.activity import INPUT, working_on
from daskshard.cluster.admission import ask_worker
from daskshard.cluster.batch import jobqueue
from daskshard.cluster.batch.dialects import DIALECTS
from daskshard.cluster.connection import Connection, run_in_loop
from daskshard.cluster.dashboard import routes
from daskshard.cluster.dashboard.snapshot import running_inputs
from daskshard.cluster.scheduler import silenced, starting_scheduler
from tests.cluster.builds import scheduler_only, until
from tests.support import environment


def test_a_coroutine_runs_in_the_loop_of_a_client_or_a_scheduler(client):
    async def running_loop():
        return asyncio.get_running_loop()

    for owner in (client, client.cluster.scheduler):
        assert run_in_loop(owner, running_loop()).result() is client.sync(running_loop)


def test_a_partitions_key_holds_its_number(client):
    frame = dd.from_map(lambda n: pd.DataFrame({"n": [n]}), range(12), meta={"n": "int64"})
    assert sorted(future.key[1] for future in futures_of(client.persist(frame))) == list(range(12))
    found = {number: part["n"].item() for number, part in Connection(client).results(frame)}
    assert found == {number: number for number in range(12)}


def test_dasks_log_can_be_silenced(monkeypatch):
    logger, stream = logging.getLogger("distributed"), io.StringIO()
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(stream)])
    with silenced():
        logger.error("within")
    logger.error("after")
    assert stream.getvalue() == "after\n"


def test_a_scheduler_starts_without_warnings_on_a_taken_port_and_a_slow_disk(client, monkeypatch):
    from distributed import core

    def warnings_of(context):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with context, scheduler_only(taken, dashboard=False):
                return {str(w.message).split()[0] for w in caught if w.category is UserWarning}

    taken = routes.dashboard_socket(client.cluster.scheduler)[1]
    timed = core.warn_on_duration
    monkeypatch.setattr(core, "warn_on_duration", lambda _, message: timed("0s", message))
    assert warnings_of(contextlib.nullcontext()) == {"Port", "Creating"}
    assert not warnings_of(starting_scheduler("nothing"))


def test_pages_are_added_to_a_running_scheduler_and_taken_off_again():
    def fetch(path):
        with urllib.request.urlopen("http://{}:{}".format(*socket) + path) as answer:
            return answer.read().decode()

    def fill(document):
        document.title = "our title"

    with scheduler_only(dashboard=False) as cluster, Client(cluster, set_as_default=False) as own:
        socket = routes.dashboard_socket(cluster.scheduler)
        assert not routes.has_dashboard(cluster.scheduler)
        routes.add_dasks_pages(cluster.scheduler)
        assert routes.has_dashboard(cluster.scheduler)
        route = routes.MountedPage(cluster.scheduler, "/ours", fill)
        assert "<title>our title</title>" in fetch("/ours")
        assert "Bokeh" in fetch("/workers")

        async def remove():
            route.remove()

        own.sync(remove)
        with pytest.raises(urllib.error.HTTPError, match="404"):
            fetch("/ours")


def test_a_page_lies_under_the_dashboards_prefix():
    with scheduler_only(http_prefix="/user/me") as cluster:
        assert routes.MountedPage(cluster.scheduler, "/ours", print).path == "/user/me/ours"


def test_metadata_can_be_deleted_on_the_scheduler(client):
    client.set_metadata("ours", 1)
    assert client.cluster.scheduler.task_metadata.pop("ours") == 1
    assert client.get_metadata("ours", None) is None


def test_events_can_be_deleted_on_the_scheduler(client):
    client.log_event("ours", 1)
    assert client.get_events("ours")
    client.cluster.scheduler._broker.truncate("ours")
    assert not client.get_events("ours")


def test_a_tasks_metadata_reaches_the_scheduler_with_its_end(client):
    def task():
        working_on("ours")
        return list(running_inputs(get_worker()).values())

    future = client.submit(task)
    assert "ours" in future.result()
    assert client.cluster.scheduler.tasks[future.key].metadata == {INPUT: "ours"}


def test_a_plugin_hears_that_a_worker_runs_in_time_to_keep_tasks_from_it(cluster):
    class Holder(SchedulerPlugin):
        def log_event(self, topic, msg):
            if msg.get("action") == "worker-status-change" and msg["status"] == "running":
                cluster.scheduler.remove_plugin("holder")
                cluster.scheduler.handle_worker_status_change("init", topic, "ours")
                held.append(topic)

    async def let_go():
        cluster.scheduler.handle_worker_status_change("running", held[0], "ours")

    held = []
    with Client(cluster, set_as_default=False) as own:
        future = own.submit(int)
        until(lambda: cluster.scheduler.queued or cluster.scheduler.unrunnable)
        cluster.scheduler.add_plugin(Holder(), name="holder")
        cluster.scale(1)
        until(lambda: held)
        assert own.nthreads()
        assert cluster.scheduler.tasks[future.key].state in ("queued", "no-worker")
        own.sync(let_go)
        assert future.result() == 0


@pytest.mark.parametrize("protocol", ["tcp://", "inproc://"])
def test_a_scheduler_runs_a_function_on_one_worker(protocol):
    options = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    options |= {"host": "127.0.0.1"} if protocol == "tcp://" else {}
    with LocalCluster(n_workers=1, processes=False, protocol=protocol, **options) as cluster:
        (address,) = cluster.scheduler.workers
        assert cluster.sync(ask_worker, cluster.scheduler, address, str, 7) == "7"
        assert "ValueError" in str(cluster.sync(ask_worker, cluster.scheduler, address, int, "x"))


def test_a_scheduler_counts_its_workers_without_listing_them(client):
    answer = client.sync(client.scheduler.identity, n_workers=0)
    assert (answer["n_workers"], answer["workers"]) == (2, {})


def test_our_schedulers_do_less_periodic_work_unless_the_user_says_otherwise():
    own = dask.config.set({"distributed.admin.system-monitor.interval": "3s"})
    with own, starting_scheduler("nothing"), scheduler_only(dashboard=False) as cluster:
        callbacks = cluster.scheduler.periodic_callbacks
        assert (callbacks["tick"].callback_time, callbacks["monitor"].callback_time) == (500, 3000)
        assert not cluster.scheduler.extensions["amm"].running


def test_a_link_to_the_dashboard_follows_dasks_configuration():
    from distributed.utils import format_dashboard_link

    with dask.config.set({"distributed.dashboard.link": "{host}/via/{port}"}):
        assert format_dashboard_link("node", 80) == "node/via/80"


def test_a_tasks_name_is_read_from_its_key():
    from dask.utils import key_split

    assert key_split(("write-shard-" + "0123abcd" * 4, 7)) == "write-shard"


def test_a_process_inherits_dasks_configuration_from_a_variable():
    variables = environment(DASK_INTERNAL_INHERIT_CONFIG=dask.config.serialize({"ours": {"a": 7}}))
    program = "import dask; assert dask.config.get('ours.a') == 7"
    subprocess.run([sys.executable, "-c", program], env=variables, check=True)


def job_of_kind(kind):
    sizes = {"cores": 1, "memory": "1GB", "disk": "1GB", "use-stdin": True}
    settings = jobqueue.default_settings(kind) | sizes
    return jobqueue.make_job(kind, "tls://127.0.0.1:1", "first", settings)


@pytest.mark.parametrize("kind", DIALECTS)
def test_a_job_has_its_script_and_commands_without_a_cluster(kind):
    job = job_of_kind(kind)
    assert "--name first" in job.job_script()
    assert kind == "htcondor" or job.job_header in job.job_script()
    assert job.submit_command.split()[0] in ("sbatch", "qsub", "bsub", "condor_submit")
    assert job.cancel_command.split()[0] in ("scancel", "qdel", "bkill", "condor_rm")


def test_the_workers_of_a_job_are_named_after_it(tmp_path):
    with scheduler_only(dashboard=False) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--name=daskshard_7", "--nworkers=2", "--nthreads=1", "--host=127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        variables = environment(TMPDIR=str(tmp_path))
        with subprocess.Popen(command, env=variables, start_new_session=True) as job:
            try:
                until(lambda: len(cluster.scheduler.workers) == 2 or job.poll() is not None)
                names = [worker.name for worker in cluster.scheduler.workers.values()]
            finally:
                os.killpg(job.pid, signal.SIGKILL)
        assert cluster.scheduler.contact_address is None
    assert len(set(names)) == 2
    assert {jobqueue.job_name_of(name) for name in names} == {"daskshard_7"}
