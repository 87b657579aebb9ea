"""The failures of a build that are its cluster's, and not its input's or its options'."""

from daskshard.errors import DaskshardError

AGAIN = "Run the same command again to continue: finished work is kept."


class ClusterFailure(DaskshardError):
    """Workers or the scheduler have failed. Dask's log is kept, since it may tell why."""


def lost_scheduler() -> ClusterFailure:
    return ClusterFailure(f"The connection to the Dask scheduler was lost. {AGAIN}")
