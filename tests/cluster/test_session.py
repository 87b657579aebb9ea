import signal

import pytest

from tests.cluster.local.test_launching import run_python

PROGRAM = """
import gc, signal, sys
from distributed.gc import enable_gc_diagnosis
from daskshard.cluster.session import _unwinding_on_signals

def signal_in_a_callback(frame, event, argument):
    if event == "call" and frame.f_code is gc.callbacks[-1].__code__:
        sys.setprofile(None)
        signal.raise_signal(int(sys.argv[1]))

signal.signal(signal.SIGINT, signal.default_int_handler)
enable_gc_diagnosis()
with _unwinding_on_signals() as watch:
    sys.setprofile(signal_in_a_callback)
    gc.collect()
    print("went on")
    try:
        watch()
    except BaseException as error:
        print(repr(error))
print(sys.unraisablehook is sys.__unraisablehook__)
"""
OTHER_ERRORS = """
import sys
from daskshard.cluster.session import _unwinding_on_signals

class Faulty:
    def __del__(self):
        raise ValueError("in a destructor")

sys.unraisablehook = own = lambda dropped: print(dropped.exc_value)
with _unwinding_on_signals():
    Faulty()
print(sys.unraisablehook is own)
"""


@pytest.mark.parametrize(
    ("number", "raised"),
    [(signal.SIGINT, "KeyboardInterrupt()"), (signal.SIGTERM, "SystemExit(143)")],
)
def test_a_signal_in_a_garbage_collection_ends_the_build_with_no_traceback(number, raised):
    done = run_python(PROGRAM, int(number))
    assert done.stdout.splitlines() == ["went on", raised, "True"]
    assert done.stderr == ""


def test_with_no_signal_the_programs_own_hook_gets_the_errors_that_python_drops():
    assert run_python(OTHER_ERRORS).stdout.splitlines() == ["in a destructor", "True"]
