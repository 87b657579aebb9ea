import signal

import pytest

from tests.cluster.local.test_launching import run_python

PROGRAM = """
import gc, signal, sys
from daskshard.cluster.session import _unwinding_on_signals

signal.signal(signal.SIGINT, signal.default_int_handler)
with _unwinding_on_signals() as watch:
    gc.callbacks.append(lambda *_: signal.raise_signal(int(sys.argv[1])))
    gc.collect()
    gc.callbacks.pop()
    print("went on")
    try:
        watch()
    except BaseException as error:
        print(repr(error))
"""


@pytest.mark.parametrize(
    ("number", "raised"),
    [(signal.SIGINT, "KeyboardInterrupt()"), (signal.SIGTERM, "SystemExit(143)")],
)
def test_a_signal_that_comes_in_a_garbage_collection_still_ends_the_build(number, raised):
    assert run_python(PROGRAM, str(int(number))).stdout.splitlines() == ["went on", raised]
