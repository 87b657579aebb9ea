import subprocess
import sys
import threading
import time

import pytest

from daskshard.core.storage.waiting import MOST_AT_ONCE, side_by_side
from tests.support import environment


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("count", [0, 1, 2, 17, 1000])
def test_results_keep_the_order_of_their_items(count, remote):
    assert side_by_side(str, iter(range(count)), remote=remote) == list(map(str, range(count)))


def test_calls_on_a_remote_store_are_all_under_way_at_once():
    together = threading.Barrier(MOST_AT_ONCE, timeout=60)
    places = side_by_side(lambda _: together.wait(), range(MOST_AT_ONCE), remote=True)
    assert sorted(places) == list(range(MOST_AT_ONCE))


def test_a_disk_that_keeps_calls_waiting_gets_threads():
    def slow(_):
        time.sleep(0.002)
        return threading.get_ident()

    threads = side_by_side(slow, range(40), remote=False)
    assert threads[0] == threading.get_ident() != threads[-1]


def test_an_error_is_raised_and_ends_the_other_calls():
    called = []

    def call(item):
        called.append(item)
        if item == 0:
            raise OSError("no")
        time.sleep(0.01)

    with pytest.raises(OSError, match="no"):
        side_by_side(call, range(100_000), remote=True)
    assert len(called) < 50_000


def test_a_thread_that_outlives_the_main_one_still_gets_its_results():
    script = (
        "import threading; from daskshard.core.storage.waiting import side_by_side;"
        "threading.Thread(target=lambda: threading.main_thread().join()"
        " or print(side_by_side(abs, [-1, -2], remote=True))).start()"
    )
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, env=environment(), text=True) == "[1, 2]\n"
