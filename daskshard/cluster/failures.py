"""The failures of a build that are its cluster's, and not its input's or its options'."""

from daskshard.errors import DaskshardError


class ClusterFailure(DaskshardError):
    """Workers or the scheduler have failed. Dask's log is kept, since it may tell why."""
