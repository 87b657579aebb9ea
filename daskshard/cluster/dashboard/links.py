"""How a user's browser gets to the dashboard."""

from __future__ import annotations

import os
import shlex
import socket

import dask
import psutil
from distributed.utils import format_dashboard_link

from daskshard.cluster.connection import Connection

PAGE = "/daskshard"

_DASK_LINK = "{scheme}://{host}:{port}/status"
_REMOTE_SESSION = ("SSH_CONNECTION", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "_CONDOR_JOB_AD")


def dashboard_lines(connection: Connection, has_page: bool) -> list[str]:
    """Return the address of our page, or else of Dask's, and any tunnel that it takes."""
    tunnel: list[str] = []
    try:
        if connection.dashboard is None:
            link = connection.client.dashboard_link
        else:
            link, tunnel = _own_link(*connection.dashboard, remote=not connection.local)
    except KeyError:  # no dashboard, or a link in Dask's configuration with an unset variable
        return []
    if not link:
        return []
    if has_page and link.endswith("/status"):  # a site's own link may lead anywhere
        link = link.removesuffix("/status") + PAGE
    return [f"Dashboard: {link}", *tunnel]


def _own_link(host: str, port: int, remote: bool) -> tuple[str, list[str]]:
    """Return the link to a dashboard that this process serves, and the lines about a tunnel."""
    machine = socket.gethostname()
    link: str = format_dashboard_link(machine if host in ("0.0.0.0", "::") else host, port)
    if dask.config.get("distributed.dashboard.link") != _DASK_LINK:  # the site knows the way
        return link, []
    if prefix := os.environ.get("JUPYTERHUB_SERVICE_PREFIX"):
        base = os.environ.get("JUPYTERHUB_PUBLIC_URL") or prefix
        return f"{base.rstrip('/')}/proxy/{port}/status", []
    if host.startswith("127.") and (remote or any(map(os.environ.get, _REMOTE_SESSION))):
        login = shlex.quote(f"{psutil.Process().username()}@{machine}")
        return link, [f"  from your own machine: ssh -N -L {port}:{host}:{port} {login}"]
    return link, []
