"""What the tests of `preprocessing` share."""

import pickle
import subprocess
import sys

import numpy as np

import daskshard
from tests.support import environment

# It sees only the saved file and the rows, and gives each part of them by itself.
_SCORER = """
import pickle, sys
import daskshard
path, functions, raw, parts, fields = pickle.load(sys.stdin.buffer)
prepare = daskshard.preprocessing(path, functions=functions)
def some(rows):
    if hasattr(raw, "iloc"):
        return raw.iloc[rows]
    return {name: [own[row] for row in rows] if isinstance(own, list) else own[rows]
            for name, own in raw.items()}
results = [prepare(some(rows), fields=fields, noise=rows) for rows in parts]
heavy = {"dask", "distributed", "tensorflow", "torch", "keras", "jax"} & sys.modules.keys()
assert not heavy, heavy
pickle.dump(results, sys.stdout.buffer)
"""


def prepared_elsewhere(path, raw, parts, fields, functions=None):
    """What a new process, which may import neither Dask nor a framework, gives for each part."""
    done = subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", _SCORER],
        input=pickle.dumps((path, functions, raw, parts, fields)),
        capture_output=True,
        env=environment(),
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return pickle.loads(done.stdout)


def stored(folder, split=None):
    """All of a split as one batch."""
    return daskshard.load(folder, split, batch_size=10**6)[0]


def assert_same_bits(found, expected, names=None):
    assert list(found) == list(expected if names is None else names)
    for name, own in found.items():
        other = expected[name]
        assert (type(own), own.dtype, own.shape) == (np.ndarray, other.dtype, other.shape), name
        if own.dtype == object:
            assert own.tolist() == other.tolist(), name
        else:
            assert own.tobytes() == other.tobytes(), name
