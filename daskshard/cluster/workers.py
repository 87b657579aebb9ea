"""What the workers that daskshard starts have in common, on this machine or in batch jobs."""

LOOPBACK = "127.0.0.1"

PRELOAD = "daskshard.engine.stages"
"""The module that imports all that tasks need. Without it a worker takes tasks, then imports."""

WORKER_ENVIRONMENT = {
    # A worker is one core's worth of work.
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # Keep freed memory for the next task, since the system is slow to hand out fresh pages.
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # so that Arrow and NumPy reuse each other's
    "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
    # The profiler's look at all threads can deadlock Python 3.11 while a thread starts.
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    # Dask would wake 50 times a second, and take Python's lock from the task, to time its loop.
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    # With one thread, nothing would end a pause.
    "DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "False",
    # Dask removes scratch folders that it can lock, and a shared disk may not show a node's locks.
    "DASK_DISTRIBUTED__WORKER__USE_FILE_LOCKING": "False",
}

# What the allocators keep, and Numba, each take up to a quarter of a gigabyte.
_SMALL_WORKER_BYTES = 10**9
_SMALL_WORKER_ENVIRONMENT = {
    "MIMALLOC_PURGE_DELAY": "0",  # Arrow's own allocator, which leaves fewer gaps than the system's
    "MALLOC_TRIM_THRESHOLD_": str(2**22),
    "MALLOC_MMAP_THRESHOLD_": str(2**22),
    "MALLOC_MMAP_MAX_": "65536",
    "DASKSHARD_NO_NUMBA": "1",
}


def worker_environment(memory: int) -> dict[str, str]:
    """Return the variables for a worker that may use so many bytes."""
    if memory >= _SMALL_WORKER_BYTES:
        return dict(WORKER_ENVIRONMENT)
    environment = WORKER_ENVIRONMENT | _SMALL_WORKER_ENVIRONMENT
    del environment["ARROW_DEFAULT_MEMORY_POOL"]
    return environment
