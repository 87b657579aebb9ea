"""Starts a real Slurm, and runs the tests of beside_slurm.py in its network namespace."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, environment, program

pytestmark = pytest.mark.slow


def test_builds_through_a_real_slurm(tmp_path):
    for name in ("sbatch", "unshare"):
        program(name)
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs root, to start Slurm in a network namespace of its own")
    here = Path(__file__).parent
    command = [here / "with_slurm.sh", sys.executable, "-m", "pytest", here / "beside_slurm.py"]
    command += ["-p", "no:cacheprovider", "--basetemp", tmp_path / "inner"]
    done = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
