from distributed import Client, Worker

from daskshard.cluster.batch import scheduler
from daskshard.cluster.keys import temporary_security


def test_workers_beat_as_seldom_as_our_scheduler_tells_them(monkeypatch, tmp_path):
    """Dask documents neither the handler nor its answer."""
    monkeypatch.setattr(scheduler, "heartbeat_seconds", lambda workers: 40 + workers)
    security, loopback = (
        temporary_security(),
        {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
    )

    async def interval(address):
        options = {"security": security, "local_directory": str(tmp_path), **loopback}
        async with Worker(address, **options) as worker:
            await worker.heartbeat()
            return worker.periodic_callbacks["heartbeat"].callback_time

    with (
        scheduler.tls_scheduler(loopback, security) as cluster,
        Client(cluster, security=security, set_as_default=False) as client,
    ):
        assert client.sync(interval, cluster.scheduler_address) == 41_000
