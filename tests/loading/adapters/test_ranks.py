"""Two real ranks on loopback train for three epochs, and see every row once in each."""

import os
import subprocess
import sys

import pytest

from tests.loading.adapters import training
from tests.loading.adapters.training import orders, run_ranks
from tests.support import program, qkeras_python

pytestmark = pytest.mark.slow


@pytest.fixture
def own_network():
    """Give the prefix for commands in a network namespace that has only loopback."""
    unshare, nsenter, ip = map(program, ("unshare", "nsenter", "ip"))
    if os.geteuid() != 0 or subprocess.run([unshare, "--net", "true"]).returncode:
        pytest.skip("needs root, since TensorFlow's servers listen on every interface")
    # getaddrinfo finds no address family with 127.0.0.1 alone.
    script = '"$0" link set lo up && "$0" addr add 127.0.0.2/8 dev lo && echo up && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([unshare, "--net", "sh", "-c", script, ip], **pipes) as holder:
        assert holder.stdout.readline() == b"up\n"
        yield [nsenter, f"--net=/proc/{holder.pid}/ns/net"]


def assert_every_row_once_in_three_orders(folder, one, other):
    assert one.keys() == other.keys()
    for name in one:
        epochs = [mine + yours for mine, yours in zip(one[name], other[name], strict=True)]
        assert [sorted(rows) for rows in epochs] == [list(range(64))] * 3, name
        assert len(set(map(tuple, epochs))) == 3, name
        if not name.endswith("no ranks"):  # else the framework shares the rows out
            for rank, found in enumerate([one, other]):
                expected = orders(folder, rank=rank, world_size=2)
                assert list(map(sorted, found[name])) == list(map(sorted, expected)), name


@pytest.mark.parametrize("keras", ["keras2", "keras3"])
def test_under_tf_distribute(folder, keras, own_network):
    python = qkeras_python() if keras == "keras2" else sys.executable
    ranks = run_ranks(training.tf_distribute, folder, python=python, prefix=own_network)
    for found in ranks:
        assert found.pop("refusal").endswith("use: loader.to_tensorflow(x, y)")
        assert found.pop("steps") == [10, 10, 6, 6]
        assert "a step won't have global_batch_size rows" in found.pop("warning")
        assert ("fit, ranks" in found) == (keras == "keras2")
    assert_every_row_once_in_three_orders(folder, *ranks)


def test_under_keras3_distribution(folder):
    pytest.importorskip("torch", reason="needs the torch extra")
    ranks = run_ranks(training.keras_distribution, folder, KERAS_BACKEND="torch")
    for found in ranks:
        for refusal in found.pop("refusals"):
            assert refusal.endswith("distribution().auto_shard_dataset = False")
    assert_every_row_once_in_three_orders(folder, *ranks)


def test_under_torchs_ddp_and_lightning(folder):
    pytest.importorskip("lightning", reason="needs the test-frameworks extra")
    ranks = run_ranks(training.torch_ranks, folder)
    for found in ranks:
        assert "Each of the 2 ranks gets all rows" in found.pop("warnings")[0]
    assert_every_row_once_in_three_orders(folder, *ranks)
