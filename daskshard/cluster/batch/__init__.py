"""Workers in the jobs of a batch system, through dask-jobqueue."""
