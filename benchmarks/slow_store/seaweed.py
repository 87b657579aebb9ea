"""SeaweedFS as an S3 server on loopback."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import time

KEYS = {"AWS_ACCESS_KEY_ID": "dummy-access-key", "AWS_SECRET_ACCESS_KEY": "dummy-secret-key"}
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
_START_SECONDS = 120


def free_ports(count):
    """Return unused ports from below those that the system hands out, which others could get."""
    ports = set()
    while len(ports) < count:
        port = 20_000 + secrets.randbelow(10_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


def client_environment(endpoint):
    """Return the variables that lead a client to an endpoint, and keep a user's own files out."""
    no_files = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG")
    own = {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
    return KEYS | own | dict.fromkeys(no_files, os.devnull)


@contextlib.contextmanager
def serving(weed, folder, reader_keys=None):
    """Run the program `weed` on an empty folder, and give its S3 port.

    `KEYS` may do everything, and `reader_keys` only read.
    """
    users = [("owner", ["Admin", "Read", "Write", "List"], KEYS.values())]
    if reader_keys:
        users.append(("reader", ["Read"], reader_keys.values()))
    identities = [
        {"name": name, "actions": rights, "credentials": [{"accessKey": key, "secretKey": secret}]}
        for name, rights, (key, secret) in users
    ]
    (folder / "keys.json").write_text(json.dumps({"identities": identities}))
    names = [*_PORTS, "s3.port", "s3.port.grpc"]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *(weed, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-s3.port.iceberg=0"),
        # Each bucket takes several volumes.
        *("-volume.max=1000", "-volume.minFreeSpace=10MiB"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-s3.config=keys.json"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            end = time.monotonic() + _START_SECONDS
            while not _answers(ports["s3.port"]):
                if server.poll() is not None or time.monotonic() > end:
                    raise RuntimeError(f"SeaweedFS didn't start:\n{(folder / 'log').read_text()}")
                time.sleep(0.02)
            yield ports["s3.port"]
        finally:
            server.kill()


def _answers(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
