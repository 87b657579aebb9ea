"""Starting real servers on loopback."""

import contextlib
import getpass
import os
import socket
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.slow_store.seaweed import free_ports
from tests.support import program

# XRootD won't run as root, and no server would heed permissions. In a user namespace of its own,
# a server is nobody, and owns root's files.
AS_A_USER = [] if os.geteuid() else ["unshare", "--map-user=65534", "--map-group=65534"]
USER = "nobody" if AS_A_USER else getpass.getuser()


class Site(NamedTuple):
    """One folder, as a URL and on the disk, and the process that serves it."""

    url: str
    folder: Path
    server: psutil.Process | None


@contextlib.contextmanager
def running(command, folder, port=None, stdin=None, **environment):
    """Run a server for the block, which starts once the `port` answers."""
    with (folder / "log").open("ab") as log:
        server = psutil.Popen(
            command, cwd=folder, env=os.environ | environment, stdin=stdin, stdout=log, stderr=log
        )
    try:
        end = time.monotonic() + 120
        while port:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            assert server.poll() is None, (folder / "log").read_text()
            assert time.monotonic() < end, (folder / "log").read_text()
            time.sleep(0.02)
        yield server
    finally:
        hang_up(server)
        server.kill()
        server.wait()


def hang_up(server):
    """End the processes that hold a server's connections."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in server.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()


def write_key(path):
    """Write a new SSH key, and its public half beside it."""
    key, forms = Ed25519PrivateKey.generate(), serialization
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    path.write_bytes(
        key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption())
    )
    public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    path.with_suffix(".pub").write_bytes(public)


@contextlib.contextmanager
def sshd(folder, home, *settings, most_bytes=None):
    """Run OpenSSH for the key in `home`. No file that it writes can grow past `most_bytes`."""
    pytest.importorskip("paramiko", reason="needs the package paramiko")
    (port,), served = free_ports(1), folder / "served"
    served.mkdir()
    write_key(folder / "host_key")
    settings = [
        *settings,
        *(f"ListenAddress 127.0.0.1:{port}", f"HostKey {folder}/host_key", "PidFile none"),
        *(f"AuthorizedKeysFile {home}/.ssh/id_ed25519.pub", "StrictModes no"),
        *("PasswordAuthentication no", "KbdInteractiveAuthentication no"),
        *("Subsystem sftp internal-sftp", "ForceCommand internal-sftp", "DisableForwarding yes"),
    ]
    (folder / "sshd_config").write_text("\n".join(settings))
    command = [*AS_A_USER, os.path.realpath(program("sshd")), "-De", "-f", folder / "sshd_config"]
    if most_bytes:
        command = ["env", "--ignore-signal=XFSZ", "prlimit", f"--fsize={most_bytes}", *command]
    with running(command, folder, port, subprocess.DEVNULL) as server:
        yield Site(f"sftp://{USER}@127.0.0.1:{port}{served}", served, server)


@contextlib.contextmanager
def xrootd(folder, listener, exported, rights="r/w"):
    """Run XRootD on a listening socket, handed over as systemd does: it can't bind to loopback."""
    pytest.importorskip("XRootD", reason="needs the package xrootd")
    port = listener.getsockname()[1]
    settings = [f"xrd.port {port}", f"all.export {exported} {rights}", "xrd.network nodnr"]
    (folder / "xrootd.cfg").write_text("\n".join([*settings, f"all.adminpath {folder}", ""]))
    handing_over = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
    command = [*AS_A_USER, program("xrootd"), "-I", "v4", "-c", "xrootd.cfg"]
    with running(["sh", "-c", handing_over, "sh", *command], folder, stdin=listener) as server:
        end = time.monotonic() + 120
        while "initialization completed" not in (log := (folder / "log").read_text())[-200:]:
            assert server.poll() is None, log
            assert time.monotonic() < end, log
            time.sleep(0.02)
        assert {one.laddr.ip for one in server.net_connections()} == {"127.0.0.1"}
        yield Site(f"root://127.0.0.1:{port}/{exported}", exported, server)
