"""Small Zarr stores, written by xarray or by zarr of either version, and a web server for them."""

import contextlib
import functools
import http.server
import threading

import numpy as np
import pandas as pd
import xarray as xr
import zarr

IS_OLD = zarr.__version__.startswith("2.")
FORMATS = [2] if IS_OLD else [2, 3]


def needs_format_3(test):
    """Leave a test out under zarr 2. CI runs both versions, and takes a skip for a failure."""
    return None if IS_OLD else test


def needs_zarr_2(test):
    return test if IS_OLD else None


def series(start=0, count=6, name="v"):
    """Return days whose values tell their own place."""
    days = np.arange(start, start + count)
    values = np.add.outer(100 * (days + 1), [1, 2, 3]).astype("f4")
    times = pd.Timestamp("2001") + pd.to_timedelta(days, "D")
    return xr.Dataset({name: (("time", "x"), values)}, {"time": times, "x": [10, 20, 30]})


def save(dataset, path, format=FORMATS[-1], chunks=None, consolidated=False, **options):
    chunked = dataset.chunk(chunks or {"time": 2})
    chunked.to_zarr(path, zarr_format=format, consolidated=consolidated, **options)
    return path


def plain(path, values, format=FORMATS[-1], **options):
    """Write one array as zarr alone does."""
    options |= {"zarr_version" if IS_OLD else "zarr_format": format}
    array = zarr.open_array(str(path), mode="w", shape=values.shape, dtype=values.dtype, **options)
    array[...] = values
    return array


def group(path, format=FORMATS[-1]):
    zarr.open_group(str(path), mode="a", **{"zarr_version" if IS_OLD else "zarr_format": format})
    return path


def chunk_files(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in files if path.name[0] not in ".z")


@contextlib.contextmanager
def served(folder):
    """Serve a folder's files, without listings. `faults` has a status for a path's ending."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            for ending, status in server.faults.items():
                if self.path.endswith(ending):
                    return self.send_error(status)
            return super().send_head()

        def list_directory(self, _):
            return self.send_error(404)

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.faults, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
