"""The workers' launcher, which the command starts before it knows its options."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile

import psutil
import pytest

from daskshard.cluster.local import launcher, launching
from daskshard.cluster.local.launching import OUT_OF_MEMORY, Order, head_start, launch
from daskshard.cluster.workers import PRELOAD, WORKER_ENVIRONMENT
from tests.cluster.builds import until
from tests.support import environment, run_cli


@pytest.fixture(autouse=True)
def own_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def run_python(program, *words, **options):
    command = [sys.executable, "-c", program, *map(str, words)]
    options = {"env": environment(), "timeout": 300, **options}
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_the_command_starts_the_launcher_before_any_slow_import(tmp_path):
    program = """
import sys

def stop_at_the_first_process(event, arguments):
    if event == "subprocess.Popen":
        print(*arguments[1])
        sys.exit(str(sorted({"dask", "numpy", "psutil", "pydantic"} & set(sys.modules))))

sys.addaudithook(stop_at_the_first_process)
from daskshard.cli import main
main()
"""
    done = run_python(program, "build", "in", "-o", "out", env=environment(TMPDIR=str(tmp_path)))
    assert launcher.__name__ in done.stdout
    assert done.stderr == "[]\n"


@pytest.mark.slow
def test_the_preloaded_module_imports_the_dataframes_and_no_framework():
    done = run_python(f"import sys, {PRELOAD}; print(*sys.modules)")
    imported = set(done.stdout.split())
    assert {"dask.dataframe", "daskshard.engine.write"} <= imported, done.stderr
    assert not {"bokeh", "tensorflow", "daskshard.cluster.local.cluster"} & imported


@pytest.mark.parametrize("more", [{}, {"MALLOC_ARENA_MAX": "2"}])
def test_an_early_launcher_serves_only_if_its_settings_are_those_asked_for(more):
    with head_start():
        (early,) = launching._early
        with contextlib.closing(launch(WORKER_ENVIRONMENT | more)) as started:
            found = until(psutil.Process(started.process.pid).environ)  # empty early in `exec`
            assert found.items() >= (WORKER_ENVIRONMENT | more).items()
            assert (started is early) == os.path.exists(early.scratch) == (not more)
    assert early.process.poll() is not None


@pytest.mark.slow
def test_a_refused_build_leaves_no_launcher_behind(tmp_path):
    variables = environment(TMPDIR=str(tmp_path))
    done = run_cli("build", tmp_path / "absent", "-o", tmp_path / "out", env=variables)
    assert done.returncode == 1
    assert not any(tmp_path.iterdir())
    for process in psutil.process_iter(["cmdline"]):
        assert not any(word.startswith(f"{tmp_path}/") for word in process.info["cmdline"] or ())


def test_only_the_folders_of_killed_builds_are_swept_away(tmp_path):
    killed = tmp_path / f"{launching.scratch_prefix()}killed"
    killed.mkdir()
    (killed / launching.LOG).touch()
    with contextlib.closing(launch({})) as stopped:
        stopped.stop()  # its client has yet to read the log, and to close its scheduler
        launcher._remove_abandoned(tmp_path)
        assert list(tmp_path.iterdir()) == [stopped.log.parent]


def test_another_machines_folder_in_a_shared_temporary_directory_is_kept(tmp_path, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(socket, "gethostname", lambda: "another-node")
        theirs = tmp_path / f"{launching.scratch_prefix()}running"
    theirs.mkdir()
    (theirs / launching.LOG).touch()  # not locked, as far as this machine can see
    launcher._remove_abandoned(tmp_path)
    assert theirs.exists()


def test_workers_that_never_connect_are_given_up_however_slowly_they_fail(tmp_path):
    program = """
import os, sys
from daskshard.cluster.local import launcher

launcher.PRELOAD, launcher._EARLY_SECONDS, launcher._EARLY_DEATHS = "os", 0, 2
launcher.main(sys.argv[1], os.getppid())
"""
    order = Order("nothing://127.0.0.1:1", workers=1, memory=2**40)
    done = run_python(program, tmp_path, input=json.dumps(order) + "\n")
    assert done.returncode not in (0, OUT_OF_MEMORY)
    assert done.stderr.count("unknown address scheme") >= 3
    assert "INFO" not in done.stderr
    first_death, end = done.stdout.splitlines()
    assert first_death.endswith(" - A worker ended with status 1.")
    assert end == "Workers keep dying as they start. The last ended with status 1."
