"""Pages that show a dataset. Nothing here imports Dask."""
