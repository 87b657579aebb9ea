"""A real S3 server on loopback."""

import contextlib
import os
import secrets
import socket
import subprocess
import time

import pytest

from tests.support import program

KEYS = {"AWS_ACCESS_KEY_ID": "dummy-access-key", "AWS_SECRET_ACCESS_KEY": "dummy-secret-key"}


def free_ports(count):
    """Return unused ports from below those that the system hands out, which others could get."""
    ports = set()
    while len(ports) < count:
        port = 20_000 + secrets.randbelow(10_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    """Give the server's address, and a filesystem with its keys, for a test's own use."""
    weed = program("weed")
    s3fs = pytest.importorskip("s3fs", reason="needs the package s3fs")
    folder = tmp_path_factory.mktemp("weed")
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *(weed, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-s3.port.iceberg=0"),
        *("-volume.max=100", "-volume.minFreeSpace=10MiB"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(
            command, cwd=folder, env=os.environ | KEYS, stdout=log, stderr=log
        )
    try:
        address, end = ("127.0.0.1", ports["s3.port"]), time.monotonic() + 120
        while True:
            with contextlib.suppress(OSError), socket.create_connection(address):
                break
            assert server.poll() is None, (folder / "log").read_text()
            assert time.monotonic() < end, (folder / "log").read_text()
            time.sleep(0.1)
        endpoint = "http://{}:{}".format(*address)
        key, secret = KEYS.values()
        options = {"endpoint_url": endpoint, "use_listings_cache": False}
        yield endpoint, s3fs.S3FileSystem(key=key, secret=secret, **options)
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def s3(seaweed, monkeypatch):
    """Give the test's own filesystem. daskshard finds the server through the environment."""
    endpoint, fs = seaweed
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    own = {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
    no_files = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG")
    for name, value in (KEYS | own | dict.fromkeys(no_files, os.devnull)).items():
        monkeypatch.setenv(name, value)
    type(fs).clear_instance_cache()
    yield fs
    type(fs).clear_instance_cache()


@pytest.fixture
def bucket(s3):
    name = f"bucket-{secrets.token_hex(4)}"
    s3.mkdir(name)
    return f"s3://{name}"
