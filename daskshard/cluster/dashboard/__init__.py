"""A build's own page on the Dask dashboard."""
