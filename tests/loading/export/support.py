"""Running an export, and looking at what it left."""

import numpy as np

import daskshard
from tests.support import invoke_cli


def export(dataset, out, *words, status=0):
    """Run the command, and return all that it printed."""
    result = invoke_cli("export", dataset, "-o", out, *words)
    assert result.exit_code == status, result.output
    return result.output


def contents(folder):
    """Return all that a folder holds, hidden or not: each file's bytes, and None for a folder."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def loaded(dataset, split=None):
    """Return all that `load` gives of a split, with its batches padded to the longest."""
    batches, whole = list(daskshard.load(dataset, split)), {}
    for name, first in batches[0].items():
        parts = [batch[name] for batch in batches]
        row = np.max([part.shape for part in parts], axis=0)[1:]
        rows = sum(map(len, parts))
        whole[name] = np.full((rows, *row), b"" if first.dtype == object else 0, first.dtype)
        start = 0
        for part in parts:
            whole[name][start:][tuple(map(slice, part.shape))] = part
            start += len(part)
    return whole


def assert_npy(path, expected):
    found = np.load(path, mmap_mode="r", allow_pickle=False)
    assert found.shape == expected.shape
    if expected.dtype == object:
        assert found.tolist() == expected.tolist()
    else:
        assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes())


def assert_dat(path, expected):
    """Parse as hls4ml's test bench does: by lines, at single spaces, and floats as doubles."""
    *lines, rest = path.read_bytes().decode("ascii").split("\n")
    assert rest == ""
    parse = float if expected.dtype.kind == "f" else int
    found = [[parse(word) for word in line.split(" ")] if line else [] for line in lines]
    rows = expected.reshape(len(expected), expected[0].size).tolist()
    # Their text tells -0.0 from 0.0, and takes NaN for equal to itself.
    assert repr(found) == repr([list(map(parse, row)) for row in rows])
