"""What the workers that daskshard starts have in common, on this machine or in batch jobs."""

LOOPBACK = "127.0.0.1"

PRELOAD = "daskshard.engine.stages"
"""The module that imports all that tasks need. Without it a worker takes tasks, then imports."""

WORKER_ENVIRONMENT = {
    # A worker is one core's worth of work.
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # Keep freed memory for the next task, since the system is slow to hand out fresh pages.
    "MIMALLOC_PURGE_DELAY": "1000",  # Arrow's allocator, in milliseconds
    "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    # With one thread, nothing would end a pause.
    "DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "False",
}
