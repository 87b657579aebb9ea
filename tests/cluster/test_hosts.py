"""A build on several hosts with TLS, set up as the manual says, while hosts fail."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.builds import Build, contents, job_of, until
from tests.cluster.network import Network
from tests.support import ROOT, environment, program

pytestmark = pytest.mark.slow

SHARDS = 40
A_SHARD = (
    r"open .*\.tfrecord\.\w+\.partial$"  # not later: a task that syncs lets the next one start
)
COMMIT = r"rename .*/commit\.json$"
DASK = [sys.executable, "-m", "dask"]
# The shortest time that Dask allows for giving up a silent connection.
IMPATIENT = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s"}
WITNESS = """
import json
from distributed import SchedulerPlugin

class Witness(SchedulerPlugin):
    def log_event(self, topic, event):
        if topic == "all" and "worker" in event:
            self.note(event["action"], event["worker"], len(event.get("processing-tasks", ())))

    def transition(self, key, start, finish, *_, worker=None, **__):
        if (start, finish) == ("processing", "memory"):
            self.note("finish", worker, 1)

    def note(self, *event):
        with open("events", "a") as file:
            print(json.dumps(event), file=file)

def dask_setup(scheduler):
    scheduler.add_plugin(Witness())
"""


def tls_settings(folder, trusting=None):
    """Make a key, and return the variable that has Dask use it."""
    folder.mkdir()
    command = (
        "req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=dask -keyout key.pem -out cert.pem"
    )
    subprocess.run([program("openssl"), *command.split()], cwd=folder, check=True)
    own = {"cert": str(folder / "cert.pem"), "key": str(folder / "key.pem")}
    tls = {"ca-file": str((trusting or folder) / "cert.pem")}
    tls |= dict.fromkeys(("scheduler", "worker", "client"), own)
    settings = {"distributed": {"comm": {"require-encryption": True, "tls": tls}}}
    (folder / "dask.yaml").write_text(json.dumps(settings))
    return {"DASK_CONFIG": str(folder / "dask.yaml")}


class Node:
    """A host whose worker is started again whenever it ends, and is held at its first shard."""

    def __init__(self, network, name, home, scheduler, variables):
        self.host, self._home, self._gate = network.add(name), home, home / name
        self._gate.mkdir()
        worker = [*DASK, "worker", scheduler, "--nthreads=1", "--interface=eth0", "--no-dashboard"]
        variables = environment(
            PYTHONPATH=os.pathsep.join(map(str, [Path(__file__).parent / "gate", ROOT])),
            GATE=str(self._gate),
            GATE_AT=A_SHARD,
            TMPDIR=str(self._gate),
            DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED="False",
            **variables,
        )
        again = ["sh", "-c", 'while true; do "$@"; sleep 1; done', "sh"]
        self.host.start([*again, *worker], self._gate / "log", env=variables, cwd=self._gate)

    def shard(self):
        """Return the shard that the worker is about to write, or None before that."""
        link = self._gate / "file"
        return link.readlink().with_suffix("").with_suffix("") if link.is_symlink() else None

    def go_on(self):
        (self._gate / "open").touch()

    def events(self, kind):
        """Return the number of tasks in each of the scheduler's events of a kind on this host."""
        lines = (self._home / "events").read_text().split("\n")[:-1]
        return [
            tasks
            for action, worker, tasks in map(json.loads, lines)
            if action == kind and worker.startswith(f"tls://{self.host.address}:")
        ]


def test_a_build_over_tls_outlives_a_host_that_is_cut_off_and_one_that_is_lost(
    tmp_path, input, build
):
    out, keys = tmp_path / "out", tls_settings(tmp_path / "keys")
    (tmp_path / "witness.py").write_text(WITNESS)
    with Network() as network:
        head = network.add("head")
        address = f"tls://{head.address}:8786"
        serve = [*DASK, "scheduler", f"--host={address}", "--no-dashboard", "--preload=witness.py"]
        variables = environment(TMPDIR=str(tmp_path), **keys, **IMPATIENT)
        head.start(serve, tmp_path / "scheduler.log", env=variables, cwd=tmp_path)
        steady = Node(network, "steady", tmp_path, address, keys)
        back = Node(network, "back", tmp_path, address, keys | IMPATIENT)
        # This one doesn't notice the cut, so its task lives on.
        patient = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "1000s"}
        lost = Node(network, "lost", tmp_path, address, keys | patient)

        def start_build(name, out, host, variables):
            options = {"within": host.within, "shards": SHARDS, **variables}
            started = Build(tmp_path / name, input, out, "--scheduler", address, **options)
            return network.enter_context(started)

        until((tmp_path / "events").exists)
        running = start_build("client", out, head, keys | {"at": COMMIT})
        running.until(lambda: steady.shard() and back.shard() and lost.shard())
        (tmp_path / "events").write_text("")  # only what follows the cut counts
        network.cut_off(back.host)
        network.cut_off(lost.host)

        # Meanwhile, a peer that trusts the scheduler, but has another key, is refused.
        other_keys = tls_settings(tmp_path / "other-keys", trusting=tmp_path / "keys")
        other_keys["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "5s"
        stranger = start_build("stranger", tmp_path / "other", network.add("stranger"), other_keys)
        assert stranger.end() == 1
        assert stranger.said.startswith(f"Error: Can't reach a Dask scheduler at {address}")
        assert "TLS keys" in stranger.said
        until(lambda: "CERTIFICATE_VERIFY_FAILED" in (tmp_path / "scheduler.log").read_text())

        # The scheduler gives both hosts up, with their tasks.
        running.until(lambda: back.events("remove-worker") and lost.events("remove-worker"))
        assert back.events("remove-worker")[0] > 0
        assert lost.events("remove-worker")[0] > 0

        # One writes its shard though it is cut off, comes back, and works again.
        assert not back.shard().exists()
        back.go_on()
        running.until(back.shard().exists)
        assert not back.events("add-worker")
        finished = len(back.events("finish"))
        network.reconnect(back.host)
        running.until(lambda: len(back.events("finish")) > finished)
        assert back.events("add-worker")

        # The other, still cut off, writes over its shard once that is redone. Then it is gone.
        steady.go_on()
        running.held()
        redone = lost.shard().stat().st_ino
        lost.go_on()
        running.until(lambda: lost.shard().stat().st_ino != redone)
        lost.host.power_off()

        running.go_on()
        assert running.end() == 0, running.said
        assert not lost.events("add-worker")
        assert not steady.events("remove-worker")
    assert "Warning" not in running.said
    assert contents(out) == contents(build(job_of(input, SHARDS)))
    assert not (tmp_path / "other").exists()


def test_no_host_outlives_a_test_that_fails(tmp_path):
    with contextlib.suppress(ZeroDivisionError), Network() as network:
        host = network.add("one")
        host.start(["sh", "-c", "setsid sleep 1000 & echo started"], tmp_path / "log")
        until((tmp_path / "log").read_text)
        space = os.readlink(f"/proc/{host.pid}/ns/net")
        assert len(processes_in(space)) >= 3
        raise ZeroDivisionError
    assert not processes_in(space)


def processes_in(space):
    links = Path("/proc").glob("[0-9]*/ns/net")
    return [link for link in links if os.path.realpath(link).endswith(space)]
