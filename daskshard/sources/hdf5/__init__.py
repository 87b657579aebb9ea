"""HDF5 files: arrays, pandas frames, and files of one group a row."""
