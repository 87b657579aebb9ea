"""Files and folders, on a local disk or at an fsspec URL."""
