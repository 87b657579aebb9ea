"""What the display takes for granted of IPython, beyond its documentation."""

import subprocess
import sys

from tests.support import environment

PROGRAM = """
from ipykernel.inprocess.ipkernel import InProcessKernel
from IPython.utils.capture import capture_output

from daskshard.display.terminal import show_progress

InProcessKernel()
with capture_output() as shown, show_progress(quiet=False) as progress:
    progress.begin("write", 2, "shards")
    progress.end()
assert "<progress value=2 max=2>" in shown.outputs[-1].data["text/html"]
"""


def test_a_notebooks_shell_is_known_by_its_attribute_kernel(tmp_path):
    command = [sys.executable, "-c", PROGRAM]
    subprocess.run(command, env=environment(IPYTHONDIR=str(tmp_path)), check=True, timeout=300)
