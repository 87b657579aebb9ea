"""Zarr stores, which are read as NetCDF files are."""
