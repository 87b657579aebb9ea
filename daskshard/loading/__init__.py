"""Datasets back to batches. Nothing here imports Dask."""
