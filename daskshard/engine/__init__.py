"""The stages of a build, on Dask dataframes."""
