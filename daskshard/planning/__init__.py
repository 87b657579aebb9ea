"""What a build will do, worked out on the client from headers and counts, without Dask."""
