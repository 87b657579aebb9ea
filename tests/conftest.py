import collections
import gc
import os
import time

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# These files take minutes each, so they start first.
LONGEST = (
    "test_docs.py",
    "test_notebooks.py",
    "test_real_systems.py",
    "test_benchmark_examples.py",
    "test_projects.py",
    "test_hosts.py",
)


@pytest.fixture(scope="module", autouse=True)
def _cheap_collections():
    """Spare the garbage collector what earlier files imported: a pass over it takes seconds."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def client():
    """A real cluster inside this process, which spares each test the start of workers."""
    import dask
    from distributed import Client

    # As on the workers that daskshard starts: the profiler can deadlock Python 3.11.
    with dask.config.set({"distributed.worker.profile.enabled": False}):
        client = Client(
            processes=False,
            n_workers=2,
            threads_per_worker=1,
            protocol="tcp://",
            host="127.0.0.1",
            worker_dashboard_address="127.0.0.1:0",
            dashboard_address="127.0.0.1:0",
            memory_limit=None,
            set_as_default=False,
            silence_logs=50,
        )
    with client:
        yield client


def wait_until_idle(client):
    """A failed build's running tasks go on, and would write while a test looks at the folder."""
    workers, deadline = client.cluster.workers.values(), time.monotonic() + 120
    while time.monotonic() < deadline and any(
        worker.state.all_running_tasks or worker.state.ready for worker in workers
    ):
        time.sleep(0.01)


@pytest.fixture(scope="session")
def build(client, tmp_path_factory):
    """`build(job, out=None, **options)` runs a job on `client`, and gives its folder."""
    import daskshard
    from daskshard.cluster.existing import ActiveClient

    def run(job, out=None, **options):
        out = out or tmp_path_factory.mktemp("out")
        try:
            daskshard.build(job, out, cluster=ActiveClient(client), quiet=True, **options)
        except BaseException:
            wait_until_idle(client)
            raise
        return out

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs all that tests need, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("DASKSHARD_NO_SKIPS"):
        report.outcome = "failed"
    return report


def pytest_runtest_setup(item):
    for mark in item.iter_markers("newer"):
        package, version = mark.args
        pytest.importorskip(package, minversion=version)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    """Leave out the slow tests unless they are asked for, and end with the shortest files."""
    slow = [item for item in items if item.get_closest_marker("slow")]
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=slow)
        items[:], slow = [item for item in items if not item.get_closest_marker("slow")], []
    slow_tests, tests = (collections.Counter(item.path for item in some) for some in (slow, items))

    def place(item):
        path = item.path
        return path.name not in LONGEST, -slow_tests[path], -tests[path], path

    items.sort(key=place)


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--slow"):
        terminalreporter.write_line("Slow tests were left out. `make test ARGS=--slow` adds them.")
