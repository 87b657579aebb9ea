# An environment for building datasets. It needs no TensorFlow.
# In a checkout, on a filesystem that the nodes see:
#
#   conda env create --file deploy/environment.yml
#   conda activate daskshard
name: daskshard
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  # The libraries with compiled code come from conda-forge; pip adds the rest.
  - cftime
  - cryptography
  - dask
  - dask-jobqueue
  - h5py
  - hdf5plugin
  - llvmlite
  - numba
  - pyarrow
  - pydantic
  - xarray
  - pip
  - pip:
      - ..  # this checkout, as seen from this file's folder
