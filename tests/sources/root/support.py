"""ROOT files of simulated entries, which uproot writes."""

from itertools import pairwise
from pathlib import Path

import awkward as ak
import pytest
import uproot

KINDS = pytest.mark.parametrize("kind", ["TTree", "RNTuple"])
TYPES = Path(__file__).parent / "written_by_root" / "types.root"


def add_tree(file, name, columns, kind="TTree", cuts=()):
    """Add a tree whose baskets or clusters end before the rows `cuts`."""
    columns = {name: ak.Array(values) for name, values in columns.items()}
    rows = len(next(iter(columns.values())))
    if kind == "TTree":
        tree = file.mktree(name, {name: values.type.content for name, values in columns.items()})
    else:
        tree = file.mkrntuple(name, ak.Array(columns).layout.form)
    edges = sorted({0, *cuts, rows})
    for start, stop in pairwise(edges):
        tree.extend({name: ak.to_packed(values[start:stop]) for name, values in columns.items()})


def write(path, columns, kind="TTree", cuts=(), **options):
    with uproot.recreate(path, **options) as file:
        add_tree(file, "Events", columns, kind, cuts)
    return path


def write_trees(path, trees, kind="TTree"):
    with uproot.recreate(path) as file:
        for name, columns in trees.items():
            add_tree(file, name, columns, kind)
    return path
