"""Each notebook runs from top to bottom in a real kernel, and shows its progress."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, environment, program, qkeras_python

pytestmark = pytest.mark.slow

EXECUTE = """
import sys, nbclient, nbformat
print(nbclient.execute(nbformat.read(sys.argv[1], 4), timeout=600))
"""


def execute(name, folder, python=sys.executable, beside=(), **variables):
    path = f"{Path(python).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        [*beside, python, "-c", EXECUTE, ROOT / "notebooks" / f"{name}.ipynb"],
        cwd=folder,
        env=environment(PATH=path, **variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "<progress" in done.stdout
    assert "command not found" not in done.stdout


def test_smartpixels_to_qkeras(tmp_path):
    execute("smartpixels_to_qkeras", tmp_path, qkeras_python())


def test_your_hdf5_to_pytorch(tmp_path):
    pytest.importorskip("torch", reason="needs the torch extra")
    execute("your_hdf5_to_pytorch", tmp_path)


def test_batch_system(tmp_path):
    program("sbatch")
    if os.geteuid():
        pytest.skip("needs root, to start Slurm in a network namespace of its own")
    slurm = [ROOT / "tests/cluster/batch/with_slurm.sh"]
    execute("batch_system", tmp_path, beside=slurm, DASK_JOBQUEUE__SLURM__INTERFACE="lo")
