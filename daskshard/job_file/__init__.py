"""Job files: the data of a `Job`, as YAML."""

from daskshard.job_file.reading import read_job

__all__ = ["read_job"]
