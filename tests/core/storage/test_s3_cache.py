"""A loader's cache in front of a real S3 server, whose requests are counted as they arrive."""

import collections
import contextlib
import re
import select
import socket
import socketserver
import subprocess
import sys
import threading

import pytest

from tests.datasets import numbered, write_dataset
from tests.support import environment

pytestmark = pytest.mark.slow

RANK = """
import sys
import daskshard

url, cache, rank = sys.argv[1:]
ranks = {"rank": int(rank), "world_size": 4, "global_batch_size": 20}
loader = daskshard.load(url, shuffle=True, cache=cache, **ranks)
print("loaded", flush=True)
for line in sys.stdin:
    loader.set_epoch(int(line))
    print(*(row for batch in loader for row in batch["row"]), flush=True)
"""


@pytest.fixture
def requests(s3, seaweed, monkeypatch):
    """Have daskshard reach the server through a relay, which notes each request's verb and file."""
    seen, port = [], int(seaweed[0].rpartition(":")[2])

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                socket.create_connection(("127.0.0.1", port)) as server,
                contextlib.suppress(ConnectionError),
            ):
                other = {self.request: server, server: self.request}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(2**16):
                    if ready is self.request:
                        seen.extend(re.findall(r"(GET|HEAD) \S*/(\S*) HTTP", data.decode()))
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.server_address[1]}")
        yield seen
        relay.shutdown()


@pytest.mark.parametrize("layout", ["batches", "rows"])
def test_four_processes_fetch_each_shard_once(tmp_path, s3, bucket, requests, layout):
    folder, cache = (
        write_dataset(tmp_path / "out", numbered(200), 20, layout=layout),
        tmp_path / "c",
    )
    for file in folder.iterdir():
        s3.pipe_file(f"{bucket}/out/{file.name}", file.read_bytes())

    def epoch(number):
        """Return the requests that the ranks make in an epoch."""
        requests.clear()
        for rank in ranks:
            print(number, file=rank.stdin, flush=True)
        rows = [int(row) for rank in ranks for row in rank.stdout.readline().split()]
        assert sorted(rows) == list(range(200))
        return list(requests)

    def fetched(made):
        return collections.Counter(name for verb, name in made if verb == "GET")

    with contextlib.ExitStack() as stack:
        ranks, pipes = [], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        for number in range(4):
            command = [sys.executable, "-c", RANK, f"{bucket}/out", cache, str(number)]
            ranks.append(stack.enter_context(subprocess.Popen(command, env=environment(), **pipes)))
            stack.callback(ranks[-1].kill)
        assert [rank.stdout.readline() for rank in ranks] == ["loaded\n"] * 4
        assert set(fetched(requests)) == {"manifest.json"}

        assert fetched(epoch(0)) == {file.name: 1 for file in folder.glob("train-*")}
        assert epoch(1) == []
        (copy,) = cache.rglob("train-3.tfrecord")
        content = bytearray(copy.read_bytes())
        content[100] ^= 1
        copy.write_bytes(content)
        assert fetched(epoch(2)) == {"train-3.tfrecord": 1}
        assert epoch(3) == []
