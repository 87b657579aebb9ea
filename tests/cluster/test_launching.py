"""The workers' launcher, which the command starts before it knows its options."""

import contextlib
import os

import psutil
import pytest

from daskshard.cluster.local import launching
from daskshard.cluster.local.launching import WORKER_ENVIRONMENT, head_start, launch
from tests.support import environment, run_cli


@pytest.mark.parametrize("more", [{}, {"MALLOC_ARENA_MAX": "2"}])
def test_an_early_launcher_serves_only_if_its_settings_are_those_asked_for(more):
    with head_start():
        (early,) = launching._early
        with contextlib.closing(launch(WORKER_ENVIRONMENT | more)) as launcher:
            found = psutil.Process(launcher.process.pid).environ()
            assert found.items() >= (WORKER_ENVIRONMENT | more).items()
            assert (launcher is early) == os.path.exists(early.scratch) == (not more)
    assert early.process.poll() is not None


def test_a_refused_build_leaves_no_launcher_behind(tmp_path):
    variables = environment(TMPDIR=str(tmp_path))
    done = run_cli("build", tmp_path / "absent", "-o", tmp_path / "out", env=variables)
    assert done.returncode == 1
    assert not any(tmp_path.iterdir())
    commands = (process.info["cmdline"] or () for process in psutil.process_iter(["cmdline"]))
    assert not any(word.startswith(str(tmp_path)) for words in commands for word in words)
