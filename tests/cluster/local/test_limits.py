"""Control groups, laid out in a folder as the kernel's manuals describe them."""

import os
import types

import psutil
import pytest

from daskshard.cluster import Local
from daskshard.cluster.local import limits
from daskshard.display.progress import Progress

GB = 10**9
NO_V1_LIMIT = 9223372036854771712
V2 = "30 23 0:26 / {0}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """\
33 25 0:29 / {0}/cpuset rw shared:11 - cgroup cgroup rw,cpuset
34 25 0:30 / {0}/cpu rw shared:12 - cgroup cgroup rw,cpu,cpuacct
35 25 0:31 / {0}/memory rw - cgroup cgroup rw,memory"""
CASES = {
    "v2, a Slurm job above its task": (
        ("0::/slurm/job_7/step_0/task_0", V2),
        {
            "v2/slurm/memory.max": 200 * GB,
            "v2/slurm/job_7/memory.max": 8 * GB,
            "v2/slurm/job_7/cpu.max": "250000 100000",
            "v2/slurm/job_7/step_0/task_0/memory.max": "max",
            "v2/slurm/job_7/step_0/task_0/cpu.max": "max 100000",
            "v2/slurm/job_8/memory.max": GB,
        },
        (3, 8 * GB),
    ),
    "v2, a container": (
        ("0::/", V2),
        {"v2/memory.high": 4 * GB, "v2/memory.low": GB, "v2/cpu.max": "50000 100000"},
        (1, 4 * GB),
    ),
    "v1 beside an empty v2": (
        ("5:cpuset:/other\n4:memory:/job/step\n2:cpu,cpuacct:/user/me\n0::/me", f"{V1}\n{V2}"),
        {
            "memory/memory.limit_in_bytes": NO_V1_LIMIT,
            "memory/job/memory.limit_in_bytes": 6 * GB,
            "memory/job/step/memory.limit_in_bytes": NO_V1_LIMIT,
            "cpu/user/cpu.cfs_quota_us": 400000,
            "cpu/user/cpu.cfs_period_us": 100000,
            "cpu/user/me/cpu.cfs_quota_us": -1,
            "cpu/user/me/cpu.cfs_period_us": 100000,
        },
        (4, 6 * GB),
    ),
    "v1, a container that sees only its own group": (
        ("4:memory:/pod/a b", r"35 25 0:31 /pod/a\040b {}/my\040memory ro - cgroup none rw,memory"),
        {"my memory/memory.stat": f"cache 0\nhierarchical_memory_limit {2 * GB}\ntotal_rss 5"},
        (64, 2 * GB),
    ),
    "v1, a soft limit": (
        ("4:memory:/job", V1),
        {"memory/job/memory.soft_limit_in_bytes": 3 * GB},
        (64, 3 * GB),
    ),
    "no control groups": (("", ""), {}, (64, 256 * GB)),
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """`machine((groups, mounts), files)` puts this process on 64 cores and 256 GB, in groups."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=256 * GB))
    monkeypatch.setattr(limits, "_PROCESS", tmp_path)

    def lay_out(process, files):
        own = {"cgroup": process[0], "mountinfo": process[1].format(tmp_path)}
        for name, content in (own | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return lay_out


@pytest.mark.parametrize("case", CASES)
def test_the_tightest_limit_above_this_process_holds(case, machine):
    process, files, expected = CASES[case]
    machine(process, files)
    assert (limits.usable_cores(), limits.usable_memory()) == expected


def test_this_machines_limits_are_read():
    assert 1 <= limits.usable_cores() <= os.cpu_count()
    assert 2**20 < limits.usable_memory() <= psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("cluster", "size"),
    [
        (Local(), (8, GB // 2)),
        (Local(2), (2, 2 * GB)),
        (Local(memory_limit="1.5GB"), (2, 1.5 * GB)),
        (Local(memory_limit="9GB"), (1, 9 * GB)),
        (Local(3, "9GB"), (3, 9 * GB)),
    ],
)
def test_no_more_workers_start_than_the_memory_has_room_for(cluster, size, machine):
    machine(("0::/job", V2), {"v2/job/memory.max": 4 * GB})
    assert cluster._size() == size


@pytest.mark.slow
def test_workers_get_their_number_memory_and_settings_from_the_group(machine):
    machine(("0::/job", V2), {"v2/job/memory.max": 900_000_000, "v2/job/cpu.max": "1 1"})
    with Local(dashboard_address="0").start(Progress()) as connection:
        connection.wait_for_a_worker()
        assert connection.memory_limit() == 900_000_000
        assert [*connection.client.run(os.getenv, "DASKSHARD_NO_NUMBA").values()] == ["1"]
