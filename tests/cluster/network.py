"""A network of simulated hosts. Each has namespaces of its own, and so has the switch between them.

Nothing of the machine's own network is touched. A host's first process ends when its standard
input closes, and the kernel then ends all its others: also if the test is killed.
"""

import contextlib
import os
import subprocess

import psutil
import pytest

from tests.support import program

UNSHARE = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
SYSTEM_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


class Host:
    def __init__(self, name, address=None):
        self.name, self.address, self._started = name, address, []
        self._holder = subprocess.Popen(
            [*UNSHARE, "sh", "-c", "echo up; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"up\n"
        (first,) = psutil.Process(self._holder.pid).children()
        self.pid = first.pid
        self.within = ["nsenter", f"--target={self.pid}", "--net", "--pid", "--mount", "--wd=."]
        assert os.readlink(f"/proc/{self.pid}/ns/net") != os.readlink("/proc/self/ns/net")

    def configure(self, *command, script):
        """Give `ip` or `nft` a script, in this host's network."""
        enter = ["nsenter", f"--target={self.pid}", "--net"]
        variables = os.environ | {"PATH": SYSTEM_PATH}
        subprocess.run([*enter, *command, "-"], input=script, text=True, env=variables, check=True)

    def start(self, command, log, **options):
        with log.open("w") as file:
            words = [*self.within, *map(str, command)]
            self._started.append(subprocess.Popen(words, stdout=file, stderr=file, **options))

    def power_off(self):
        """Kill all of the host's processes, and wait until they are gone."""
        self._holder.stdin.close()
        self._holder.stdout.close()
        for process in (self._holder, *self._started):
            process.wait(120)


class Network(contextlib.ExitStack):
    """Hosts on one switch. All are gone after the block."""

    def __init__(self):
        super().__init__()
        for name in ("unshare", "nsenter"):
            program(name)
        tools = subprocess.run(
            "command -v ip && command -v nft", shell=True, env={"PATH": SYSTEM_PATH}
        )
        if tools.returncode or os.geteuid() or subprocess.run([*UNSHARE, "true"]).returncode:
            pytest.skip("needs root, iproute2 and nftables, to make a network of namespaces")
        self._hosts = []

    def __enter__(self):
        self._switch = Host("switch")
        self.callback(self._switch.power_off)
        self._switch.configure("ip", "-batch", script="link add name switch up type bridge\n")
        self._filter("""
            table bridge cuts {
                set ports { type ifname; }
                chain forward {
                    type filter hook forward priority 0
                    iifname @ports drop
                    oifname @ports drop
                }
            }
        """)
        return self

    def add(self, name):
        """Plug in a new host, at an address of the range that is set aside for examples."""
        host = Host(name, f"192.0.2.{len(self._hosts) + 1}")
        self.callback(host.power_off)
        self._hosts.append(host)
        cable = f"link add name {name} up master switch type veth peer name eth0 netns {host.pid}\n"
        self._switch.configure("ip", "-batch", script=cable)
        setup = f"link set lo up\naddress add {host.address}/24 dev eth0\nlink set eth0 up\n"
        host.configure("ip", "-batch", script=setup)
        return host

    def cut_off(self, host):
        """Drop all packets from and to a host, so that neither side is told."""
        self._filter(f'add element bridge cuts ports {{ "{host.name}" }}\n')

    def reconnect(self, host):
        self._filter(f'delete element bridge cuts ports {{ "{host.name}" }}\n')

    def _filter(self, script):
        self._switch.configure("nft", "-f", script=script)
