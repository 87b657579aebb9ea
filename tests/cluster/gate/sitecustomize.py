"""Holds a build at one file operation, in whichever of its processes gets there first.

Python runs this at start-up when its folder is on PYTHONPATH. The process links `reached` in the
folder GATE to its id and `file` to the file, and waits until there is an `open` there.
"""

import os
import re
import sys
import time


def hold(event, arguments):
    if event in ("open", "os.mkdir", "os.rename"):
        path = arguments[1] if event == "os.rename" else arguments[0]
        if re.search(os.environ["GATE_AT"], f"{event} {path}"):
            try:
                os.symlink(str(os.getpid()), f"{os.environ['GATE']}/reached")
            except FileExistsError:
                return
            os.symlink(path, f"{os.environ['GATE']}/file")
            while not os.path.exists(f"{os.environ['GATE']}/open"):
                time.sleep(0.02)


if "GATE" in os.environ:
    sys.addaudithook(hold)
